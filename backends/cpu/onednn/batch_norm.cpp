#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/onednn/algorithms.h"
#include "backends/cpu/onednn/primitive.h"

namespace twinrun::cpu {

Prepared prepare_onednn_batch_norm(const PrepareContext& c, Layout layout) {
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

}  // namespace twinrun::cpu
