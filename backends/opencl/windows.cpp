// Convolution and pooling, over one to three axes.
#include "operators.h"

namespace twinrun::opencl {
namespace {

/// Always of three axes, the first ones of size 1.
struct Window {
  std::array<cl_int, 3> input, output, taps, stride, dilation, before, after;
};

// EACH_TAP runs its statement for the taps of one output pixel, with `at` as the input pixel, or -1 in the padding.
// `is_declared` is false only beyond the padding, where ceil_mode may reach.
const std::string kWindow = R"(
typedef struct { int input[3], output[3], taps[3], stride[3], dilation[3], before[3], after[3]; } Window;
#define VOLUME(sizes) (w.sizes[0] * w.sizes[1] * w.sizes[2])
#define COORDINATES(i, sizes) (int3)((i) / w.sizes[2] / w.sizes[1], (i) / w.sizes[2] % w.sizes[1], (i) % w.sizes[2])
#define AXES(field) (int3)(w.field[0], w.field[1], w.field[2])
#define ORIGIN(pixel) (COORDINATES(pixel, output) * AXES(stride) - AXES(before))
#define PIXEL(p) (all(p >= 0 && p < AXES(input)) ? (p.x * w.input[1] + p.y) * w.input[2] + p.z : -1)
#define EACH_TAP(pixel, statement) { \
  const int3 origin = ORIGIN(pixel); \
  for (int t0 = 0, tap = 0; t0 < w.taps[0]; ++t0) \
    for (int t1 = 0; t1 < w.taps[1]; ++t1) \
      for (int t2 = 0; t2 < w.taps[2]; ++t2, ++tap) { \
        const int3 p = origin + (int3)(t0, t1, t2) * AXES(dilation); \
        const int at = PIXEL(p); \
        const bool is_declared = all(p < AXES(input) + AXES(after)); \
        statement; \
      } }
)";

constexpr const char* kColumns = R"(
kernel void run(int count, Window w, global float* columns, global const float* x, int offset) {
  const int i = get_global_id(0), row = i / VOLUME(output);
  if (i >= count) return;
  const int3 p = ORIGIN(i % VOLUME(output)) + COORDINATES(row % VOLUME(taps), taps) * AXES(dilation);
  const int at = PIXEL(p);
  columns[i] = at < 0 ? 0 : x[offset + row / VOLUME(taps) * VOLUME(input) + at];
})";

constexpr const char* kDirect = R"(
kernel void run(int count, Window w, global float* y, global const float* x, global const float* filters,
                global const float* bias, int filter_count, int channels, int groups) {
  const int i = get_global_id(0), plane = i / VOLUME(output), filter = plane % filter_count;
  if (i >= count) return;
  x += plane / (filter_count / groups) * channels * VOLUME(input);
  filters += filter * channels * VOLUME(taps);
  float sum = 0;
  for (int channel = 0; channel < channels; ++channel, x += VOLUME(input), filters += VOLUME(taps))
    EACH_TAP(i % VOLUME(output), sum += (at < 0 ? 0 : x[at]) * filters[tap])
  y[i] = bias ? sum + bias[filter] : sum;
})";

constexpr const char* kMaxPool = R"(
kernel void run(int count, Window w, global float* y, global const float* x, int counts_padding) {
  const int i = get_global_id(0), plane = i / VOLUME(output) * VOLUME(input);
  if (i >= count) return;
  float most = -INFINITY;
  EACH_TAP(i % VOLUME(output), if (at >= 0) most = larger(most, x[plane + at]))
  y[i] = most;
})";

constexpr const char* kAveragePool = R"(
kernel void run(int count, Window w, global float* y, global const float* x, int counts_padding) {
  const int i = get_global_id(0), plane = i / VOLUME(output) * VOLUME(input);
  if (i >= count) return;
  float sum = 0, terms = 0;
  EACH_TAP(i % VOLUME(output), sum += at < 0 ? 0 : x[plane + at]; terms += counts_padding ? is_declared : at >= 0)
  y[i] = sum / terms;
})";

