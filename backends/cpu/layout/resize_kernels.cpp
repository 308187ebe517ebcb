// Resize and Upsample, one axis at a time, from tables of sources and weights.
#include <cmath>
#include <limits>
#include <utility>

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/layout/resample_simd.h"
#include "ops/vision/resize.h"

namespace twinrun::cpu {
namespace {

/// Rows shorter than this are not worth a call each, so their elements are listed one by one.
constexpr int64_t kShortestRow = 16;
/// About this many elements go through all the passes together, so that they stay in the cache.
constexpr int64_t kGroupElements = 8192;

/// Makes `count` rows of `row` elements from each line of `line` elements.
struct Pass {
  int64_t lines = 0;  ///< In each block; a block is what follows the axes in front of all resized ones.
  int64_t line = 0, count = 0, row = 1, terms = 1;
  /// As in simd::SampleTable. There are no weights in nearest mode.
  std::vector<int32_t> sources;
  std::vector<float> weights;

  int64_t result_size() const { return lines * count * row; }
  simd::SampleTable table() const { return {sources.data(), weights.data(), terms, count}; }
};

double cubic_weight(double d, double a) {
  return d < 1 ? (d - 1) * ((a + 2) * d * d - d - 1) : a * (((d - 5) * d + 8) * d - 4);
}

void fill_weights(Pass& pass, const NodeView& node, const ResizedAxis& axis, int64_t length) {
  const bool is_cubic = resize_mode(node) == ResizeMode::cubic, excludes_outside = node.flag_attr("exclude_outside");
  const double a = node.float_attr("cubic_coeff_a", -0.75), support = is_cubic ? 2 : 1, reach = support * axis.stretch;
  pass.terms = static_cast<int64_t>(std::ceil(2 * reach));
  pass.sources.resize(pass.terms * pass.count);
  pass.weights.resize(pass.sources.size());
  std::vector<double> weights(pass.terms);
  for (int64_t i = 0; i < pass.count; ++i) {
    const double centre = axis.sources[i].value_or(0);
    const int64_t first = static_cast<int64_t>(std::floor(centre - reach)) + 1;
    const bool reaches_inside = centre - reach < static_cast<double>(length - 1) && centre + reach > 0;
    double total = 0;
    for (int64_t term = 0; term < pass.terms; ++term) {
      const int64_t cell = first + term, inside = std::clamp<int64_t>(cell, 0, length - 1);
      const double distance = std::min(std::abs(static_cast<double>(cell) - centre) / axis.stretch, support);
      weights[term] = is_cubic ? cubic_weight(distance, a) : 1 - distance;
      if (excludes_outside && reaches_inside && cell != inside) weights[term] = 0;
      total += weights[term];
      pass.sources[term * pass.count + i] = static_cast<int32_t>(inside);
    }
    for (int64_t term = 0; term < pass.terms; ++term)
      pass.weights[term * pass.count + i] = static_cast<float>(weights[term] / total);
  }
}

void list_single_elements(Pass& pass) {
  std::vector<int32_t> sources(pass.sources.size() * pass.row);
  std::vector<float> weights(pass.weights.size() * pass.row);
  for (size_t i = 0; i < sources.size(); ++i)
    sources[i] = static_cast<int32_t>(pass.sources[i / pass.row] * pass.row + i % pass.row);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = pass.weights[i / pass.row];
  pass.sources = std::move(sources);
  pass.weights = std::move(weights);
  pass.count *= std::exchange(pass.row, 1);
}

Pass pass_along(const NodeView& node, const ResizedAxis& axis, const AxisSplit& split) {
  Pass pass{
      .lines = split.outer, .line = split.length * split.inner, .count = std::ssize(axis.sources), .row = split.inner};
  if (resize_mode(node) == ResizeMode::nearest) {
    for (const std::optional<double>& source : axis.sources)
      pass.sources.push_back(static_cast<int32_t>(source.value_or(0)));
  } else {
    fill_weights(pass, node, axis, split.length);
  }
  if (pass.row > 1 && pass.row < kShortestRow) list_single_elements(pass);
  return pass;
}

template <class T>
void resize_line(const Pass& pass, const T* x, T* y) {
  if constexpr (std::is_same_v<T, float>) {
    if (!pass.weights.empty()) return simd::resample_elements(pass.table(), x, y);
  }
  for (int32_t source : pass.sources) *y++ = x[source];
}

template <class T>
void resize_row(const Pass& pass, int64_t index, const T* x, T* y) {
  if constexpr (std::is_same_v<T, float>) {
    if (!pass.weights.empty()) return simd::resample_row(pass.table(), index, x, y, pass.row);
  }
  std::copy_n(x + pass.sources[index] * pass.row, pass.row, y);
}

template <class T>
void run_pass(const Pass& pass, int64_t blocks, const T* x, T* y) {
  const int64_t lines = blocks * pass.lines;
  if (pass.row == 1) {
    return parallel_for(lines, pass.count * pass.terms, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) resize_line(pass, x + line * pass.line, y + line * pass.count);
    });
  }
  parallel_for(lines * pass.count, pass.row * pass.terms, [&](int64_t begin, int64_t end) {
    int64_t line = begin / pass.count, index = begin % pass.count;
    for (int64_t i = begin; i < end; ++i) {
      resize_row(pass, index, x + line * pass.line, y + i * pass.row);
      if (++index == pass.count) {
        index = 0;
        ++line;
      }
    }
  });
}

