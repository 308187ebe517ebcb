#include <atomic>

#include "backends/cpu/conv/pool_taps.h"
#include "backends/cpu/onednn/algorithms.h"
#include "backends/cpu/onednn/primitive.h"
#include "backends/cpu/simd/rows.h"

namespace twinrun::cpu {
namespace {

bool has_non_finite(const Tensor& x) {
  std::atomic<bool> found = false;
  parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    if (simd::has_non_finite(x.values<float>().data() + begin, end - begin)) found = true;
  });
  return found;
}

/// oneDNN takes the overhang of ceil_mode as padding. Where padding counts, the last means along that axis are too
/// small.
struct Overhang {
  /// The result as [outer, length, inner] around the axis, in the order of memory.
  AxisSplit split;
  float factor;

  void correct(float* y) const {
    for (int64_t outer = 1; outer <= split.outer; ++outer) {
      float* last = y + (outer * split.length - 1) * split.inner;
      simd::combine(simd::Binary::multiply, last, 1, &factor, 0, last, split.inner);
    }
  }
};

}  // namespace

Prepared prepare_onednn_pool(const PrepareContext& c) {
  Window w = pool_window(c);
  const bool is_max = c.node().is("MaxPool"), counts_padding = c.flag_attr("count_include_pad");
  std::vector<Overhang> overhangs;
  for (size_t axis = 0; axis < w.input.size(); ++axis) {
    const int64_t needed = (w.output[axis] - 1) * w.strides[axis] + w.extent(axis) - w.input[axis] - w.pads_begin[axis];
    if (counts_padding && needed > w.pads_end[axis]) {
      const int64_t counted = w.kernel[axis] - ceil_div(needed - w.pads_end[axis], w.dilations[axis]);
      overhangs.push_back({split_at(memory_order(c.output_shape(), Layout::channels_last), static_cast<int>(axis) + 1),
                           static_cast<float>(w.kernel[axis]) / static_cast<float>(counted)});
    }
    w.pads_end[axis] = std::max<int64_t>(needed, 0);
  }
  if (may_miss_the_input(w)) return {.refusal = kMissesTheInput};
  const dnnl::algorithm algorithm = is_max           ? dnnl::algorithm::pooling_max
                                    : counts_padding ? dnnl::algorithm::pooling_avg_include_padding
                                                     : dnnl::algorithm::pooling_avg_exclude_padding;
  const dnnl::pooling_forward::primitive_desc descriptor(
      engine(), dnnl::prop_kind::forward_inference, algorithm, describe(c.shape(0), Layout::channels_last),
      describe(c.output_shape(), Layout::channels_last), w.strides, w.kernel, gaps_of(w.dilations), w.pads_begin,
      w.pads_end, base_attributes(), /*allow_empty=*/true);
  if (!descriptor) return {};
  const auto primitive = std::make_shared<const Primitive>(descriptor, std::vector{DNNL_ARG_SRC, DNNL_ARG_DST});
  const auto run = [primitive, is_max, w, overhangs](const RunContext& r) {
    // oneDNN's maximum passes over NaN, and stops at the lowest finite number.
    if (is_max && has_non_finite(r.input(0))) return pool_by_taps(w, window_taps(w), true, false, r);
    primitive->run({r.in(0), r.out()}, r.scratch());
    for (const Overhang& overhang : overhangs) overhang.correct(r.out());
  };
  return {.run = run, .scratch_bytes = primitive->scratch_bytes()};
}

}  // namespace twinrun::cpu