Window window_of(const NodeView& node, const Sizes& taps) {
  const TensorView x = node.input(0), y = node.output();
  narrow(x.size());
  const size_t axes = taps.size();
  const Sizes strides = node.ints_attr("strides", Sizes(axes, 1)),
              dilations = node.ints_attr("dilations", Sizes(axes, 1));
  const std::string_view mode = node.string_attr("auto_pad", "NOTSET");
  Sizes pads = mode == "VALID" ? Sizes(2 * axes) : node.ints_attr("pads", Sizes(2 * axes));
  Window w{{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t reach = (y.shape[axis + 2] - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1;
    if (mode.starts_with("SAME")) {
      const int64_t total = std::max<int64_t>(0, reach - x.shape[axis + 2]);
      pads[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      pads[axis + axes] = total - pads[axis];
    }
    const size_t at = 3 - axes + axis;
    narrow(reach);
    w.input[at] = narrow(x.shape[axis + 2]);
    w.output[at] = narrow(y.shape[axis + 2]);
    w.taps[at] = narrow(taps[axis]);
    w.stride[at] = narrow(strides[axis]);
    w.dilation[at] = narrow(dilations[axis]);
    w.before[at] = narrow(pads[axis]);
    w.after[at] = narrow(pads[axis + axes]);
  }
  return w;
}

void require_image(const NodeView& node) {
  require_floats(node, 3);
  require(node.input(0).rank >= 3 && node.input(0).rank <= 5, "it needs one to three axes, known ahead");
}

Offer offer_conv(const NodeView& node) {
  require_image(node);
  return {node.int_attr("group", 1) == 1 ? "conv.clblast" : "conv.opencl"};
}

void conv(Device& device, const NodeView& node) {
  // An image whose windows would take more floats than this goes to the direct kernel.
  constexpr int64_t kMostColumnFloats = int64_t{1} << 26;
  const TensorView x = node.input(0), filters = node.input(1), y = node.output();
  const Window w = window_of(node, Sizes(filters.shape + 2, filters.shape + filters.rank));
  void* bias = node.has_input(2) ? node.input(2).data : nullptr;
  const int64_t groups = node.int_attr("group", 1), depth = product(filters.sizes(), 1), pixels = product(y.sizes(), 2);
  if (groups > 1 || x.size() == 0 || depth * pixels > kMostColumnFloats) {
    return device.launch(kWindow + kDirect, y.size(),
                         {narrow(y.size()), w, y.data, x.data, filters.data, bias, narrow(y.shape[1]),
                          narrow(filters.shape[1]), narrow(groups)});
  }

  if (bias != nullptr) {
    copy(device, y.dtype, y.sizes(), {y.data, strides_of(y.sizes())},
         {bias, broadcast_strides(along_channels(y.shape[1], y.rank), y.rank)});
  }
  const bool is_pointwise = depth == x.shape[1] && w.input == w.output && w.stride == std::array{1, 1, 1};
  const std::shared_ptr<void> columns = device.temporary(is_pointwise ? 0 : depth * pixels * sizeof(float));
  for (int64_t image = 0; image < x.shape[0]; ++image) {
    Product::Matrices windows{x.data, image * product(x.sizes(), 1)};
    if (!is_pointwise) {
      device.launch(kWindow + kColumns, depth * pixels,
                    {narrow(depth * pixels), w, columns.get(), x.data, narrow(windows.offset)});
      windows = {columns.get()};
    }
    multiply(device, {y.shape[1],
                      pixels,
                      depth,
                      {filters.data},
                      windows,
                      {y.data, image * y.shape[1] * pixels},
                      1,
                      bias != nullptr ? 1.0F : 0.0F});
  }
}

Offer offer_pool(const NodeView& node) {
  require_image(node);
  return {"pool.opencl"};
}

void pool(Device& device, const NodeView& node) {
  const TensorView y = node.output();
  device.launch(kIndexing + kWindow + (node.op() == "MaxPool" ? kMaxPool : kAveragePool), y.size(),
                {narrow(y.size()), window_of(node, node.ints_attr("kernel_shape")), y.data, node.input(0).data,
                 narrow(node.int_attr("count_include_pad", 0))});
}

}  // namespace

void add_window_operators(Operators& operators) {
  operators.insert(
      {{"AveragePool", {offer_pool, pool}}, {"Conv", {offer_conv, conv}}, {"MaxPool", {offer_pool, pool}}});
}

}  // namespace twinrun::opencl