struct Resizing {
  std::vector<Pass> passes;
  int64_t blocks = 0, blocks_per_group = 1;
  /// With one worker, the threads share each pass instead.
  int64_t workers = 1;
  /// The elements of one of the two buffers that a worker's passes alternate between.
  int64_t buffer = 0;
};

template <class T>
void run_passes(const Resizing& z, const RunContext& r) {
  const int64_t in_size = r.input(0).size() / z.blocks, out_size = z.passes.back().result_size();
  parallel_for(z.workers, z.blocks * (in_size + out_size) / z.workers, [&](int64_t worker, int64_t next_worker) {
    T* buffers = r.scratch<T>() + worker * 2 * z.buffer;
    const int64_t end = z.blocks * next_worker / z.workers;
    for (int64_t block = z.blocks * worker / z.workers; block < end; block += z.blocks_per_group) {
      const T* x = r.in<T>(0) + block * in_size;
      for (size_t i = 0; i < z.passes.size(); ++i) {
        T* y = i + 1 == z.passes.size() ? r.out<T>() + block * out_size : buffers + i % 2 * z.buffer;
        run_pass(z.passes[i], std::min(z.blocks_per_group, end - block), x, y);
        x = y;
      }
    }
  });
}

/// `axes` count in `shape`, which is in memory order.
Resizing plan_passes(const NodeView& node, std::vector<ResizedAxis> axes, Shape shape) {
  Resizing z{.blocks = element_count(shape, 0, std::ranges::min_element(axes, {}, &ResizedAxis::axis)->axis)};
  // Passes along inner axes cost most, so they come where the data is smallest: between shrinking and growing the rest.
  std::ranges::sort(axes, {}, [&](const ResizedAxis& a) {
    return std::ssize(a.sources) < shape[a.axis] ? std::pair(0, a.axis) : std::pair(1, -a.axis);
  });
  for (const ResizedAxis& axis : axes) {
    if (!z.passes.empty()) z.buffer = std::max(z.buffer, z.passes.back().result_size());
    AxisSplit split = split_at(shape, axis.axis);
    split.outer /= z.blocks;
    z.passes.push_back(pass_along(node, axis, split));
    shape[axis.axis] = std::ssize(axis.sources);
  }
  if (z.blocks >= 4 * int64_t{thread_count()}) z.workers = thread_count();
  z.blocks_per_group =
      std::clamp<int64_t>(kGroupElements / std::max(z.buffer, z.passes.back().result_size()), 1, z.blocks);
  z.buffer *= z.blocks_per_group;
  return z;
}

Prepared prepare_resize(const PrepareContext& c, Layout layout) {
  std::vector<ResizedAxis> axes = resized_axes(c);
  if (axes.empty()) return {.shares_input = 0};
  for (ResizedAxis& axis : axes) {
    const bool extrapolates = std::ranges::find(axis.sources, std::optional<double>()) != axis.sources.end();
    if (extrapolates) return {.refusal = "does not extrapolate"};
    if (c.shape(0)[axis.axis] > std::numeric_limits<int32_t>::max() / kShortestRow) return {};
    if (layout == Layout::channels_last && axis.axis > 0) axis.axis = axis.axis == 1 ? c.rank(0) - 1 : axis.axis - 1;
  }
  Resizing z = plan_passes(c, std::move(axes), memory_order(c.shape(0), layout));
  const size_t width = byte_width(c.dtype(0)), scratch_bytes = storage_bytes(c.dtype(0), {z.workers, 2, z.buffer});
  auto run = run_passes<float>;
  if (width == 1) run = run_passes<uint8_t>;
  if (width == 2) run = run_passes<uint16_t>;
  if (width == 8) run = run_passes<uint64_t>;
  return {.run = [run, z = std::move(z)](const RunContext& r) { run(z, r); }, .scratch_bytes = scratch_bytes};
}

Offer make_resize(const KernelRequest& request) {
  if (resize_mode(request) != ResizeMode::nearest && request.type(0).dtype != DType::f32) {
    return refuse("interpolates only float32");
  }
  const Layout layout = request.layout(0);
  return Kernel{.prepare = [layout](const PrepareContext& c) { return prepare_resize(c, layout); },
                .input_layouts = {layout},
                .output_layout = layout};
}

}  // namespace

void add_resize_kernels(KernelTable& table) {
  table.add({"Resize", "Upsample"}, {"resize.highway", kNumbers | kBool, make_resize});
}

}  // namespace twinrun::cpu
