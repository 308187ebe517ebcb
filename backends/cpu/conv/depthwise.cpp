#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/channelwise_window.h"
#include "backends/cpu/simd/rows.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {

Tensor filters_by_tap(const Tensor& filters) {
  const int64_t channels = filters.shape()[0], taps = filters.size() / channels;
  Tensor by_tap = TensorStorage::uninitialized(DType::f32, {taps, channels});
  simd::transpose(filters.values<float>().data(), taps, by_tap.values<float>().data(), channels, channels, taps);
  return by_tap;
}

Kernel make_depthwise_conv(const KernelRequest& request) {
  Kernel kernel = conv_layouts();
  kernel.packed_inputs = {1};
  kernel.prepare = [weights = filters_by_tap(*request.constant(1))](const PrepareContext& c) -> Prepared {
    const Shape image = c.shape(0);
    const auto window = std::make_shared<const ChannelwiseWindow>(
        window_of(c, spatial_part(image), spatial_part(c.shape(1))), image[1], c.has_input(kFusedAddend));
    const EpiloguePlan plan = conv_epilogue(c);
    const auto run = [=](const RunContext& r) {
      window->slide_over(image[0], r.in(0), weights.values<float>().data(), plan.for_run(r));
      plan.after_kernel(r);
    };
    return {.run = run, .shares_input = plan.overwritable_input()};
  };
  return kernel;
}

}  // namespace twinrun::cpu
