#include "backends/cpu/operators/low_precision.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "backends/cpu/simd/rows.h"
#include "ops/common/wiring.h"
#include "ops/quantization/quantize.h"

#include <algorithm>

namespace twinrun::cpu {

namespace {

using namespace pattern;

bool has_constant_inputs(const Node& node) {
  return std::ranges::all_of(node.inputs,
                             [](const Wire* input) { return input == nullptr || input->type.constant() != nullptr; });
}

bool is_single(const Wire* wire) { return wire->type.dims && is_per_tensor(*wire->type.dims); }

/// A Conv, MatMul or FusedMatMul whose second operand may be a stored matrix or stored filters.
struct Layer {
  explicit Layer(const Node& node)
      : convolves(node.is("Conv")), is_transposed(NodeView(node).ints_attr("perm_b") == Shape{1, 0}) {
    const Node* source = node.input(1)->producer;
    const std::optional<Shape> shape = node.input(1)->type.shape();
    if (source == nullptr || !shape || element_count(*shape) == 0 || !has_constant_inputs(*source) ||
        !is_float32(node.output()) || node.input(0)->type.rank() < 1 ||
        (convolves ? node.input(0)->type.rank() != std::ssize(*shape) : shape->size() != 2) ||
        has_any(node, {"alpha", "perm_a", "perm_result"}))
      return;
    weights = source;
    column_axis = convolves || is_transposed ? 0 : 1;
    columns = (*shape)[column_axis];
    depth = element_count(*shape) / columns;
  }

  /// For weights from a DequantizeLinear: the axis along which its scales vary, or -1.
  int scaled_axis() const {
    const NodeView view(*weights);
    return is_single(weights->input(1)) ? -1 : view.axis(view.int_attr("axis", 1), weights->input(0)->type.rank());
  }

