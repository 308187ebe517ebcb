// Pooling over windows. Global pooling is a reduction.
#include <atomic>
#include <ranges>

#include "backends/cpu/conv/channelwise_window.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/onednn/primitive.h"
#include "backends/cpu/simd/rows.h"
#include "ops/nn/pool.h"

namespace twinrun::cpu {
namespace {

constexpr Layout kLayout = Layout::channels_last;

bool has_non_finite(const Tensor& x) {
  std::atomic<bool> found = false;
  parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    if (simd::has_non_finite(x.values<float>().data() + begin, end - begin)) found = true;
  });
  return found;
}

/// Takes the taps of each window in their order.
void pool_by_taps(const Window& window, std::span<const int64_t> taps, bool is_max, bool counts_padding,
                  const RunContext& r) {
  const int64_t channels = r.output().shape()[1], pixels = element_count(window.output),
                image_size = element_count(window.input) * channels;
  const simd::Binary fold = is_max ? simd::Binary::max : simd::Binary::add;
  parallel_for(r.output().size() / channels, std::ssize(taps) / pixels * channels, [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      const float* image = r.in(0) + pixel / pixels * image_size;
      float *y = r.out() + pixel * channels, count = 0;
      std::fill_n(y, channels, is_max ? -INFINITY : 0);
      for (int64_t tap = pixel % pixels; tap < std::ssize(taps); tap += pixels) {
        if (taps[tap] >= 0) simd::combine(fold, y, 1, image + taps[tap] * channels, 1, y, channels);
        if (taps[tap] >= 0 || (counts_padding && taps[tap] != kPastPadding)) ++count;
      }
      if (!is_max) simd::combine(simd::Binary::divide, y, 1, &count, 0, y, channels);
    }
  });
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

constexpr std::string_view kMissesTheInput = "takes no window that could hold only padding";

/// Whether a window could hold nothing but padding. The reference kernel says what that gives.
bool may_miss_the_input(const Window& w) {
  return std::ranges::any_of(std::views::iota(size_t{0}, w.input.size()), [&](size_t axis) {
    return std::max(w.pads_begin[axis], w.pads_end[axis]) >= w.kernel[axis] || w.input[axis] < w.dilations[axis];
  });
}

