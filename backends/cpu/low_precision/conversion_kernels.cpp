// Conversions between float32 and bytes or 16-bit floats.
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/convert_simd.h"
#include "backends/cpu/operators/low_precision.h"
#include "ops/quantization/quantize.h"

#include <algorithm>
#include <cmath>
#include <mutex>

namespace twinrun::cpu {

namespace {

/// Vector conversions are cheap: a piece of this many elements counts as this many operations.
constexpr int64_t kPiece = 64, kWorkPerPiece = 16;

/// Calls `body(first, count)` in parallel.
template <class Body>
void for_pieces(int64_t count, const Body& body) {
  parallel_for(ceil_div(count, kPiece), kWorkPerPiece, [&](int64_t begin, int64_t end) {
    body(begin * kPiece, std::min(count, end * kPiece) - begin * kPiece);
  });
}

Prepared prepare_linear(const PrepareContext& c, Layout layout) {
  const bool quantizes = c.node().is("QuantizeLinear"), has_zero = c.has_input(2);
  const bool is_calibrated = is_calibrated_quantizer(c.node());
  const bool is_signed = (quantizes ? c.output_type(0).dtype : c.dtype(0)) == DType::i8;
  const Shape shape = c.shape(0);
  const int64_t count = element_count(shape), length = element_count(c.shape(1));
  // The elements in a row that have one scale.
  const int64_t inner = length == 1 ? count : strides_of(shape, layout)[c.axis(c.int_attr("axis", 1), c.rank(0))];
  const auto run = [=](const RunContext& r) {
    auto* zeros = r.scratch<float>();
    for (int64_t i = 0; i < length; ++i)
      zeros[i] = !has_zero   ? 0.0F
                 : is_signed ? static_cast<float>(r.in<int8_t>(2)[i])
                             : static_cast<float>(r.in<uint8_t>(2)[i]);
    const int64_t step = inner == 1 ? 1 : 0, stretch = inner == 1 ? length : inner;
    ClippingMeter clipping;
    if (is_calibrated) clipping.set_scales(r.input(1).values<float>());
    for_pieces(count, [&](int64_t first, int64_t size) {
      for (const int64_t end = first + size; first < end; first += size) {
        size = std::min(end - first, stretch - first % stretch);
        const int64_t parameter = first / inner % length;
        const simd::Quantization q{is_signed, r.in(1) + parameter, zeros + parameter, step,
                                   is_calibrated ? &clipping : nullptr};
        if (quantizes) simd::quantize(q, r.in(0) + first, r.out<uint8_t>() + first, size);
        if (!quantizes) simd::dequantize(q, r.in<uint8_t>(0) + first, r.out() + first, size);
      }
    });
    if (clipping.is_excessive(count)) r.report_clipping();
  };
  return {.run = run, .scratch_bytes = length * sizeof(float)};
}

Offer make_linear(const KernelRequest& request) {
  const bool quantizes = request.node().is("QuantizeLinear");
  const TypeSet data = quantizes ? kFloat32 : kBytes;
  if (!data.contains(request.type(0).dtype) || request.type(1).dtype != DType::f32 ||
      request.int_attr("precision", 0) > 1)
    return refuse("needs {}, and float32 scales", data);
  if (request.int_attr("block_size", 0) != 0) return refuse("takes no blocks");
  const Layout layout = request.layout(0);
  return Kernel{.prepare = [layout](const PrepareContext& c) { return prepare_linear(c, layout); },
                .input_layouts = {layout},
                .output_layout = layout};
}

std::pair<float, float> range_with_zero(const Tensor& x) {
  std::mutex mutex;
  double low = 0, high = 0;
  for_pieces(x.size(), [&](int64_t first, int64_t count) {
    const auto [least, most] = simd::range_with_zero(x.values<float>().data() + first, count);
    const std::scoped_lock lock(mutex);
    low = min_or_nan(low, least);
    high = max_or_nan(high, most);
  });
  return {low, high};
}

Prepared prepare_dynamic(const PrepareContext& c) {
  return {.run = [has_scale = c.has_output(1), has_zero = c.has_output(2)](const RunContext& r) {
    const auto [low, high] = range_with_zero(r.input(0));
    const float scale = high - low == 0 ? 1 : (high - low) / 255, steps = -low / scale;
    const float zero = std::isnan(steps) ? 0 : std::clamp(std::nearbyint(steps), 0.0F, 255.0F);
    for_pieces(r.input(0).size(), [&](int64_t first, int64_t count) {
      simd::quantize({false, &scale, &zero, 0}, r.in(0) + first, r.out<uint8_t>() + first, count);
    });
    if (has_scale) *r.out(1) = scale;
    if (has_zero) *r.out<uint8_t>(2) = static_cast<uint8_t>(zero);
  }};
}

Offer make_dynamic(const KernelRequest& request) {
  return Kernel{.prepare = prepare_dynamic, .input_layouts = {request.layout(0)}, .output_layout = request.layout(0)};
}

Offer make_half_cast(const KernelRequest& request) {
  constexpr TypeSet kHalves{DType::f16, DType::bf16};
  const DType from = request.type(0).dtype, to = request.output_type().dtype;
  if (!(from == DType::f32 && kHalves.contains(to)) && !(to == DType::f32 && kHalves.contains(from)))
    return refuse("goes only between float32 and 16-bit floats");
  const auto run = [=](const RunContext& r) {
    for_pieces(r.output().size(), [&](int64_t first, int64_t count) {
      if (from == DType::f32) return simd::to_16_bits(to, r.in(0) + first, r.out<uint16_t>() + first, count);
      simd::from_16_bits(from, r.in<uint16_t>(0) + first, r.out() + first, count);
    });
  };
  return Kernel{.prepare = [run](const PrepareContext&) { return Prepared{.run = run}; },
                .input_layouts = {request.layout(0)},
                .output_layout = request.layout(0)};
}

}  // namespace

void add_conversion_kernels(KernelTable& table) {
  table.add({"QuantizeLinear"}, {"quantize.highway", kBytes, make_linear});
  table.add({"DequantizeLinear"}, {"quantize.highway", kFloat32, make_linear});
  table.add({"DynamicQuantizeLinear"}, {"quantize.highway", {DType::u8}, make_dynamic});
  table.add({"Cast"}, {"elementwise.halves", {DType::f32, DType::f16, DType::bf16}, make_half_cast});
}

}  // namespace twinrun::cpu
