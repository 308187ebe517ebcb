// Matmuls and convolutions in bfloat16 and int8.
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/low_precision_gemm.h"
#include "backends/cpu/low_precision/quantized_epilogue.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/operators/low_precision.h"
#include "ops/quantization/quantize.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {

namespace {

/// Which inputs of an operator are which. The data is the first.
struct Operands {
  int weights, data_zero, weights_zero, accumulator_bias = -1;
};
constexpr Operands kFused{1, kDataZeroPoint, kWeightsZeroPoint, kAccumulatorBias}, kInteger{1, 2, 3}, kQLinear{3, 2, 5};
enum QLinearInput : uint8_t { kDataScale = 1, kWeightsScale = 4, kResultScale = 6, kResultZero, kBias };

/// A node's GEMM, for one shape.
struct Multiplier {
  void operator()(const RunContext& r, const Epilogue& epilogue) const {
    const LowPrecisionGemm::Data data{
        .image = r.in<void>(0),
        .zero_point = has_data_zero ? get_int(r.input(operands.data_zero), 0) : 0,
        .bias = has_accumulator_bias ? r.in<int32_t>(operands.accumulator_bias) : nullptr};
    if (packed) return gemm.multiply(data, *packed, epilogue, r.scratch());
    const Tensor* zero_points = has_weights_zero ? &r.input(operands.weights_zero) : nullptr;
    gemm.multiply(data, LowPrecisionWeights(*layout, r.input(operands.weights), zero_points), epilogue, r.scratch());
  }

  /// The epilogue's scratch memory starts here.
  size_t scratch_bytes() const { return aligned_size(gemm.scratch_bytes()); }
  TypedRows<void> result_of(const RunContext& r) const { return {r.out<void>(), layout->columns, r.output().dtype()}; }

