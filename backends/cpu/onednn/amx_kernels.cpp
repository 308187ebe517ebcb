// bfloat16 and int8 layers on oneDNN, which is the only way to AMX. oneDNN gives the sums, and our own epilogue does
// the rest. No processor with AMX has timed this, so it runs only when it is forced.
#include <algorithm>
#include <mutex>

#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/gemm/epilogue_simd.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/quantized_epilogue.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/onednn/primitive.h"
#include "backends/cpu/operators/low_precision.h"
#include "ops/nn/window.h"
#include "ops/quantization/quantize.h"
#include "runtime/core/elements.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {
namespace {

/// Packed once for each layout that oneDNN asks for, which is nearly always one.
class ReorderedWeights {
 public:
  ReorderedWeights(Tensor weights, int64_t groups)
      : weights_(std::move(weights)), stored_(describe_filters(weights_.shape(), groups, weights_.dtype())) {}

  const dnnl::memory::desc& stored() const { return stored_; }

  const void* in_layout(const dnnl::memory::desc& wanted) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [layout, copy] : copies_) {
      if (layout == wanted) return copy.get();
    }
    return copies_.emplace_back(wanted, reordered(weights_.data(), stored_, wanted)).second.get();
  }

 private:
  Tensor weights_;
  dnnl::memory::desc stored_;
  std::mutex mutex_;
  std::vector<std::pair<dnnl::memory::desc, std::shared_ptr<std::byte>>> copies_;
};

DType sum_type_of(const PrepareContext& c) { return c.dtype(0) == DType::bf16 ? DType::f32 : DType::i32; }

dnnl::primitive_desc descriptor_of(const PrepareContext& c, const dnnl::memory::desc& weights, int64_t columns) {
  const bool convolves = c.rank(1) > 2;
  const int64_t rows = element_count(c.output_shape()) / columns;
  const auto dense = [&](const Shape& shape, DType dtype) {
    return describe(shape, strides_of(shape, convolves ? kConvLayout : Layout::plain), dtype);
  };
  dnnl::primitive_attr attributes = base_attributes();
  if (c.has_input(kDataZeroPoint)) attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
  if (!convolves) {
    return dnnl::matmul::primitive_desc(engine(), dense({rows, c.shape(1)[0]}, c.dtype(0)), weights,
                                        dense({rows, columns}, sum_type_of(c)), attributes, /*allow_empty=*/true);
  }
  const Window w = window_of(c, spatial_part(c.shape(0)), spatial_part(c.shape(1)));
  return dnnl::convolution_forward::primitive_desc(
      engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, dense(c.shape(0), c.dtype(0)),
      weights, dense(c.output_shape(), sum_type_of(c)), w.strides, gaps_of(w.dilations), w.pads_begin, w.pads_end,
      attributes, /*allow_empty=*/true);
}

/// `bias` is for sums of int32, or null.
void finish_sums(const Word* sums, DType dtype, int64_t rows, int64_t columns, const uint32_t* bias,
                 const Epilogue& epilogue) {
  constexpr int64_t kRowsAtOnce = 24;
  const int64_t width = float32_micro_kernel().panel_width;
  parallel_for(rows, 2 * columns, [&](int64_t begin, int64_t end) {
    const DenormalsFlushed flushed;
    // The epilogue takes rows of whole vectors, and may overwrite them.
    alignas(kAlignment) std::array<uint32_t, kRowsAtOnce * kMostPanelWidth> tile{};
    for (int64_t top = begin; top < end; top += kRowsAtOnce) {
      for (int64_t left = 0, m = std::min(kRowsAtOnce, end - top); left < columns; left += width) {
        const int64_t n = std::min(width, columns - left);
        for (int64_t row = 0; row < m; ++row) {
          uint32_t* own = &tile[row * width];
          std::copy_n(sums + (top + row) * columns + left, n, as_words(own));
          if (bias != nullptr) std::transform(own, own + n, bias + left, own, std::plus());
        }
        simd::apply_epilogue(epilogue.from(top, left),
                             {.m = m, .n = n, .accumulators = as_words(tile.data()), .accumulator_stride = width},
                             dtype);
      }
    }
  });
}