Prepared prepare_pool(const PrepareContext& c) {
  Window w = pool_window(c);
  const bool is_max = c.node().is("MaxPool"), counts_padding = c.flag_attr("count_include_pad");
  std::vector<Overhang> overhangs;
  for (size_t axis = 0; axis < w.input.size(); ++axis) {
    const int64_t needed = (w.output[axis] - 1) * w.strides[axis] + w.extent(axis) - w.input[axis] - w.pads_begin[axis];
    if (counts_padding && needed > w.pads_end[axis]) {
      const int64_t counted = w.kernel[axis] - ceil_div(needed - w.pads_end[axis], w.dilations[axis]);
      overhangs.push_back({split_at(memory_order(c.output_shape(), kLayout), static_cast<int>(axis) + 1),
                           static_cast<float>(w.kernel[axis]) / static_cast<float>(counted)});
    }
    w.pads_end[axis] = std::max<int64_t>(needed, 0);
  }
  if (may_miss_the_input(w)) return {.refusal = kMissesTheInput};
  const dnnl::algorithm algorithm = is_max           ? dnnl::algorithm::pooling_max
                                    : counts_padding ? dnnl::algorithm::pooling_avg_include_padding
                                                     : dnnl::algorithm::pooling_avg_exclude_padding;
  const dnnl::pooling_forward::primitive_desc descriptor(
      engine(), dnnl::prop_kind::forward_inference, algorithm, describe(c.shape(0), kLayout),
      describe(c.output_shape(), kLayout), w.strides, w.kernel, gaps_of(w.dilations), w.pads_begin, w.pads_end,
      base_attributes(), /*allow_empty=*/true);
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

Prepared prepare_max_pool(const PrepareContext& c) {
  const Window w = pool_window(c);
  if (may_miss_the_input(w)) return {.refusal = kMissesTheInput};
  return {.run = [window = ChannelwiseWindow(w, c.shape(0)[1]), images = c.shape(0)[0]](const RunContext& r) {
    window.slide_over(images, r.in(0), nullptr, {.result = {r.out()}});
  }};
}

Offer make_max_pool(const KernelRequest& request) {
  if (request.type(0).rank() < 3 || request.type(0).rank() > 4) return refuse("needs 1 or 2 spatial axes, known ahead");
  if (request.has_output(1)) return refuse("gives no indices");
  return Kernel{.prepare = prepare_max_pool, .input_layouts = {kLayout}, .output_layout = kLayout};
}

Offer make_pool(const KernelRequest& request) {
  // A sum has no fixed order. A maximum's two ways may give zeros of different signs, and the whole batch chooses.
  if (request.is_reproducible()) return not_reproducible();
  if (request.type(0).rank() < 3 || request.type(0).rank() > 5) return refuse("needs 1 to 3 spatial axes, known ahead");
  if (request.has_output(1)) return refuse("gives no indices");
  return Kernel{.prepare = prepare_pool, .input_layouts = {kLayout}, .output_layout = kLayout};
}

Prepared prepare_pool_by_taps(const PrepareContext& c) {
  const Window w = pool_window(c);
  if (may_miss_the_input(w)) return {.refusal = kMissesTheInput};
  return {.run = [w, taps = window_taps(w), is_max = c.node().is("MaxPool"),
                  counts_padding = c.flag_attr("count_include_pad")](const RunContext& r) {
    pool_by_taps(w, taps, is_max, counts_padding, r);
  }};
}

Offer make_pool_by_taps(const KernelRequest& request) {
  if (request.type(0).rank() < 3 || request.has_output(1)) return refuse("needs its rank ahead, and gives no indices");
  return Kernel{.prepare = prepare_pool_by_taps, .input_layouts = {kLayout}, .output_layout = kLayout};
}

Prepared prepare_byte_pool(const PrepareContext& c) {
  const Window window = pool_window(c);
  const auto taps = std::make_shared<const std::vector<int64_t>>(window_taps(window));
  const int64_t channels = c.shape(0)[1], pixels = element_count(window.output),
                image_size = element_count(window.input) * channels;
  const uint8_t flip = c.dtype(0) == DType::i8 ? 128 : 0;
  return {.run = [=](const RunContext& r) {
    parallel_for(r.output().size() / channels, ceil_div(std::ssize(*taps) / pixels * channels, 8),
                 [=, x = r.in<uint8_t>(0), y = r.out<uint8_t>()](int64_t begin, int64_t end) {
                   for (int64_t pixel = begin; pixel < end; ++pixel) {
                     simd::pool_bytes({x + pixel / pixels * image_size, std::span(*taps).subspan(pixel % pixels),
                                       pixels, channels, flip},
                                      y + pixel * channels);
                   }
                 });
  }};
}

Offer make_byte_pool(const KernelRequest& request) {
  if (request.type(0).rank() < 3 || request.has_output(1)) return refuse("needs its rank ahead, and gives no indices");
  return Kernel{
      .prepare = prepare_byte_pool, .input_layouts = {Layout::channels_last}, .output_layout = Layout::channels_last};
}

}  // namespace

void add_pool_kernels(KernelTable& table) {
  table.add({"MaxPool"}, {"pool.highway", kFloat32, make_max_pool});
  table.add({"MaxPool", "AveragePool"}, {"pool.onednn", kFloat32, make_pool});
  table.add({"MaxPool", "AveragePool"}, {"pool.taps", kFloat32, make_pool_by_taps});
  table.add({"MaxPool"}, {"pool.bytes", {DType::u8, DType::i8}, make_byte_pool});
}

}  // namespace twinrun::cpu
