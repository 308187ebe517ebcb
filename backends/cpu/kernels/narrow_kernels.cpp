// Products and convolutions in bfloat16 and in bytes.
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/narrow/narrow_finishing.h"
#include "ops/fused/narrow.h"
#include "ops/quantization/quantize.h"
#include "runtime/core/storage.h"

#include <cstring>

namespace twinrun::cpu {

namespace {

/// Which inputs of an operator are which. The data is the first.
struct Operands {
  int weights, data_zero, weights_zero, sums_bias = -1;
};
constexpr Operands kNarrow{1, kNarrowDataZero, kNarrowWeightsZero, kNarrowSumsBias}, kInteger{1, 2, 3},
    kQLinear{3, 2, 5};
enum QLinearInput : uint8_t { kDataScale = 1, kWeightsScale = 4, kResultScale = 6, kResultZero, kBias };

/// A product for one shape, which gives its sums to a taker.
struct Multiplier {
  void operator()(const RunContext& r, const SumsTaker& taker) const {
    WordProduct::Data data =
        product.read(r.in<void>(0), has_data_zero ? get_int(r.input(operands.data_zero), 0) : 0, r.scratch());
    if (has_sums_bias) data.bias = r.in<int32_t>(operands.sums_bias);
    if (packed) return product.multiply(data, *packed, taker);
    product.multiply(
        data,
        PackedWords(*layout, r.input(operands.weights), has_weights_zero ? &r.input(operands.weights_zero) : nullptr),
        taker);
  }

  /// The taker's scratch memory starts here.
  size_t scratch_bytes() const { return aligned_size(product.scratch_bytes()); }