  bool convolves, is_transposed;
  /// What makes the weights from constants; null if the node is no such layer.
  const Node* weights = nullptr;
  int column_axis = 0;
  int64_t columns = 0, depth = 0;
};

FusedNode as_operator(const Node& node, std::string_view name, size_t inputs) {
  FusedNode fused(node);
  fused.op = name;
  fused.inputs.resize(inputs);
  std::erase_if(fused.attributes, [](const auto& entry) { return entry.first == "perm_b"; });
  return fused;
}

Outcome multiply_bytes(Patch& p) {
  const Layer layer(p.node());
  const Node* data = made_by(p.input(0), "DequantizeLinear");
  if (data == nullptr || layer.weights == nullptr || !layer.weights->is("DequantizeLinear")) return {};
  const Node& weights = *layer.weights;
  if (!kBytes.contains(data->input(0)->type.dtype) || !kBytes.contains(weights.input(0)->type.dtype) ||
      !is_float32(data->input(1)) || !is_float32(weights.input(1)))
    return decline("its operands are not bytes with float32 scales");
  if (!is_single(data->input(1)) || (data->input(2) != nullptr && !is_single(data->input(2))))
    return decline("the data has several scales");
  if (layer.scaled_axis() >= 0 && (layer.scaled_axis() != layer.column_axis || weights.input(1)->type.rank() != 1))
    return decline("the weights' scales vary within a sum");
  if (layer.depth > kMostByteTerms) return decline("its sums could overflow");

  p.absorb(*data);
  p.absorb(weights);
  FusedNode lowered = as_operator(
      p.node(), layer.convolves ? "twinrun::LowPrecisionConv" : "twinrun::LowPrecisionMatMul", kQuantizedResultScale);
  lowered.inputs[0] = data->input(0);
  lowered.inputs[1] =
      layer.is_transposed ? p.constant(transposed(*weights.input(0)->type.constant(), {1, 0})) : weights.input(0);
  lowered.inputs[kAccumulatorScale] = p.add("Mul", {data->input(1), weights.input(1)});
  lowered.inputs[kDataZeroPoint] = data->input(2);
  lowered.inputs[kWeightsZeroPoint] = weights.input(2);
  return lowered.add_to(p);
}

bool is_one_for_each_column(const Wire* bias, const Node& layer, int64_t columns) {
  const int rank = layer.output()->type.rank();
  if (!bias->type.dims || rank < 2) return false;
  Shape wanted(rank, 1);
  wanted[layer.is("ConvInteger") ? 1 : rank - 1] = columns;
  const std::optional<Shape> shape = bias->type.shape();
  return shape && element_count(*shape) == columns && broadcasts_into(*bias->type.dims, to_dims(wanted));
}

/// As dynamic quantization writes it. Its older releases add the bias in int32.
Outcome scale_integer_sums(Patch& p) {
  const Node& layer = p.producer("sums");
  const bool convolves = layer.is("ConvInteger");
  const std::optional<Shape> weights = layer.input(1)->type.shape();
  const std::optional<Dims>& scale = p["scale"]->type.dims;
  if (!is_float32(p["scale"]) || !weights || !scale || layer.input(0)->type.rank() < 2 ||
      (!convolves && weights->size() != 2))
    return {};
  if (layer.input(2) != nullptr && !is_single(layer.input(2))) return decline("the data has several zero points");
  if (!is_per_tensor(*scale) && (convolves || *scale != Dims{weights->back()}))
    return decline("'{}' is not one scale for each column", p["scale"]->name);
  Wire* bias = p["bias"];
  if (bias != nullptr) {
    const int64_t columns = (*weights)[convolves ? 0 : 1];
    if (!is_one_for_each_column(bias, layer, columns))
      return decline("'{}' is not one number for each column", bias->name);
    bias = p.add("Reshape", {bias, p.ints({columns})});
  }
  return p.add(convolves ? "twinrun::LowPrecisionConv" : "twinrun::LowPrecisionMatMul",
               {layer.input(0), layer.input(1), nullptr, nullptr, p["scale"], layer.input(2), layer.input(3), bias},
               layer.attributes);
}

bool is_finite(const Wire* constant) {
  return constant == nullptr || !is_float32(constant) ||
         !simd::has_non_finite(constant->type.constant()->values<float>().data(), constant->type.constant()->size());
}

/// Puts the weights of a DequantizeLinear in the form of MatMulNBits.
void regroup(Patch& p, const Layer& layer, int64_t block_size, FusedNode& fused) {
  const Node& node = *layer.weights;
  const Tensor &data = *node.input(0)->type.constant(), &given_scales = *node.input(1)->type.constant();
  const int64_t bits = bit_width(data.dtype()), per_byte = 8 / bits, blocks = ceil_div(layer.depth, block_size);
  const uint8_t offset = is_unsigned(data.dtype()) ? 0 : 1 << (bits - 1), mask = (1 << bits) - 1;
  const auto position = [&](int64_t column, int64_t row, int64_t rows) {
    return layer.is_transposed ? column * rows + row : row * layer.columns + column;
  };
  Tensor fields(DType::u8, {layer.columns, blocks, block_size / per_byte}), scales(DType::f32, {layer.columns, blocks}),
      zero_points(DType::f32, scales.shape());
  const auto* stored = static_cast<const uint8_t*>(data.data());
  uint8_t* written = fields.values<uint8_t>().data();
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t column = 0; column < layer.columns; ++column) {
      const int64_t parameter =
          given_scales.rank() == 2 ? position(column, block, blocks) : column % given_scales.size();
      scales.values<float>()[column * blocks + block] = given_scales.values<float>()[parameter];
      zero_points.values<float>()[column * blocks + block] = static_cast<float>(
          offset + (node.input(2) != nullptr ? get_int(*node.input(2)->type.constant(), parameter) : 0));
      for (int64_t row = block * block_size; row < std::min(layer.depth, (block + 1) * block_size); ++row) {
        const int64_t from = position(column, row, layer.depth) * bits,
                      to = (column * blocks * block_size + row) * bits;
        written[to / 8] |= (((stored[from / 8] >> (from % 8)) & mask) ^ offset) << (to % 8);
      }
    }
  }
  fused.inputs[1] = p.constant(fields);
  fused.inputs[kBlockScales] = p.constant(scales);
  fused.inputs[kBlockZeroPoints] = p.constant(zero_points);
  fused.attributes.insert(fused.attributes.end(),
                          {{"K", layer.depth}, {"N", layer.columns}, {"bits", bits}, {"block_size", block_size}});
}