Prepared prepare_on_amx(const PrepareContext& c, ReorderedWeights& weights) {
  if (element_count(c.shape(0)) == 0) return {.refusal = "takes no empty data"};
  const int64_t columns = c.shape(1)[c.rank(1) > 2 ? 0 : 1], rows = element_count(c.output_shape()) / columns;
  const dnnl::primitive_desc descriptor = descriptor_of(c, any_layout(weights.stored()), columns);
  if (!descriptor) return {.refusal = "has no kernel in oneDNN"};
  const bool has_zero = c.has_input(kDataZeroPoint);
  std::vector<int> arguments{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  if (has_zero) arguments.push_back(DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC);
  const auto primitive = std::make_shared<const Primitive>(descriptor, arguments);
  const QuantizedEpiloguePlan plan(c, columns, ceil_div(columns, kMostPanelWidth) * kMostPanelWidth);
  const size_t sums_at = aligned_size(plan.scratch_bytes()),
               rest_at = sums_at + aligned_size(storage_bytes(DType::f32, {rows, columns}));
  const auto run = [=, packed = weights.in_layout(descriptor.weights_desc(0)), dtype = sum_type_of(c),
                    has_bias = c.has_input(kAccumulatorBias)](const RunContext& r) {
    const auto zero = static_cast<int32_t>(has_zero ? get_int(r.input(kDataZeroPoint), 0) : 0);
    primitive->run({r.in<void>(0), packed, r.scratch() + sums_at, &zero}, r.scratch() + rest_at);
    ClippingMeter clipping;
    finish_sums(as_words(r.scratch() + sums_at), dtype, rows, columns,
                has_bias ? r.in<uint32_t>(kAccumulatorBias) : nullptr, plan.for_run(r, r.scratch<float>(), clipping));
    plan.after_kernel(r);
    if (clipping.is_excessive(r.output().size())) r.report_clipping();
  };
  return {.run = run, .scratch_bytes = rest_at + primitive->scratch_bytes(), .shares_input = plan.overwritable_input()};
}

Offer make_on_amx(const KernelRequest& request) {
  if (request.is_reproducible()) return not_reproducible();
  if (request.algorithm().empty()) return refuse("runs only when it is forced");
  const Tensor *stored = request.constant(1), *zero_points = request.constant(kWeightsZeroPoint);
  const bool convolves = request.node().is("LowPrecisionConv");
  if (stored == nullptr || stored->size() == 0 || stored->rank() > 5 ||
      stored->rank() != (convolves ? request.type(0).rank() : 2))
    return refuse("needs one constant matrix, or constant filters along 1 to 3 axes");
  if (stored->dtype() == DType::bf16 ? !has_bf16() : !has_vnni())
    return refuse("needs a processor with AVX512-BF16 for bfloat16, and with VNNI for bytes");
  const bool is_centred =
      !request.has_input(kWeightsZeroPoint) ||
      (zero_points != nullptr && std::ranges::count(to_ints(*zero_points), 0) == zero_points->size());
  if (stored->dtype() == DType::u8 || !is_centred) return refuse("needs signed weights with no zero points");
  if (request.has_input(kDataZeroPoint) &&
      (!request.type(kDataZeroPoint).dims || product(*request.type(kDataZeroPoint).dims) != 1))
    return refuse("needs one zero point for all the data");
  Kernel kernel = convolves ? conv_layouts() : Kernel{};
  kernel.prepare = [weights = std::make_shared<ReorderedWeights>(*stored, request.int_attr("group", 1))](
                       const PrepareContext& c) { return prepare_on_amx(c, *weights); };
  return kernel;
}

}  // namespace

void add_amx_kernels(KernelTable& table) {
  constexpr TypeSet kResults = kBytes | TypeSet{DType::f32, DType::bf16};
  table.add({"LowPrecisionMatMul"}, {"matmul.onednn", kResults, make_on_amx});
  table.add({"LowPrecisionConv"}, {"conv.onednn", kResults, make_on_amx});
}

}  // namespace twinrun::cpu