  std::shared_ptr<const WeightLayout> layout;
  /// Null for weights that come with each run.
  std::shared_ptr<const LowPrecisionWeights> packed;
  LowPrecisionGemm gemm;
  Operands operands;
  bool has_data_zero, has_weights_zero, has_accumulator_bias;
};

/// Each family of operators has one, which adds its epilogue.
using Preparer = Prepared (*)(const PrepareContext&, const std::shared_ptr<const Multiplier>&);

Prepared prepare_fused(const PrepareContext& c, const std::shared_ptr<const Multiplier>& multiply) {
  const QuantizedEpiloguePlan plan(c, multiply->layout->columns, multiply->layout->panels.padded_columns());
  const auto run = [=](const RunContext& r) {
    ClippingMeter clipping;
    (*multiply)(r, plan.for_run(r, reinterpret_cast<float*>(r.scratch() + multiply->scratch_bytes()), clipping));
    plan.after_kernel(r);
    if (clipping.is_excessive(r.output().size())) r.report_clipping();
  };
  return {.run = run,
          .scratch_bytes = multiply->scratch_bytes() + plan.scratch_bytes(),
          .shares_input = plan.overwritable_input()};
}

Prepared prepare_integer(const PrepareContext& /*c*/, const std::shared_ptr<const Multiplier>& multiply) {
  return {.run = [multiply](const RunContext& r) { (*multiply)(r, {.result = multiply->result_of(r)}); },
          .scratch_bytes = multiply->scratch_bytes()};
}

Prepared prepare_qlinear(const PrepareContext& c, const std::shared_ptr<const Multiplier>& multiply) {
  const int64_t columns = multiply->layout->columns, width = multiply->layout->panels.padded_columns();
  const auto run = [=, has_bias = c.has_input(kBias)](const RunContext& r) {
    auto *bias = reinterpret_cast<double*>(r.scratch() + multiply->scratch_bytes()), *scale = bias + width;
    const Tensor& scales = r.input(kWeightsScale);
    const double data_scale = get_double(r.input(kDataScale), 0);
    for (int64_t i = 0; i < width; ++i) {
      bias[i] = has_bias && i < columns ? r.in<int32_t>(kBias)[i] : 0;
      scale[i] = data_scale * get_double(scales, i % scales.size());
    }
    (*multiply)(r, {.result = multiply->result_of(r),
                    .quantizer = {.zero = static_cast<int32_t>(get_int(r.input(kResultZero), 0))},
                    .exact = {bias, scale, get_double(r.input(kResultScale), 0)}});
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

Offer make_low_precision(const KernelRequest& request, const Operands& operands, Preparer prepare) {
  const bool convolves = request.node().op().find("Conv") != std::string_view::npos;
  if (const std::string_view reason = obstacle(request, operands, convolves); !reason.empty())
    return refuse("{}", reason);
  const Shape weights = *request.type(operands.weights).shape();
  const auto layout =
      std::make_shared<const WeightLayout>(request.type(0).dtype, weights, request.int_attr("group", 1));

  Kernel kernel;
  std::shared_ptr<LowPrecisionWeights> packed;
  const Tensor* zero_points = request.constant(operands.weights_zero);
  if (request.constant(operands.weights) != nullptr &&
      (zero_points != nullptr || !request.has_input(operands.weights_zero))) {
    packed = std::make_shared<LowPrecisionWeights>(*layout, *request.constant(operands.weights), zero_points);
    packed->avoid_saturation(*layout);
    kernel.packed_inputs = {operands.weights};
  }
  // Data that arrives plain is put in order while it is made into words.
  const Layout arriving = convolves ? request.layout(0) : Layout::plain;
  kernel.input_layouts = {arriving};
  if (convolves && prepare == prepare_fused) kernel.input_layouts = conv_layouts(arriving).input_layouts;
  if (convolves) kernel.output_layout = kConvLayout;
  kernel.prepare = [=](const PrepareContext& c) -> Prepared {
    const Shape data = c.shape(0);
    if (element_count(data) == 0) return {.refusal = "takes no empty data"};
    const Window window = convolves ? window_of(c, spatial_part(data), spatial_part(weights)) : Window{};
    const LowPrecisionGemm gemm(
        layout, c.dtype(0), convolves ? data : Shape{element_count(data) / weights[0], weights[0]}, arriving, window);
    return prepare(
        c, std::make_shared<const Multiplier>(
               layout, packed, gemm, operands, c.has_input(operands.data_zero), c.has_input(operands.weights_zero),
               operands.accumulator_bias >= 0 && c.has_input(operands.accumulator_bias)));
  };
  return kernel;
}

}  // namespace

void add_low_precision_kernels(KernelTable& table) {
  const auto add = [&](std::string_view matmul, std::string_view conv, TypeSet types, Operands operands,
                       Preparer prepare) {
    const auto make = [=](const KernelRequest& request) {
      return request.type(0).dtype != DType::bf16 ? make_low_precision(request, operands, prepare)
                                                  : refuse("needs bytes");
    };
    table.add({matmul}, {"matmul.int8", types, make});
    table.add({conv}, {"conv.int8", types, make});
  };
  constexpr TypeSet kResults = kBytes | TypeSet{DType::f32, DType::bf16};
  const auto make_bf16 = [](const KernelRequest& request) {
    return request.type(0).dtype == DType::bf16 ? make_low_precision(request, kFused, prepare_fused)
                                                : refuse("needs bfloat16");
  };
  add("LowPrecisionMatMul", "LowPrecisionConv", kResults, kFused, prepare_fused);
  add("MatMulInteger", "ConvInteger", {DType::i32}, kInteger, prepare_integer);
  add("QLinearMatMul", "QLinearConv", kBytes, kQLinear, prepare_qlinear);
  table.add({"LowPrecisionMatMul"}, {"matmul.bf16", kResults, make_bf16});
  table.add({"LowPrecisionConv"}, {"conv.bf16", kResults, make_bf16});
}

}  // namespace twinrun::cpu
