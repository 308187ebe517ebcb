// A BatchNormalization that could not be folded into a convolution, on oneDNN.
#include "backends/cpu/broadcast.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/onednn/primitive.h"
#include "ops/nn/batch_norm.h"

namespace twinrun::cpu {
namespace {

Prepared prepare_batch_norm(const PrepareContext& c, Layout layout) {
  using Flags = dnnl::normalization_flags;
  const dnnl::memory::desc data = describe(c.shape(0), layout);
  const dnnl::batch_normalization_forward::primitive_desc descriptor(
      engine(), dnnl::prop_kind::forward_inference, data, data, static_cast<float>(c.float_attr("epsilon", 1e-5)),
      Flags::use_global_stats | Flags::use_scale | Flags::use_shift, base_attributes(), /*allow_empty=*/true);
  if (!descriptor) return {};
  const auto primitive = std::make_shared<const Primitive>(
      descriptor,
      std::vector{DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE, DNNL_ARG_DST});
  return {.run =
              [primitive](const RunContext& r) {
                primitive->run({r.in(0), r.in(1), r.in(2), r.in(3), r.in(4), r.out()}, r.scratch());
              },
          .scratch_bytes = primitive->scratch_bytes(),
          .shares_input = overwritable_input(c, {0})};
}

Offer make_batch_norm(const KernelRequest& request) {
  if (is_training(request) || !request.flag_attr("spatial", true))
    return refuse("needs stored statistics, one for each channel");
  if (request.type(0).rank() < 2 || request.type(0).rank() > 5) return refuse("needs a known rank from 2 to 5");
  for (int input = 1; input < request.input_count(); ++input) {
    if (request.type(input).dtype != DType::f32) return refuse("needs parameters of float32");
  }
  const Layout layout = request.layout(0);
  return Kernel{.prepare = [layout](const PrepareContext& c) { return prepare_batch_norm(c, layout); },
                .input_layouts = {layout},
                .output_layout = layout};
}

}  // namespace

void add_batch_norm_kernels(KernelTable& table) {
  table.add({"BatchNormalization"}, {"batchnorm.onednn", kFloat32, make_batch_norm});
}

}  // namespace twinrun::cpu