Outcome keep_weights_packed(Patch& p) {
  // Where a whole column has one scale, it is repeated this often.
  constexpr int64_t kPlainBlock = 128;
  const Layer layer(p.node());
  if (layer.weights == nullptr || !dequantizes_weights(*layer.weights)) return {};
  const Node& weights = *layer.weights;
  const NodeView view(weights);
  const bool is_nbits = weights.is("DequantizeNBits"), has_blocks = is_nbits || weights.input(1)->type.rank() == 2;
  const int64_t block_size = has_blocks ? view.int_attr("block_size", kPlainBlock) : kPlainBlock;
  if (!is_float32(weights.input(1)) || !is_finite(weights.input(1)) || !is_finite(weights.input(2)))
    return decline("its scales are not finite float32");
  if (block_size % 8 != 0 || block_size > kLargestBlock) return decline("its blocks are {} long", block_size);
  if (is_nbits &&
      (layer.is_transposed || weights.input(3) != nullptr || view.int_attr("bits", 4) == 2 ||
       (weights.input(2) != nullptr && !is_float32(weights.input(2)) && weights.input(2)->type.dtype != DType::u8)))
    return decline("its fields are in a rare form");
  if (!is_nbits && layer.scaled_axis() >= 0 && (layer.scaled_axis() == layer.column_axis) == has_blocks)
    return decline("its scales are not for runs of a column");

  p.absorb(weights);
  FusedNode fused = as_operator(p.node(), "twinrun::BlockMatMul", kBlockZeroPoints + 1);
  if (!is_nbits) {
    regroup(p, layer, block_size, fused);
    return fused.add_to(p);
  }
  fused.inputs[1] = weights.input(0);
  fused.inputs[kBlockScales] = weights.input(1);
  fused.inputs[kBlockZeroPoints] = weights.input(2);
  fused.attributes.insert(fused.attributes.end(), {{"K", layer.depth},
                                                   {"N", layer.columns},
                                                   {"bits", view.int_attr("bits", 4)},
                                                   {"block_size", block_size},
                                                   {"accuracy_level", view.int_attr("accuracy_level", 0)}});
  return fused.add_to(p);
}

/// With a positive scale, quantizing keeps the order, and gives back what the same parameters have dequantized.
Outcome pool_bytes(Patch& p) {
  const Node& pool = p.producer("pooled");
  const Node* source = made_by(pool.input(0), "DequantizeLinear");
  if (source == nullptr || pool.outputs.size() > 1) return {};
  const std::optional<ByteParameters> before = byte_parameters_of(*source), after = byte_parameters_of(p.node());
  if (!before || before != after) return decline("the two quantizations differ");
  p.absorb(*source);
  return p.add("MaxPool", {source->input(0)}, pool.attributes);
}

}  // namespace

std::optional<ByteParameters> byte_parameters_of(const Node& node) {
  const bool quantizes = node.is("QuantizeLinear");
  const Wire *bytes = quantizes ? node.output() : node.input(0), *floats = quantizes ? node.input(0) : node.output();
  const Tensor *scale = node.input(1)->type.constant(),
               *zero = node.input(2) != nullptr ? node.input(2)->type.constant() : nullptr;
  if (!kBytes.contains(bytes->type.dtype) || !is_float32(floats) || !is_float32(node.input(1)) ||
      NodeView(node).int_attr("precision", 0) > 1 || scale == nullptr || scale->size() != 1 ||
      (node.input(2) != nullptr && zero == nullptr))
    return std::nullopt;
  const double number = get_double(*scale, 0);
  if (!(number > kLeastScale && number < 1 / kLeastScale)) return std::nullopt;
  return ByteParameters{bytes->type.dtype, number, zero != nullptr ? get_int(*zero, 0) : 0};
}

bool dequantizes_weights(const Node& node) {
  if (node.is("DequantizeNBits")) return has_constant_inputs(node);
  constexpr TypeSet kFields = kBytes | TypeSet{DType::i4, DType::u4};
  if (!node.is("DequantizeLinear") || !kFields.contains(node.input(0)->type.dtype) || !has_constant_inputs(node))
    return false;
  return std::ranges::any_of(node.output()->consumers, [&](const Node* reader) {
    if (reader->input(1) != node.output()) return false;
    return reader->is("Conv") ? made_by(reader->input(0), "DequantizeLinear") != nullptr
                              : reader->is("Gemm") || reader->is("MatMul") || reader->is("FusedMatMul");
  });
}

RewritePass quantized_matmuls() {
  const auto scaled = [](std::string_view name) { return op("Cast", {op(name).as("sums")}) * any("scale"); };
  const auto biased = [](std::string_view name) {
    return op("Cast", {op(name).as("sums") + any("bias")}) * any("scale");
  };
  return {
      {"multiply-bytes", {op("Conv"), op("MatMul"), op("FusedMatMul")}, multiply_bytes},
      {"keep-weights-packed", {op("MatMul"), op("FusedMatMul")}, keep_weights_packed},
      {"scale-integer-sums",
       {scaled("MatMulInteger"), scaled("ConvInteger"), biased("MatMulInteger"), biased("ConvInteger")},
       scale_integer_sums},
      {"pool-bytes", {op("QuantizeLinear", {op("MaxPool").as("pooled")})}, pool_bytes},
  };
}

}  // namespace twinrun::cpu
