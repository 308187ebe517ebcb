#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/core/elements.h"
#include "tools/fuzz/motifs.h"

namespace twinrun::fuzzing {
namespace {

Wire* spelt_gelu(Sketch& s, Wire* x) {
  Dice& d = s.dice();
  Wire* curve = nullptr;
  if (d.chance(0.5)) {
    curve = s.add("Erf", {d.chance(0.5) ? s.add("Div", {x, s.scalar(x, std::numbers::sqrt2)})
                                        : s.add_either("Mul", x, s.scalar(x, 1 / std::numbers::sqrt2))});
  } else {
    Wire* cube = d.chance(0.5) ? s.add("Pow", {x, s.scalar(x, 3)}) : s.add_either("Mul", s.add("Mul", {x, x}), x);
    Wire* sum = s.add_either("Add", x, s.add_either("Mul", cube, s.scalar(x, 0.044715)));
    curve = s.add("Tanh", {s.add_either("Mul", sum, s.scalar(x, std::sqrt(2 / std::numbers::pi)))});
  }
  std::vector<Wire*> factors{s.near_miss() ? s.partner(x) : x, s.add_either("Add", curve, s.scalar(x, 1)),
                             s.scalar(x, 0.5)};
  std::ranges::rotate(factors, factors.begin() + d.between(0, 2));
  return s.add_either("Mul", s.add_either("Mul", factors[0], factors[1]), factors[2]);
}

Wire* clip(Sketch& s, Wire* x) {
  const auto bound = [&](double value) {
    return s.dice().chance(0.8) ? s.leaf(tensor_from(type_of(x), {}, {value}), 0.1) : nullptr;
  };
  return s.add("Clip", {x, bound(s.dice().pick({0.0, -1.0, 2.0})), bound(s.dice().pick({6.0, 1.0, 0.5}))});
}

Wire* any_float(Sketch& s) { return s.operand(s.dice().float_type(), 0, 4); }

void activation(Sketch& s) { add_activation(s, any_float(s)); }

void unary(Sketch& s) {
  Wire* x = any_float(s);
  s.add(s.dice().pick({"Abs",        "Ceil",  "Cos", "Cosh",     "Elu",  "Erf",  "Exp",   "Floor", "Log",  "Neg",
                       "Reciprocal", "Round", "Sin", "Softplus", "Sqrt", "Sign", "IsNaN", "Mish",  "Selu", "Softsign"}),
        {x});
}

void binary(Sketch& s) {
  Wire* x = s.operand(s.dice().number_type(), 0, 5);
  const char* op = s.dice().pick({"Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "PRelu", "Sum", "Mean"});
  s.add_either(op, x, s.partner(x));
}

/// Several steps on values of one shape, some of them read twice.
void chain(Sketch& s) {
  Dice& d = s.dice();
  std::vector<Wire*> values{any_float(s)};
  for (int64_t left = d.between(2, 7); left > 0; --left) {
    Wire* last = values.back();
    if (d.chance(0.4)) {
      values.push_back(s.add(d.pick({"Sigmoid", "Tanh", "Relu", "Neg", "Abs"}), {last}));
      continue;
    }
    Wire* other = d.chance(0.4) ? d.pick(values) : s.partner(last);
    if (d.chance(0.15)) other = s.add("Expand", {d.chance(0.5) ? other : s.scalar(last, 2), s.ints(shape_of(last))});
    values.push_back(s.add_either(d.pick({"Add", "Mul", "Sub", "Div", "Max"}), last, other));
  }
}

void power(Sketch& s) {
  Wire* x = any_float(s);
  s.add("Pow", {x, s.scalar(x, s.dice().pick({2.0, 3.0, 0.5, -1.0}))});
}

void selection(Sketch& s) {
  Dice& d = s.dice();
  Wire *x = s.operand(d.number_type(), 0, 4), *other = s.partner(x);
  Wire* mask = s.add_either(d.pick({"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"}), x, other);
  if (d.chance(0.3)) mask = s.add("Not", {mask});
  if (d.chance(0.3)) mask = s.add(d.pick({"And", "Or", "Xor"}), {mask, s.operand(DType::boolean, shape_of(x))});
  s.add("Where", {mask, x, s.partner(x)});
}

void cast(Sketch& s) {
  Wire* x = s.operand(s.dice().any_type(), 0, 3);
  const DType to = s.dice().chance(0.2) ? DType::boolean : s.dice().any_type();
  if (s.dice().chance(0.8)) {
    s.add("Cast", {x}, {{"to", to}});
  } else {
    s.add("CastLike", {x, s.weights(to, {1})});
  }
}

}  // namespace

Wire* add_activation(Sketch& s, Wire* x) {
  Dice& d = s.dice();
  switch (d.between(0, 10)) {
    case 0: return spelt_gelu(s, x);
    case 1: return s.add_either("Mul", x, s.add("Sigmoid", {s.near_miss() ? s.partner(x) : x}));
    case 2: return clip(s, x);
    case 3: return s.add("Gelu", {x}, {{"approximate", d.pick({"none", "tanh"})}});
    case 4: {
      const double alpha = d.pick({0.125, 1.5, -0.5});
      return s.add(d.pick({"LeakyRelu", "HardSigmoid", "Swish"}), {x}, {{"alpha", alpha}});
    }
    case 5:
    case 6: return s.add(d.pick({"Sigmoid", "Tanh", "HardSwish"}), {x});
    case 7: {
      Wire* gate = s.add("Clip", {s.add_either("Add", x, s.scalar(x, 3)), s.scalar(x, 0), s.scalar(x, 6)});
      return s.add("Div", {s.add_either("Mul", x, gate), s.scalar(x, 6)});
    }
    default: return s.add("Relu", {x});
  }
}

std::vector<Motif> elementwise_motifs() {
  return {activation, activation, unary, binary, binary, chain, chain, power, selection, cast};
}

}  // namespace twinrun::fuzzing
