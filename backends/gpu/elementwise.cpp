// Operators whose result follows from their operands' elements at the same position.
#include <charconv>

#include "operators.h"

namespace twinrun::gpu {
namespace {

using Formulas = std::map<std::string, std::string>;

// In a formula, a, b, c and so on are the inputs, and {NAME=DEFAULT} is an attribute.
const Formulas kOnFloats{
    {"Abs", "fabs(a)"},
    {"Acos", "acos(a)"},
    {"Acosh", "acosh(a)"},
    {"Add", "a + b"},
    {"Asin", "asin(a)"},
    {"Asinh", "asinh(a)"},
    {"Atan", "atan(a)"},
    {"Atanh", "atanh(a)"},
    {"BatchNormalization", "(a - d) / sqrt(e + {epsilon=1e-5}) * b + c"},
    {"Ceil", "ceil(a)"},
    {"Celu", "larger(a, 0) + smaller({alpha=1} * expm1(a / {alpha=1}), 0)"},
    {"Cos", "cos(a)"},
    {"Cosh", "cosh(a)"},
    {"Div", "a / b"},
    {"Elu", "a < 0 ? {alpha=1} * expm1(a) : a"},
    {"Erf", "erf(a)"},
    {"Exp", "exp(a)"},
    {"Floor", "floor(a)"},
    {"Gelu", "0.5f * a * erfc(-M_SQRT1_2_F * a)"},
    {"HardSigmoid", "smaller(larger({alpha=0.2} * a + {beta=0.5}, 0), 1)"},
    {"HardSwish", "a * (smaller(larger(a + 3, 0), 6) / 6)"},
    {"IsInf", "isinf(a) && (a > 0 ? {detect_positive=1} : {detect_negative=1}) != 0"},
    {"IsNaN", "isnan(a) != 0"},
    {"LeakyRelu", "a < 0 ? {alpha=0.01} * a : a"},
    {"Log", "log(a)"},
    {"Mish", "a * tanh(larger(a, 0) + log1p(exp(-fabs(a))))"},
    {"Mul", "a * b"},
    {"Neg", "-a"},
    {"PRelu", "a < 0 ? a * b : a"},
    {"Pow", "b == 2 ? a * a : pow(a, (float)b)"},
    {"Reciprocal", "1 / a"},
    {"Round", "rint(a)"},
    {"Selu", "{gamma=1.05070102214813232} * (a < 0 ? {alpha=1.67326319217681884} * expm1(a) : a)"},
    {"Sigmoid", "exp(smaller(a, 0)) / (1 + exp(-fabs(a)))"},
    {"Sin", "sin(a)"},
    {"Sinh", "sinh(a)"},
    {"Softplus", "larger(a, 0) + log1p(exp(-fabs(a)))"},
    {"Softsign", "a / (1 + fabs(a))"},
    {"Sqrt", "sqrt(a)"},
    {"Sub", "a - b"},
    {"Swish", "a / (1 + exp(-{alpha=1} * a))"},
    {"Tan", "tan(a)"},
    {"Tanh", "tanh(a)"},
    {"ThresholdedRelu", "a > {alpha=1} ? a : 0"},
};
constexpr std::string_view kGeluByTanh = "a / (1 + exp(-1.5957691216f * (a + 0.044715f * a * a * a)))";

/// Unsigned arithmetic wraps, where signed overflow would be undefined.
const Formulas kOnIntegers{
    {"Abs", "a < 0 ? -(ulong)a : a"},
    {"Add", "(ulong)a + (ulong)b"},
    {"And", "a && b"},
    {"BitwiseAnd", "a & b"},
    {"BitwiseNot", "~a"},
    {"BitwiseOr", "a | b"},
    {"BitwiseXor", "a ^ b"},
    {"Mul", "(ulong)a * (ulong)b"},
    {"Neg", "-(ulong)a"},
    {"Not", "!a"},
    {"Or", "a || b"},
    {"Sub", "(ulong)a - (ulong)b"},
    {"Xor", "a != b"},
};

const Formulas kOnBoth{
    {"Equal", "a == b"},       {"Greater", "a > b"},      {"GreaterOrEqual", "a >= b"},           {"Less", "a < b"},
    {"LessOrEqual", "a <= b"}, {"Relu", "a < 0 ? 0 : a"}, {"Sign", "a > 0 ? 1 : a < 0 ? -1 : a"},
};

constexpr size_t kMostInputs = 16;

Code letter(size_t input) { return {static_cast<char>('a' + input)}; }

/// `prefix` stands before the names of the attributes.
Code with_attributes(Writer& w, Code formula, const NodeView& node, const std::string& prefix = {}) {
  for (size_t open = 0; (open = formula.find('{')) != Code::npos;) {
    const size_t equals = formula.find('=', open), close = formula.find('}', open);
    double fallback = 0;
    std::from_chars(&formula[equals + 1], &formula[close], fallback);
    const std::string name = prefix + formula.substr(open + 1, equals - open - 1);
    formula.replace(open, close + 1 - open, w.real(node.float_attr(name, fallback)));
  }
  return formula;
}

Code folded(const NodeView& node, std::string_view pattern) {
  Code formula = "a";
  for (size_t i = 1; i < node.input_count(); ++i) formula = code(pattern, formula, letter(i));
  return formula;
}

Code cast_formula(int32_t from, int32_t to) {
  require(is_real(to) || is_whole(to), "it casts only to float32, 16-bit floats, integers and bools");
  if (to == TWINRUN_BOOL) return "a != 0";
  if (is_real(to) || !is_real(from)) return "a";
  return to == TWINRUN_UINT64 ? "convert_ulong_sat(a)" : "convert_long_sat(a)";
}

/// The one quotient that overflows would trap on a processor. A divisor of 0 has failed the run by then.
Code division_formula(const NodeView& node) {
  const bool is_signed = !type_name(node.input(0).dtype).starts_with('u');
  if (node.op() == "Div") return is_signed ? "(b == 0 ? 0 : b == -1 ? -(ulong)a : a / b)" : "(b == 0 ? 0 : a / b)";
  const Code rest = is_signed ? "(b == 0 || b == -1 ? 0 : a % b)" : "(b == 0 ? 0 : a % b)";
  return !is_signed || node.int_attr("fmod", 0) != 0 ? rest
                                                     : code("$ + ($ != 0 && (a < 0) != (b < 0) ? b : 0)", rest, rest);
}

bool divides_integers(const NodeView& node) {
  return (node.op() == "Div" || node.op() == "Mod") && is_whole(node.input(0).dtype);
}

/// For the operators whose formula depends on more than numbers; otherwise nothing.
Code special_formula(const NodeView& node, bool is_float) {
  const std::string op = node.op();
  if (op == "Max") return folded(node, is_float ? "larger($, $)" : "max($, $)");
  if (op == "Min") return folded(node, is_float ? "smaller($, $)" : "min($, $)");
  if (op == "Sum" && is_float) return folded(node, "($ + $)");
  if (op == "Mean" && is_float) return code("$ / $", folded(node, "($ + $)"), node.input_count());
  if (op == "Gelu" && is_float && node.string_attr("approximate", "none") == "tanh") return Code(kGeluByTanh);
  if (op == "Cast") return cast_formula(node.input(0).dtype, node.output().dtype);
  if (divides_integers(node)) return division_formula(node);
  if (op != "Clip") return {};
  if (node.opset() < 11) return is_float ? "smaller(larger(a, {min=-3.4028234e38}), {max=3.4028234e38})" : "";
  const Code low = node.has_input(1) ? "(a < b ? b : a)" : "a";
  return node.has_input(2) ? low + " > c ? c : " + low : low;
}

Code formula_of(const NodeView& node) {
  const std::string op = node.op();
  if (op == "Where") return "a ? b : c";
  for (size_t i = 0; i < node.input_count(); ++i) {
    require(!node.has_input(i) || is_real(node.input(i).dtype) || is_whole(node.input(i).dtype),
            "it computes only in float32, 16-bit floats, integers and bools");
  }
  const bool is_float = is_real(node.input(0).dtype);
  Code formula = special_formula(node, is_float);
  for (const Formulas* table : {is_float ? &kOnFloats : &kOnIntegers, &kOnBoth}) {
    if (formula.empty() && table->contains(op)) formula = table->at(op);
  }
  require(!formula.empty(), "it has no kernel for this type");
  return formula;
}

bool widens(const NodeView& node) {
  return node.op() == "Cast" && is_real(node.input(0).dtype) && node.output().dtype == TWINRUN_FLOAT32;
}

Offer offer_elementwise(const NodeView& node) {
  formula_of(node);
  require(node.input_count() <= kMostInputs && node.output_count() == 1, "it has too many inputs or outputs");
  require(node.attribute("axis") == nullptr && (node.op() != "PRelu" || node.opset() >= 7),
          "it broadcasts as old opsets did");
  require(node.op() != "BatchNormalization" ||
              (node.int_attr("training_mode", 0) == 0 && node.int_attr("spatial", 1) == 1 &&
               (node.opset() >= 7 || node.int_attr("is_test", 0) == 1)),
          "it normalizes only for inference, by channel");
  return {"elementwise", widens(node) ? TWINRUN_AS_VIEW : TWINRUN_AS_ELEMENTWISE};
}

/// BatchNormalization's parameters follow axis 1, not the last.
Code operand_of(Writer& w, const NodeView& node, size_t input, const Code& index) {
  if (input == 0 || node.op() != "BatchNormalization") return w.operand(node, input, index);
  const TensorView y = node.output();
  const Strides channels = Strides::dense(along_channels(node.input(input).size(), y.rank)).broadcast_to(y.sizes());
  return w.element(node.raw().inputs[input], w.place(index, channels));
}

Code elementwise(Writer& w, const NodeView& node, const Code& index) {
  Code operands;
  for (size_t i = 0; i < node.input_count(); ++i) {
    if (node.has_input(i))
      operands += code("const $ $ = $; ", type_name(node.input(i).dtype), letter(i), operand_of(w, node, i, index));
  }
  const int32_t dtype = node.output().dtype;
  const Code result = w.let(type_name(dtype), "0");
  w.block("", [&] {
    w.line("$$ = $;", operands, result, with_attributes(w, formula_of(node), node));
    if (divides_integers(node)) w.block("if (b == 0)", [&] { w.fail(kDivisionByZero); });
  });
  return node.op() == "Where" ? result : rounded(dtype, result);
}

Code constant_of_shape(Writer& w, const NodeView& node, const Code& /*index*/) {
  const TwinrunAttribute* value = node.attribute("value");
  return w.constant(node.output().dtype, value != nullptr && value->tensor != nullptr ? value->tensor->data : nullptr);
}

}  // namespace

Code fused_epilogue(Writer& w, const NodeView& node, const Code& index, const Code& sum) {
  constexpr size_t kAddend = 3;
  const Code result =
      w.let("float", node.has_input(kAddend) ? code("$ + $", sum, w.operand(node, kAddend, index)) : sum);
  const std::string activation(node.string_attr("activation", ""));
  if (activation.empty()) return result;
  const Code formula = activation == "Clip" ? "smaller(larger(a, {min=0}), {max=0})"
                       : node.string_attr("activation_approximate", "") == "tanh" ? Code(kGeluByTanh)
                       : kOnBoth.contains(activation)                             ? kOnBoth.at(activation)
                                                                                  : kOnFloats.at(activation);
  w.line("{ const float a = $; $ = $; }", result, result, with_attributes(w, formula, node, "activation_"));
  return result;
}

void add_elementwise_operators(Operators& operators) {
  const Operator by_formula{.offer = offer_elementwise,
                            .view = [](const NodeView&, const Strides& x) { return std::optional(x); },
                            .element = elementwise};
  for (const Formulas* table : {&kOnFloats, &kOnIntegers, &kOnBoth}) {
    for (const auto& [op, formula] : *table) operators[op] = by_formula;
  }
  for (const char* op : {"Cast", "Clip", "Max", "Mean", "Min", "Mod", "Sum", "Where"}) operators[op] = by_formula;
  operators["ConstantOfShape"] = {
      .offer = [](const NodeView&) { return Offer{"elementwise", TWINRUN_AS_ELEMENTWISE, 0b1}; },
      .element = constant_of_shape};
}

}  // namespace twinrun::gpu
