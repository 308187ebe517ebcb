#include "backends/cpu/conv/direct.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/slab_conv.h"
#include "backends/cpu/gemm/paired_gemm.h"
#include "backends/cpu/low_precision/half_panels.h"
#include "backends/cpu/simd/rows.h"
#include "runtime/core/shape.h"

#include <algorithm>

namespace twinrun::cpu {
namespace {

/// An image of fewer channels is read in plain layout if it arrives so: a network's first layer needs no reorder.
constexpr int64_t kLeastChannelsToReorder = 8;

/// The offset of each position of `loop` in its second operand.
std::vector<int64_t> offsets_in(const StridedLoop& loop) {
  std::vector<int64_t> offsets(loop.size());
  const int64_t step = loop.steps()[1];
  loop.for_each_run(1, [&](const StridedLoop::Offsets& at, int64_t length) {
    for (int64_t i = 0; i < length; ++i) offsets[at[0] + i] = at[1] + i * step;
  });
  return offsets;
}

/// What writes each panel, for the filters from `first` on.
auto filter_packer(const Tensor& filters, int64_t first, const PanelLayout& layout) {
  const int64_t k = layout.rows, channels = filters.shape()[1], taps = k / channels;
  const simd::MatrixView stored{filters.values<float>().data() + first * k, 1, k};
  return [=](int64_t index, Word* packed) {
    const Panel panel = layout[index];
    const simd::MatrixView part = stored.from(0, panel.first_column);
    if (taps == 1) return simd::pack_panel(part, k, panel.columns, reinterpret_cast<float*>(packed), panel.stride);
    std::vector<float> by_channel(k * panel.stride);
    simd::pack_panel(part, k, panel.columns, by_channel.data(), panel.stride);
    for (int64_t row = 0; row < k; ++row)
      std::copy_n(as_words(&by_channel[row * panel.stride]), panel.stride,
                  packed + (row % taps * channels + row / taps) * panel.stride);
  };
}

PanelLayout filter_panels(const Tensor& filters, int64_t count) {
  return {float32_micro_kernel(), filters.size() / filters.shape()[0], count};
}

/// B of a direct convolution, in one of two forms.
struct DirectFilters {
  explicit DirectFilters(const Wire& wire)
      : panels(filter_panels(*wire.type.constant(), wire.type.constant()->shape()[0])) {
    const Tensor& filters = *wire.type.constant();
    if (stays_in_16_bits(wire)) {
      halves.emplace(panels, wire.stored_as, filter_packer(filters, 0, panels));
    } else {
      floats = pack_filters(filters);
    }
  }

  PanelLayout panels;
  std::optional<PackedMatrix> floats;
  std::optional<HalfPanels> halves;
};

}  // namespace

bool is_finite_constant(const Type& filters) {
  const Tensor* weights = filters.constant();
  return weights != nullptr && weights->size() > 0 && weights->dtype() == DType::f32 &&
         !simd::has_non_finite(weights->values<float>().data(), weights->size());
}

PackedMatrix pack_filters(const Tensor& filters) { return pack_filters(filters, 0, filters.shape()[0]); }

PackedMatrix pack_filters(const Tensor& filters, int64_t first, int64_t count) {
  const PanelLayout layout = filter_panels(filters, count);
  return {layout, filter_packer(filters, first, layout)};
}

WindowRows::WindowRows(const Shape& image, Layout layout, const Window& window, std::optional<int64_t> channels)
    : count_(image[0] * element_count(window.output)) {
  const Shape strides = plan_padding(image, layout, window);
  Shape positions{image[0]}, position_strides{strides[0]}, taps = window.kernel, tap_strides;
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    positions.push_back(window.output[axis]);
    position_strides.push_back(window.strides[axis] * strides[axis + 2]);
    tap_strides.push_back(window.dilations[axis] * strides[axis + 2]);
  }
  taps.push_back(channels.value_or(image[1]));
  tap_strides.push_back(strides[1]);
  const StridedLoop over_positions(positions, {strides_of(positions), position_strides}),
      over_taps(taps, {strides_of(taps), tap_strides});
  stride_ = over_positions.steps()[1];
  if (!over_taps.axes().empty() && over_taps.steps()[1] == 1) run_length_ = over_taps.axes().back().size;
  if (over_positions.axes().size() > 1) starts_ = offsets_in(over_positions);
  if (over_taps.axes().size() > 1 || over_taps.steps()[1] != 1) taps_ = offsets_in(over_taps);
}

