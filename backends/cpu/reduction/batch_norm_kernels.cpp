// A BatchNormalization that could not be folded into a convolution.
#include <array>
#include <cmath>

#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/onednn/primitive.h"
#include "ops/nn/batch_norm.h"

namespace twinrun::cpu {
namespace {

Prepared prepare_on_onednn(const PrepareContext& c, Layout layout) {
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

Prepared prepare_on_highway(const PrepareContext& c, Layout layout) {
  using simd::Binary;
  static constexpr std::array<simd::Instruction, 3> kProgram{
      {{.is_binary = true, .binary = Binary::subtract, .a = 0, .b = 1},
       {.is_binary = true, .binary = Binary::multiply, .a = -1, .b = 2},
       {.is_binary = true, .binary = Binary::add, .a = -2, .b = 3}}};
  const int64_t channels = c.shape(0)[1], plane = strides_of(c.shape(0), layout)[1];
  // A run is one channel's plane, or else all the channels of a pixel.
  const int64_t length = plane > 1 ? plane : channels, step = plane > 1 ? 0 : 1;
  const auto run = [=, epsilon = c.float_attr("epsilon", 1e-5)](const RunContext& r) {
    auto* factors = r.scratch<float>();
    for (int64_t i = 0; i < channels; ++i)
      factors[i] = static_cast<float>(r.in(1)[i] / std::sqrt(r.in(4)[i] + epsilon));
    parallel_for(r.output().size() / length, 2 * length, [&](int64_t begin, int64_t end) {
      const std::array<int64_t, 4> steps{1, step, step, step};
      for (int64_t index = begin; index < end; ++index) {
        const int64_t first = step == 0 ? index % channels : 0;
        const std::array<const float*, 4> inputs{r.in(0) + index * length, r.in(3) + first, factors + first,
                                                 r.in(2) + first};
        simd::run_program(kProgram, inputs, steps.data(), r.out() + index * length, length);
      }
    });
  };
  return {.run = run, .scratch_bytes = channels * sizeof(float), .shares_input = overwritable_input(c, {0})};
}

template <Prepared (*Prepare)(const PrepareContext&, Layout)>
Offer make_batch_norm(const KernelRequest& request) {
  if (request.is_reproducible() && Prepare == prepare_on_onednn) return not_reproducible();
  if (is_training(request) || !request.flag_attr("spatial", true))
    return refuse("needs stored statistics, one for each channel");
  if (request.type(0).rank() < 2 || request.type(0).rank() > 5) return refuse("needs a known rank from 2 to 5");
  for (int input = 1; input < request.input_count(); ++input) {
    if (request.type(input).dtype != DType::f32) return refuse("needs parameters of float32");
  }
  const Layout layout = request.layout(0);
  if (Prepare == prepare_on_onednn && layout == Layout::plain && request.algorithm().empty())
    return refuse("is slower than batchnorm.highway in the plain layout");
  return Kernel{.prepare = [layout](const PrepareContext& c) { return Prepare(c, layout); },
                .input_layouts = {layout},
                .output_layout = layout};
}

}  // namespace

void add_batch_norm_kernels(KernelTable& table) {
  table.add({"BatchNormalization"}, {"batchnorm.onednn", kFloat32, make_batch_norm<prepare_on_onednn>});
  table.add({"BatchNormalization"}, {"batchnorm.highway", kFloat32, make_batch_norm<prepare_on_highway>});
}

}  // namespace twinrun::cpu
