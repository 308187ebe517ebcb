// Layers in the forms that quantizers write.
#include <algorithm>

#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "tools/fuzz/motifs.h"
#include "tools/fuzz/specimens.h"
#include "twinrun/error.h"

namespace twinrun::fuzzing {
namespace {

/// From the whole range of the type.
Tensor any_bytes(Dice& d, DType dtype, const Shape& shape) {
  if (element_count(shape) > 200'000) throw ModelError("it is too large to fuzz");
  Tensor bytes(dtype, shape);
  std::generate_n(static_cast<uint8_t*>(bytes.data()), bytes.byte_size(), [&] { return d.between(0, 255); });
  return bytes;
}

/// A scale and a zero point, for a tensor or for each of some channels.
struct Parameters {
  Wire *scale, *zero;
};

Parameters parameters(Sketch& s, DType dtype, double scale, const Shape& shape = {}) {
  return {s.leaf(s.dice().uniform_tensor(DType::f32, shape, scale / 2, scale), 0.03),
          s.leaf(any_bytes(s.dice(), dtype, shape), 0.03)};
}

Wire* dequantized(Sketch& s, Wire* bytes, const Parameters& p, int64_t axis = 1) {
  return s.add("DequantizeLinear", {bytes, p.scale, p.zero}, {{"axis", axis}});
}

Wire* rounded(Sketch& s, Wire* x, const Parameters& p) {
  return dequantized(s, s.add("QuantizeLinear", {x, p.scale, p.zero}), p);
}

/// A convolution or a matmul on some data, with weights in bytes.
struct Layer {
  Layer(Sketch& s, DType dtype) : convolves(s.dice().chance(0.5)) {
    Dice& d = s.dice();
    const int rank = d.pick({4, 4, 4, 3});
    data = convolves ? s.operand(dtype, rank, rank) : s.operand(dtype, 2, 3);
    const Shape shape = shape_of(data);
    const int64_t groups = convolves ? group_count(d, shape[1]) : 1;
    columns = groups * (groups > 1 ? d.pick({1, 2}) : std::max<int64_t>(1, d.size()));
    Shape stored{shape.back(), columns};
    if (convolves) {
      attributes = window(s, shape, stored);
      attributes.emplace("group", groups);
      stored.insert(stored.begin(), {columns, shape[1] / groups});
    }
    weights = s.leaf(any_bytes(d, byte_type(d), stored), 0.1);
    of_weights = parameters(s, type_of(weights), 0.004, d.chance(0.5) ? Shape{columns} : Shape{});
  }

  Wire* integer_sums(Sketch& s, Wire* bytes, Wire* zero) const {
    return s.add(convolves ? "ConvInteger" : "MatMulInteger",
                 {bytes, weights, zero, s.dice().chance(0.7) ? of_weights.zero : nullptr}, attributes);
  }

  bool convolves;
  Wire *data = nullptr, *weights = nullptr;
  int64_t columns = 0;
  AttributeValues attributes;
  Parameters of_weights{};
};

void integer_layer(Sketch& s) {
  const Layer layer(s, byte_type(s.dice()));
  const Parameters x = parameters(s, type_of(layer.data), 0.02), y = parameters(s, type_of(layer.data), 0.05);
  if (s.dice().chance(0.5)) {
    layer.integer_sums(s, layer.data, s.dice().chance(0.7) ? x.zero : nullptr);
    return;
  }
  std::vector<Wire*> inputs{layer.data, x.scale, x.zero, layer.weights, layer.of_weights.scale, layer.of_weights.zero,
                            y.scale,    y.zero};
  if (layer.convolves && s.dice().chance(0.5)) inputs.push_back(s.weights(DType::i32, {layer.columns}));
  s.add(layer.convolves ? "QLinearConv" : "QLinearMatMul", inputs, layer.attributes);
}

void static_layer(Sketch& s) {
  Dice& d = s.dice();
  const Layer layer(s, DType::f32);
  const DType dtype = byte_type(d);
  Wire* x = rounded(s, layer.data, parameters(s, dtype, 0.02));
  Wire* w = dequantized(s, layer.weights, layer.of_weights, layer.convolves != s.near_miss() ? 0 : 1);
  Wire* bias = d.chance(0.6) ? s.weights(DType::f32, {layer.columns}) : nullptr;
  Wire* y = layer.convolves ? s.add("Conv", {x, w, bias}, layer.attributes) : s.add("MatMul", {x, w});
  if (!layer.convolves && bias != nullptr) y = s.add_either("Add", y, bias);
  if (d.chance(0.4)) {
    Wire* other = s.near_miss() ? s.partner(y) : s.operand(DType::f32, shape_of(y));
    y = s.add_either("Add", rounded(s, y, parameters(s, dtype, 0.05)), rounded(s, other, parameters(s, dtype, 0.02)));
  }
  if (d.chance(0.4)) y = add_activation(s, y);
  if (d.chance(0.6)) rounded(s, y, parameters(s, dtype, 0.05));
}

void dynamic_layer(Sketch& s) {
  const Layer layer(s, DType::f32);
  const std::vector<Wire*> x = s.add_multiple("DynamicQuantizeLinear", {layer.data}, 3);
  Wire* integers = layer.integer_sums(s, x[0], x[2]);
  if (s.dice().chance(0.4)) {
    Shape row = shape_of(integers);
    const size_t columns = integers->producer->is("ConvInteger") != s.near_miss() ? 1 : row.size() - 1;
    for (size_t axis = 0; axis < row.size(); ++axis) row[axis] = axis == columns ? row[axis] : 1;
    integers = s.add_either("Add", integers, s.leaf(s.dice().uniform_tensor(DType::i32, row, -9999, 9999)));
  }
  Wire* sums = s.add("Cast", {integers}, {{"to", static_cast<int64_t>(DType::f32)}});
  Wire* y = s.add_either("Mul", sums, s.add("Mul", {x[1], layer.of_weights.scale}));
  if (s.dice().chance(0.5)) y = s.add_either("Add", y, s.partner(y));
  if (s.dice().chance(0.3)) add_activation(s, y);
}

void byte_pool(Sketch& s) {
  Wire* x = s.operand(byte_type(s.dice()), 4, 4);
  const Parameters before = parameters(s, type_of(x), 0.02),
                   after = s.near_miss() ? parameters(s, type_of(x), 0.02) : before;
  Shape kernel;
  s.add("QuantizeLinear",
        {s.add("MaxPool", {dequantized(s, x, before)}, window(s, shape_of(x), kernel)), after.scale, after.zero});
}

void packed_weights(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = s.operand(DType::f32, 2, 3);
  const int64_t depth = shape_of(x).back(), columns = d.size(), block = d.pick({16, 16, 32, 128}),
                blocks = ceil_div(depth, block), bits = d.pick({4, 4, 8});
  Wire* y = nullptr;
  if (d.chance(0.5)) {
    Wire* zeros = d.chance(0.5) ? s.constant(any_bytes(d, DType::u8, {columns * ceil_div(blocks * bits, 8)})) : nullptr;
    y = s.add(
        "com.microsoft::MatMulNBits",
        {x, s.constant(any_bytes(d, DType::u8, {columns, blocks, block * bits / 8})),
         s.constant(d.uniform_tensor(DType::f32, {columns * blocks}, -0.01, 0.01)), zeros},
        {{"K", depth}, {"N", columns}, {"bits", bits}, {"block_size", block}, {"accuracy_level", d.pick({0, 4})}});
  } else {
    const DType dtype = bits == 8 ? byte_type(d) : d.pick({DType::u4, DType::i4});
    const bool has_blocks = d.chance(0.7);
    const Parameters p = parameters(s, dtype, 0.01, has_blocks ? Shape{blocks, columns} : Shape{columns});
    const AttributeValues attributes{{"axis", has_blocks ? 0 : 1}, {"block_size", has_blocks ? block : 0}};
    Wire* stored = s.constant(any_bytes(d, dtype, {depth, columns}));
    y = s.add("MatMul", {x, s.add("DequantizeLinear", {stored, p.scale, p.zero}, attributes)});
  }
  if (d.chance(0.4)) y = s.add_either("Add", y, s.partner(y));
  if (d.chance(0.3)) add_activation(s, y);
}

}  // namespace

std::vector<Motif> quantized_motifs() {
  return {integer_layer, static_layer, static_layer, dynamic_layer, byte_pool, packed_weights};
}

}  // namespace twinrun::fuzzing