/// Returns the strides of the image that the windows are read from.
Shape WindowRows::plan_padding(const Shape& image, Layout layout, const Window& window) {
  Shape padded = image;
  for (size_t axis = 2; axis < image.size(); ++axis)
    padded[axis] += window.pads_begin[axis - 2] + window.pads_end[axis - 2];
  Shape strides = strides_of(padded, layout);
  if (padded == image) return strides;
  scratch_bytes_ = storage_bytes(DType::f32, padded);
  int64_t corner = 0;
  for (size_t axis = 2; axis < image.size(); ++axis) {
    const int64_t before = window.pads_begin[axis - 2];
    for (const auto& [start, size] :
         {std::pair(int64_t{0}, before), {before + image[axis], window.pads_end[axis - 2]}}) {
      Shape border = padded;
      border[axis] = size;
      if (size > 0)
        borders_.push_back({start * strides[axis], {border, strides, Shape(image.size(), 0), sizeof(float)}});
    }
    corner += before * strides[axis];
  }
  interior_ = {corner, {image, strides, strides_of(image, layout), sizeof(float)}};
  return strides;
}

GemmRows WindowRows::of(const void* image, std::byte* scratch, uint32_t padding) const {
  if (interior_) interior_->copy(scratch, image, interior_->offset);
  for (const Part& border : borders_) border.copy(scratch, &padding, border.offset);
  return {as_words(interior_ ? scratch : image), stride_, starts_.empty() ? nullptr : starts_.data(),
          taps_.empty() ? nullptr : taps_.data(), run_length_};
}

Layout image_layout(const KernelRequest& request) {
  return request.constant(1)->shape()[1] < kLeastChannelsToReorder ? request.layout(0) : kConvLayout;
}

Kernel make_direct_conv(const KernelRequest& request) {
  const Layout layout = image_layout(request);
  Kernel kernel = conv_layouts(layout);
  kernel.packed_inputs = {1};
  kernel.prepare = [layout, filters = std::make_shared<const DirectFilters>(*request.node().input(1))](
                       const PrepareContext& c) -> Prepared {
    const auto windows = std::make_shared<const WindowRows>(
        c.shape(0), layout, window_of(c, spatial_part(c.shape(0)), spatial_part(c.shape(1))));
    const EpiloguePlan plan = conv_epilogue(c);
    const auto run = [=, kernel = &float32_micro_kernel()](const RunContext& r) {
      multiply({.kernel = *kernel,
                .m = windows->count(),
                .a = windows->of(r.in(0), r.scratch()),
                .panels = filters->panels,
                .b = filters->floats ? filters->floats->data() : nullptr,
                .epilogue = plan.for_run(r),
                .source = filters->halves ? &*filters->halves : nullptr});
      plan.after_kernel(r);
    };
    return {.run = run, .scratch_bytes = windows->scratch_bytes(), .shares_input = plan.overwritable_input()};
  };
  return kernel;
}

Offer make_paired_conv(const KernelRequest& request) {
  const Tensor& filters = *request.constant(1);
  const PanelLayout panels(PairedGemm::kernel(), filters.size() / filters.shape()[0], filters.shape()[0]);
  const std::optional<Dims>& result = request.output_type().dims;
  const std::optional<Shape> size = result ? to_shape(spatial_part(*result)) : std::nullopt;
  if (const std::string_view obstacle = obstacle_to_pairing(request, size ? element_count(*size) : INT64_MAX, panels,
                                                            panels.rows > filters.shape()[1]);
      !obstacle.empty())
    return refuse("{}", obstacle);
  if (request.algorithm().empty() && stays_in_16_bits(*request.node().input(1)))
    return refuse("would widen the filters");
  const auto gemm = PairedGemm::of(panels, filter_packer(filters, 0, panels));
  if (!gemm) return refuse("needs filters of even sizes");
  Kernel kernel = make_slab_conv(gemm);
  kernel.packed_inputs = {1};
  kernel.error_pattern = PairedGemm::kErrorPattern;
  return kernel;
}

}  // namespace twinrun::cpu