  std::shared_ptr<const WordLayout> layout;
  /// Null for weights that come with each run.
  std::shared_ptr<const PackedWords> packed;
  WordProduct product;
  Operands operands;
  bool has_data_zero, has_weights_zero, has_sums_bias;
};

using Finisher = Prepared (*)(const PrepareContext&, const std::shared_ptr<const Multiplier>&);

Prepared finish_narrow(const PrepareContext& c, const std::shared_ptr<const Multiplier>& multiply) {
  const NarrowFinishing finishing(c, multiply->layout->columns);
  const auto run = [=](const RunContext& r) {
    simd::ClippingMeter clipping;
    auto* scratch = reinterpret_cast<float*>(r.scratch() + multiply->scratch_bytes());
    (*multiply)(r, NarrowFinishing::Taker(finishing, r, scratch, clipping));
    finishing.after_kernel(r);
    if (clipping.is_excessive(r.output().size())) r.report_clipping();
  };
  return {.run = run,
          .scratch_bytes = multiply->scratch_bytes() + finishing.scratch_bytes(),
          .shares_input = finishing.overwritable_input()};
}

struct Copier final : SumsTaker {
  void take(const simd::Sums& sums, int64_t top, int64_t left) const override {
    for (int64_t row = 0; row < sums.rows; ++row)
      std::memcpy(rows_from(result, top + row, left).data, sums.data + row * sums.stride,
                  sums.columns * sizeof(int32_t));
  }
};

Prepared finish_integer(const PrepareContext& /*c*/, const std::shared_ptr<const Multiplier>& multiply) {
  const auto run = [multiply](const RunContext& r) {
    Copier copier;
    copier.result = {DType::i32, r.out<std::byte>(), multiply->layout->columns * static_cast<int64_t>(sizeof(int32_t))};
    (*multiply)(r, copier);
  };
  return {.run = run, .scratch_bytes = multiply->scratch_bytes()};
}

struct Requantizer final : SumsTaker {
  void take(const simd::Sums& sums, int64_t top, int64_t left) const override {
    simd::requantize(sums,
                     {whole.bias + left, whole.scale + left, whole.divisor, whole.zero, rows_from(result, top, left)});
  }
  simd::Requantization whole{};
};

Prepared finish_qlinear(const PrepareContext& c, const std::shared_ptr<const Multiplier>& multiply) {
  const int64_t columns = multiply->layout->columns, width = ceil_div(columns, simd::lanes()) * simd::lanes();
  const auto run = [=, has_bias = c.has_input(kBias)](const RunContext& r) {
    auto *bias = reinterpret_cast<double*>(r.scratch() + multiply->scratch_bytes()), *scale = bias + width;
    const Tensor& scales = r.input(kWeightsScale);
    const double data_scale = get_double(r.input(kDataScale), 0);
    for (int64_t i = 0; i < width; ++i) {
      bias[i] = has_bias && i < columns ? r.in<int32_t>(kBias)[i] : 0;
      scale[i] = data_scale * get_double(scales, i % scales.size());
    }
    Requantizer requantizer;
    requantizer.result = {r.output().dtype(), r.out<std::byte>(), columns};
    requantizer.whole = {bias, scale, get_double(r.input(kResultScale), 0),
                         static_cast<int32_t>(get_int(r.input(kResultZero), 0))};
    (*multiply)(r, requantizer);
  };
  return {.run = run, .scratch_bytes = multiply->scratch_bytes() + 2 * width * sizeof(double)};
}

/// Why the node cannot be run, or nothing.
std::string_view obstacle(const KernelRequest& request, const Operands& operands, bool convolves) {
  const std::optional<Shape> weights = request.type(operands.weights).shape();
  const DType dtype = request.type(0).dtype;
  if (!weights || element_count(*weights) == 0 || request.type(0).rank() < 1) return "needs weights of known size";
  if (convolves ? weights->size() < 3 || request.type(0).rank() != std::ssize(*weights) : weights->size() != 2)
    return "needs one matrix or one set of filters";
  if (dtype == DType::bf16) return runs_bf16() ? "" : "needs a processor with AVX512-BF16";
  if (!kBytes.contains(dtype) || !kBytes.contains(request.type(operands.weights).dtype)) return "needs bytes";
  const bool requantizes = operands.weights == kQLinear.weights;
  if (requantizes && element_count(*weights) / (*weights)[convolves ? 0 : 1] > kMostByteTerms)
    return "could overflow its sums";
  const auto is_single = [&](int input) {
    return !request.has_input(input) || (request.type(input).dims && product(*request.type(input).dims) == 1);
  };
  return is_single(operands.data_zero) && (!requantizes || is_single(kDataScale))
             ? ""
             : "needs one scale and zero point for all the data";
}

Offer make_words(const KernelRequest& request, const Operands& operands, Finisher finish) {
  const bool convolves = request.node().op().find("Conv") != std::string_view::npos;
  if (const std::string_view reason = obstacle(request, operands, convolves); !reason.empty())
    return refuse("{}", reason);
  const Shape weights = *request.type(operands.weights).shape();
  const auto layout = std::make_shared<const WordLayout>(request.type(0).dtype, weights, request.int_attr("group", 1));

  Kernel kernel;
  std::shared_ptr<PackedWords> packed;
  const Tensor* zero_points = request.constant(operands.weights_zero);
  if (request.constant(operands.weights) != nullptr &&
      (zero_points != nullptr || !request.has_input(operands.weights_zero))) {
    packed = std::make_shared<PackedWords>(*layout, *request.constant(operands.weights), zero_points);
    packed->avoid_saturation(*layout);
    kernel.packed_inputs = {operands.weights};
  }
  // Data that arrives plain is put in order while it is made into words.
  const Layout arriving = convolves ? request.layout(0) : Layout::plain;
  kernel.input_layouts = {arriving};
  if (convolves && finish == finish_narrow) kernel.input_layouts = conv_layouts(arriving).input_layouts;
  if (convolves) kernel.output_layout = kConvLayout;
  kernel.prepare = [=](const PrepareContext& c) -> Prepared {
    const Shape data = c.shape(0);
    if (element_count(data) == 0) return {.refusal = "takes no empty data"};
    const Window window = convolves ? window_of(c, spatial_part(data), spatial_part(weights)) : Window{};
    const WordProduct product(layout, c.dtype(0),
                              convolves ? data : Shape{element_count(data) / weights[0], weights[0]}, arriving, window);
    return finish(c,
                  std::make_shared<const Multiplier>(layout, packed, product, operands, c.has_input(operands.data_zero),
                                                     c.has_input(operands.weights_zero),
                                                     operands.sums_bias >= 0 && c.has_input(operands.sums_bias)));
  };
  return kernel;
}

}  // namespace

void add_narrow_kernels(KernelTable& table) {
  const auto add = [&](std::string_view matmul, std::string_view conv, TypeSet types, Operands operands,
                       Finisher finish) {
    const auto make = [=](const KernelRequest& request) {
      return request.type(0).dtype != DType::bf16 ? make_words(request, operands, finish) : refuse("needs bytes");
    };
    table.add({matmul}, {"matmul.int8", types, make});
    table.add({conv}, {"conv.int8", types, make});
  };
  constexpr TypeSet kResults = kBytes | TypeSet{DType::f32, DType::bf16};
  const auto make_bf16 = [](const KernelRequest& request) {
    return request.type(0).dtype == DType::bf16 ? make_words(request, kNarrow, finish_narrow)
                                                : refuse("needs bfloat16");
  };
  add("NarrowMatMul", "NarrowConv", kResults, kNarrow, finish_narrow);
  add("MatMulInteger", "ConvInteger", {DType::i32}, kInteger, finish_integer);
  add("QLinearMatMul", "QLinearConv", kBytes, kQLinear, finish_qlinear);
  table.add({"NarrowMatMul"}, {"matmul.bf16", kResults, make_bf16});
  table.add({"NarrowConv"}, {"conv.bf16", kResults, make_bf16});
}

}  // namespace twinrun::cpu
