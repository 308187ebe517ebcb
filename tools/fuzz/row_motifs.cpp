#include "tools/fuzz/motifs.h"

namespace twinrun::fuzzing {
namespace {

Wire* rows(Sketch& s) { return s.operand(s.dice().float_type(), 1, 4); }

Shape from_axis(const Wire* x, int64_t first) {
  const Shape shape = shape_of(x);
  return {shape.begin() + first, shape.end()};
}

void softmax(Sketch& s) {
  Wire* x = rows(s);
  const int64_t axis = s.dice().chance(0.5) ? -1 : s.dice().axis(x->type.rank());
  s.add(s.dice().pick({"Softmax", "Softmax", "LogSoftmax"}), {x}, {{"axis", axis}});
}

/// The normalization's own scale and bias, as separate nodes.
void affine(Sketch& s, Wire* y, const Shape& row) {
  for (const char* op : {"Mul", "Add"}) {
    if (s.dice().chance(0.7)) y = s.add_either(op, y, s.near_miss() ? s.partner(y) : s.weights(type_of(y), row));
  }
}

void layer_norm(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = rows(s);
  if (d.chance(0.4)) x = s.add_either("Add", x, s.partner(x));
  const int64_t axis = d.chance(0.7) ? x->type.rank() - 1 : d.between(0, x->type.rank() - 1);
  const Shape row = from_axis(x, axis);
  Wire* scale = s.weights(type_of(x), row);
  if (d.chance(0.3)) return affine(s, s.add("RMSNormalization", {x, scale}, {{"axis", axis}}), row);
  Wire* bias = d.chance(0.6) ? s.weights(type_of(x), row) : nullptr;
  affine(s, s.add_multiple("LayerNormalization", {x, scale, bias}, d.pick({1, 1, 1, 3}), {{"axis", axis}})[0], row);
}

void spelt_norm(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = rows(s);
  const int64_t rank = x->type.rank(), first = d.chance(0.7) ? rank - 1 : d.between(0, rank - 1);
  const auto mean_of = [&](Wire* values) {
    Shape axes;
    for (int64_t axis = first; axis < rank; ++axis) axes.push_back(axis - rank * d.flag());
    if (s.near_miss()) axes = {d.axis(rank)};
    Wire* given = s.ints(axes);
    return s.add("ReduceMean", {values, given}, {{"keepdims", s.near_miss() ? 0 : 1}});
  };
  Wire* centred = d.chance(0.6) ? s.add("Sub", {x, mean_of(x)}) : x;
  Wire* variance = mean_of(d.chance(0.5) ? s.add("Pow", {centred, s.scalar(x, 2)}) : s.add("Mul", {centred, centred}));
  Wire* deviation = s.add("Sqrt", {s.add_either("Add", variance, s.scalar(x, d.pick({1e-5, 1e-12, 0.5})))});
  Wire* y = d.chance(0.5) ? s.add("Div", {centred, deviation})
                          : s.add_either("Mul", centred,
                                         d.chance(0.5) ? s.add("Reciprocal", {deviation})
                                                       : s.add("Div", {s.scalar(x, 1), deviation}));
  affine(s, y, from_axis(x, first));
}

void reduction(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = s.operand(d.number_type(), 0, 5);
  Shape axes = d.permutation(x->type.rank());
  axes.resize(d.between(0, x->type.rank()));
  const char* op = d.pick({"ReduceSum", "ReduceSum", "ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1",
                           "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "ReduceProd"});
  Wire* given = d.chance(0.9) ? s.ints(axes) : nullptr;
  s.add(op, {x, given}, {{"keepdims", d.flag()}, {"noop_with_empty_axes", d.flag(0.2)}});
}

void ranking(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = s.operand(d.number_type(), 1, 4);
  const int64_t axis = d.between(0, x->type.rank() - 1);
  if (d.chance(0.5)) {
    const char* op = d.pick({"ArgMax", "ArgMin"});
    s.add(op, {x}, {{"axis", axis}, {"keepdims", d.flag()}, {"select_last_index", d.flag(0.3)}});
  } else {
    Wire* count = s.ints({d.between(0, shape_of(x)[axis])});
    s.add_multiple("TopK", {x, count}, 2, {{"axis", axis}, {"largest", d.flag()}});
  }
}

void spectrum(Sketch& s) {
  Dice& d = s.dice();
  const int64_t length = d.pick({1, 2, 5, 12, 16, 35, 67, 400}), parts = d.between(1, 2);
  const bool is_inverse = d.chance(0.3), is_onesided = parts == 1 && d.chance(0.5);
  const auto number = [&](int64_t value) { return s.constant(Tensor::of<int64_t>({}, {value})); };
  Wire* x = s.operand(DType::f32, {d.between(1, 20), std::max<int64_t>(1, length + d.between(-3, 40)), parts});
  if (d.chance(0.5)) {
    s.add("DFT", {x, number(length)},
          {{"inverse", int64_t{is_inverse}}, {"onesided", int64_t{is_onesided && !is_inverse}}});
    return;
  }
  Wire* window = d.chance(0.7) ? s.weights(DType::f32, {length}) : nullptr;
  s.add("STFT", {x, number(d.between(1, 9)), window, number(length)}, {{"onesided", int64_t{is_onesided}}});
}

}  // namespace

std::vector<Motif> row_motifs() {
  return {softmax, layer_norm, spelt_norm, spelt_norm, reduction, reduction, ranking, spectrum};
}

}  // namespace twinrun::fuzzing
