#include <cmath>
#include <numeric>

#include "runtime/core/elements.h"
#include "tools/fuzz/motifs.h"

namespace twinrun::fuzzing {
namespace {

Wire* maybe_scaled(Sketch& s, Wire* x) {
  if (s.dice().chance(0.85)) return x;
  Wire* factor = s.scalar(x, s.dice().pick({0.125, 3.0, -2.0, 0.0, 1e-8}));
  return s.dice().chance(0.5) ? s.add_either("Mul", x, factor) : s.add("Div", {x, factor});
}

/// A value of this shape that may come from a Transpose.
Wire* factor(Sketch& s, DType dtype, const Shape& shape) {
  if (s.dice().chance(0.7)) return maybe_scaled(s, s.operand(dtype, shape));
  const Shape perm = s.dice().permutation(std::ssize(shape));
  Shape before(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) before[perm[axis]] = shape[axis];
  return maybe_scaled(s, s.add("Transpose", {s.operand(dtype, before)}, {{"perm", perm}}));
}

void product_tail(Sketch& s, Wire* y) {
  Dice& d = s.dice();
  y = maybe_scaled(s, y);
  if (d.chance(0.15)) y = s.add("Transpose", {y}, {{"perm", d.permutation(y->type.rank())}});
  if (y->type.rank() > 0 && d.chance(0.4)) y = s.add_either("Add", y, s.weights(type_of(y), {shape_of(y).back()}));
  while (d.chance(0.3)) y = s.add_either("Add", y, s.partner(y));
  if (d.chance(0.4)) add_activation(s, y);
}

/// One to three layers on the same rows.
void dense(Sketch& s) {
  Wire* x = s.operand(s.dice().float_type(), 1, 4);
  for (int left = s.dice().pick({1, 1, 1, 2, 3}); left > 0; --left)
    product_tail(s, s.add("MatMul", {x, s.weights(type_of(x), {shape_of(x).back(), s.dice().size()})}));
}

void matmul(Sketch& s) {
  Dice& d = s.dice();
  const DType dtype = d.chance(0.95) ? d.float_type() : DType::i32;
  Shape a = d.shape(d.between(1, 4)), b = a;
  if (b.size() > 1) b.erase(b.end() - 2);
  if (d.chance(0.9)) b.push_back(d.size());
  for (Shape* shape : {&a, &b}) {
    if (shape->size() > 2 && d.chance(0.2)) (*shape)[d.between(0, std::ssize(*shape) - 3)] = 1;
    if (shape->size() > 2 && d.chance(0.2)) shape->erase(shape->begin());
  }
  product_tail(s, s.add("MatMul", {factor(s, dtype, a), factor(s, dtype, b)}));
}

void gemm(Sketch& s) {
  Dice& d = s.dice();
  Wire* a = s.operand(d.float_type(), 2, 2);
  const int64_t trans_a = d.flag(0.3), trans_b = d.flag(), rows = shape_of(a)[trans_a],
                depth = shape_of(a)[1 - trans_a], columns = d.size();
  Wire* b = s.weights(type_of(a), trans_b != 0 ? Shape{columns, depth} : Shape{depth, columns}, 0.3);
  Wire* c = d.chance(0.7)
                ? s.weights(type_of(a), d.pick<Shape>({{columns}, {columns}, {rows, columns}, {rows, 1}, {}}), 0.3)
                : nullptr;
  product_tail(s, s.add("Gemm", {a, b, c},
                        {{"transA", trans_a},
                         {"transB", trans_b},
                         {"alpha", d.pick({1.0, 1.0, 0.5, 0.0})},
                         {"beta", d.pick({1.0, 1.0, 2.0, 0.0})}}));
}

void einsum(Sketch& s) {
  Dice& d = s.dice();
  const DType dtype = d.float_type();
  const Shape sizes = d.shape(4);
  std::string equation;
  std::vector<Wire*> inputs;
  const auto term = [&](Shape& shape) {
    const Shape order = d.permutation(4);
    std::string letters;
    for (int64_t label : std::span(order).first(d.between(1, 4))) {
      letters += static_cast<char>('a' + label);
      shape.push_back(sizes[label]);
    }
    return letters;
  };
  for (int left = d.pick({1, 2, 2, 2, 3}); left > 0; --left) {
    Shape shape;
    equation += term(shape) + (left > 1 ? "," : "");
    inputs.push_back(s.operand(dtype, shape));
  }
  Shape unused;
  std::string result = term(unused);
  std::erase_if(result, [&](char letter) { return equation.find(letter) == std::string::npos; });
  s.add("Einsum", inputs, {{"equation", d.chance(0.8) ? equation + "->" + result : equation}});
}

/// Zeros, with some positions barred in one of the ways in which exporters bar them.
Wire* additive_mask(Sketch& s, DType dtype, Shape scores) {
  Dice& d = s.dice();
  for (size_t axis = 0; axis < 3; ++axis) scores[axis] = d.chance(0.5) ? 1 : scores[axis];
  Tensor mask(dtype, scores);
  const double barred = d.pick({-1e4, -3.4e38, -HUGE_VAL, -1.0});
  for (int64_t i = 0; i < mask.size(); ++i) set_double(mask, i, d.chance(0.3) ? barred : 0);
  return s.leaf(mask, 0.8);
}

/// As one operator, or spelt out.
void attention(Sketch& s) {
  Dice& d = s.dice();
  const DType dtype = d.float_type();
  const int64_t batch = d.between(1, 2), heads = d.between(1, 4), queries = d.size(),
                keys = d.chance(0.5) ? queries : d.size();
  const int64_t width = d.pick({1, 5, 8, 16, 32, 40, 64}), value_width = d.chance(0.8) ? width : d.between(1, 20);
  const int64_t key_heads = d.chance(0.8) ? heads : heads == 4 ? 2 : 1;
  const auto split = [&](int64_t count, int64_t length, int64_t size, const Shape& perm) {
    Wire* rows = s.operand(dtype, {batch, length, count * size});
    return s.add("Transpose", {s.add("Reshape", {rows, s.ints({batch, length, count, size})})}, {{"perm", perm}});
  };
  Wire *q = split(heads, queries, width, {0, 2, 1, 3}), *v = split(key_heads, keys, value_width, {0, 2, 1, 3});
  Wire* mask = d.chance(0.6) ? additive_mask(s, dtype, {batch, heads, queries, keys}) : nullptr;
  Wire* y = nullptr;
  if (d.chance(0.3)) {
    if (d.chance(0.2)) mask = s.operand(DType::boolean, {queries, keys});
    Wire* k = split(key_heads, keys, width, {0, 2, 1, 3});
    y = s.add("Attention", {q, k, v, mask}, {{"is_causal", d.flag(0.4)}});
  } else {
    Wire* scores = s.add("MatMul", {maybe_scaled(s, q), maybe_scaled(s, split(key_heads, keys, width, {0, 2, 3, 1}))});
    if (d.chance(0.6)) scores = s.add("Div", {scores, s.scalar(scores, std::sqrt(width))});
    if (mask != nullptr) scores = s.add_either("Add", scores, mask);
    Wire* weights = s.add("Softmax", {scores}, {{"axis", s.near_miss() ? 2 : d.pick({-1, 3})}});
    if (d.chance(0.3))
      weights = s.add("Where", {s.add("IsNaN", {weights}), s.scalar(weights, s.near_miss() ? 1 : 0), weights});
    y = s.add("MatMul", {weights, v});
  }
  if (d.chance(0.7)) s.add("Reshape", {s.add("Transpose", {y}, {{"perm", {0, 2, 1, 3}}}), s.ints({0, 0, -1})});
}

/// Layers on padded sequences, of whose result only some positions may count.
void encoder(Sketch& s) {
  Dice& d = s.dice();
  const int64_t batch = d.between(1, 3), length = d.pick({2, 7, 12, 21}), heads = d.between(1, 2),
                width = heads * d.pick({4, 16});
  Tensor kept(DType::f32, {batch, length}), mask(DType::f32, {batch, 1, 1, length});
  const double barred = d.pick({-3.4e38, -3.4e38, -HUGE_VAL, -1e4, -1.0});
  for (int64_t i = 0; i < kept.size(); ++i) {
    const bool is_kept = d.chance(0.5);
    set_double(kept, i, is_kept != d.chance(0.03) ? 1 : 0);
    set_double(mask, i, is_kept ? 0 : barred);
  }
  Wire *weights = s.input(kept), *added = s.input(mask);
  const auto layer = [&](Wire* x) { return s.add("MatMul", {x, s.weights(DType::f32, {width, width}, 0.02)}); };
  const auto split = [&](Wire* x, const Shape& perm) {
    return s.add("Transpose", {s.add("Reshape", {layer(x), s.ints({batch, length, heads, -1})})}, {{"perm", perm}});
  };
  Wire* x = s.add("Gather",
                  {s.weights(DType::f32, {5, width}), s.input(d.uniform_tensor(DType::i64, {batch, length}, 0, 4))});
  for (int64_t left = d.between(1, 2); left > 0; --left) {
    Wire* scores = s.add("Add", {s.add("MatMul", {split(x, {0, 2, 1, 3}), split(x, {0, 2, 3, 1})}), added});
    Wire* mixed = s.add("MatMul", {s.add("Softmax", {scores}), split(x, {0, 2, 1, 3})});
    mixed = s.add("Reshape", {s.add("Transpose", {mixed}, {{"perm", {0, 2, 1, 3}}}), s.ints({0, 0, -1})});
    const int64_t axis = s.near_miss() ? 1 : -1;
    x = s.add("LayerNormalization", {s.add_either("Add", layer(mixed), x), s.weights(DType::f32, {width})},
              {{"axis", axis}});
    if (d.chance(0.3)) x = add_activation(s, layer(x));
  }
  const int64_t position = d.between(-length, length - 1), axis = s.near_miss() ? d.between(0, 2) : 1;
  switch (d.between(0, 3)) {
    case 0: s.add("Gather", {x, s.ints({position})}, {{"axis", axis}}); break;
    case 1: s.add("Slice", {x, s.ints({position}), s.ints({position + 2}), s.ints({axis})}); break;
    case 2:
      s.add("ReduceSum", {s.add_either("Mul", x, s.add("Unsqueeze", {weights, s.ints({-1})})), s.ints({axis})});
      break;
    default: break;
  }
}

void recurrent(Sketch& s) {
  Dice& d = s.dice();
  const auto [op, gates] = d.pick<std::pair<const char*, int64_t>>({{"RNN", 1}, {"GRU", 3}, {"LSTM", 4}});
  const DType dtype = d.float_type();
  const int64_t steps = d.between(1, 5), batch = d.between(1, 7), width = d.between(1, 20),
                hidden = d.pick({1, 3, 16, 17, 33});
  const std::string direction = d.pick({"forward", "reverse", "bidirectional"});
  const int64_t ways = direction == "bidirectional" ? 2 : 1;
  const auto small = [&](const Shape& shape) { return s.leaf(d.uniform_tensor(dtype, shape, -0.5, 0.5), 0.05); };
  const auto maybe = [&](const Shape& shape) { return d.chance(0.5) ? small(shape) : nullptr; };
  std::vector<Wire*> inputs{
      s.operand(dtype, {steps, batch, width}),
      small({ways, gates * hidden, width}),
      small({ways, gates * hidden, hidden}),
      maybe({ways, 2 * gates * hidden}),
      d.chance(0.3) ? s.leaf(d.uniform_tensor(DType::i32, {batch}, 0, static_cast<double>(steps))) : nullptr,
      maybe({ways, batch, hidden})};
  if (gates == 4)
    inputs.insert(inputs.end(), {maybe({ways, batch, hidden}), d.chance(0.2) ? small({ways, 3 * hidden}) : nullptr});
  AttributeValues attributes{{"hidden_size", hidden}, {"direction", direction}};
  if (gates == 3) attributes.emplace("linear_before_reset", d.flag());
  if (d.chance(0.1)) attributes.emplace("clip", 0.5);
  s.add_multiple(op, inputs, d.between(1, gates == 4 ? 3 : 2), attributes);
}

/// A few steps of an LSTM that an exporter has unrolled.
void unrolled_cells(Sketch& s) {
  Dice& d = s.dice();
  const int64_t batch = d.between(1, 9), width = d.between(1, 40), hidden = d.pick({1, 5, 16, 20});
  Wire *w = s.weights(DType::f32, {4 * hidden, width}, 0.5), *r = s.weights(DType::f32, {hidden, 4 * hidden}, 0.5);
  Wire *state = s.operand(DType::f32, {batch, hidden}), *cell = s.operand(DType::f32, {batch, hidden});
  for (int64_t left = d.between(2, 4); left > 0; --left) {
    Wire* sums = s.add("Add", {s.add("MatMul", {s.weights(DType::f32, {batch, width}, 1), s.add("Transpose", {w})}),
                               s.add("MatMul", {state, r})});
    const auto gate = [&](const char* op, int64_t number) {
      return s.add(op,
                   {s.add("Slice", {sums, s.ints({number * hidden}), s.ints({(number + 1) * hidden}), s.ints({1})})});
    };
    cell =
        s.add("Add", {s.add("Mul", {gate("Sigmoid", 1), cell}), s.add("Mul", {gate("Sigmoid", 0), gate("Tanh", 2)})});
    state = s.add("Mul", {gate("Sigmoid", 3), s.add("Tanh", {cell})});
  }
}

/// An embedding as JAX spells it, with some indices beyond the table.
void one_hot_embedding(Sketch& s) {
  Dice& d = s.dice();
  const DType dtype = d.pick({DType::i32, DType::i64});
  const int64_t count = d.between(1, 20);
  Shape shape = d.shape(d.between(0, 2), 200), numbers(count);
  shape.push_back(s.near_miss() ? count : 1);
  std::iota(numbers.begin(), numbers.end(), s.near_miss() ? 1 : 0);
  Wire* hits = s.add_either("Equal", s.input(d.uniform_tensor(dtype, shape, -3, static_cast<double>(count + 3))),
                            s.constant(tensor_from_ints(dtype, {count}, numbers)));
  Wire* hot = s.add("Cast", {hits}, {{"to", static_cast<int64_t>(DType::f32)}});
  product_tail(s, s.add("MatMul", {hot, s.weights(DType::f32, {count, d.size()})}));
}

}  // namespace

std::vector<Motif> matmul_motifs() {
  return {dense,     dense,     matmul,  matmul,    gemm,           einsum,
          attention, attention, encoder, recurrent, unrolled_cells, one_hot_embedding};
}

}  // namespace twinrun::fuzzing
