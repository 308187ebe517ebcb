// Elementwise operators. A chain of them becomes one program, which reads each input once and writes one result.
#include <bit>
#include <charconv>

#include "operators.h"

namespace twinrun::opencl {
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
    {"Cos", "cos(a)"},
    {"Cosh", "cosh(a)"},
    {"Div", "a / b"},
    {"Elu", "a < 0 ? {alpha=1} * expm1(a) : a"},
    {"Erf", "erf(a)"},
    {"Exp", "exp(a)"},
    {"Floor", "floor(a)"},
    {"Gelu", "0.5f * a * erfc(-M_SQRT1_2_F * a)"},
    {"HardSigmoid", "smaller(larger({alpha=0.2} * a + {beta=0.5}, 0), 1)"},
    {"HardSwish", "a * smaller(larger(a / 6 + 0.5f, 0), 1)"},
    {"IsNaN", "isnan(a) != 0"},
    {"LeakyRelu", "a < 0 ? {alpha=0.01} * a : a"},
    {"Log", "log(a)"},
    {"Mul", "a * b"},
    {"Neg", "-a"},
    {"PRelu", "a < 0 ? a * b : a"},
    {"Pow", "b == 2 ? a * a : pow(a, b)"},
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
};
constexpr std::string_view kGeluByTanh = "a / (1 + exp(-1.5957691216f * (a + 0.044715f * a * a * a)))";

/// Unsigned arithmetic wraps, where signed overflow would be undefined.
const Formulas kOnIntegers{
    {"Abs", "a < 0 ? -(ulong)a : a"},
    {"Add", "(ulong)a + (ulong)b"},
    {"And", "a && b"},
    {"Mul", "(ulong)a * (ulong)b"},
    {"Neg", "-(ulong)a"},
    {"Not", "!a"},
    {"Or", "a || b"},
    {"Sub", "(ulong)a - (ulong)b"},
    {"Xor", "a != b"},
};

const Formulas kOnBoth{
    {"Equal", "a == b"},
    {"Greater", "a > b"},
    {"GreaterOrEqual", "a >= b"},
    {"Less", "a < b"},
    {"LessOrEqual", "a <= b"},
    {"Relu", "a < 0 ? 0 : a"},
    {"Sign", "a > 0 ? 1 : a < 0 ? -1 : a"},
    {"Where", "a ? b : c"},
};

/// With more, a chain's arguments could pass the 1,024 bytes that every device takes.
constexpr size_t kMostInputs = 5;

std::string letter(size_t input) { return {static_cast<char>('a' + input)}; }

std::string literal(double number) {
  return "as_float(" + std::to_string(std::bit_cast<uint32_t>(static_cast<float>(number))) + "u)";
}

std::string with_attributes(std::string formula, const NodeView& node) {
  for (size_t open = 0; (open = formula.find('{')) != std::string::npos;) {
    const size_t equals = formula.find('=', open), close = formula.find('}', open);
    double fallback = 0;
    std::from_chars(&formula[equals + 1], &formula[close], fallback);
    formula.replace(open, close + 1 - open,
                    literal(node.float_attr(formula.substr(open + 1, equals - open - 1), fallback)));
  }
  return formula;
}

std::string folded(const NodeView& node, const std::string& function) {
  std::string formula = "a";
  for (size_t i = 1; i < node.input_count(); ++i) formula = function + "(" + formula + ", " + letter(i) + ")";
  return formula;
}

/// For the operators whose formula depends on more than numbers; otherwise nothing.
std::string special_formula(const NodeView& node, bool is_float) {
  const std::string op = node.op(), larger = is_float ? "larger" : "max", smaller = is_float ? "smaller" : "min";
  if (op == "Max" || op == "Min") return folded(node, op == "Max" ? larger : smaller);
  if (op == "Sum" && is_float) return folded(node, "SUM");
  if (op == "Mean" && is_float) return folded(node, "SUM") + " / " + std::to_string(node.input_count());
  if (op == "Gelu" && is_float && node.string_attr("approximate", "none") == "tanh") return std::string(kGeluByTanh);
  if (op == "Cast") {
    if (node.output().dtype == TWINRUN_BOOL) return "a != 0";
    require(!is_float || node.output().dtype == TWINRUN_FLOAT32, "it casts no float to an integer");
    return "a";
  }
  if (op != "Clip") return {};
  if (node.opset() < 11) return is_float ? "smaller(larger(a, {min=-3.4028234e38}), {max=3.4028234e38})" : "";
  const std::string low = node.has_input(1) ? "(a < b ? b : a)" : "a";
  return node.has_input(2) ? low + " > c ? c : " + low : low;
}

std::string formula_of(const NodeView& node) {
  const std::string op = node.op();
  require(node.has_input(0), "no kernel");
  const bool is_float = node.input(op == "Where" ? 1 : 0).dtype == TWINRUN_FLOAT32;
  std::string formula = special_formula(node, is_float);
  for (const Formulas* table : {is_float ? &kOnFloats : &kOnIntegers, &kOnBoth}) {
    if (formula.empty() && table->contains(op)) formula = table->at(op);
  }
  require(!formula.empty(), kOnFloats.contains(op) ? "it computes only in float32" : "no kernel");
  if (is_float && kOnFloats.contains(op)) require_floats(node, node.input_count());
  return with_attributes(formula, node);
}

/// A value that a chain reads from memory.
struct Operand {
  int32_t value;
  /// BatchNormalization's parameters follow axis 1, not the last.
  bool follows_channels;
  bool operator==(const Operand&) const = default;
};

}  // namespace

std::string type_name(int32_t dtype) {
  switch (dtype) {
    case TWINRUN_FLOAT32: return "float";
    case TWINRUN_BOOL:
    case TWINRUN_UINT8: return "uchar";
    case TWINRUN_INT8: return "char";
    case TWINRUN_UINT16: return "ushort";
    case TWINRUN_INT16: return "short";
    case TWINRUN_UINT32: return "uint";
    case TWINRUN_INT32: return "int";
    case TWINRUN_UINT64: return "ulong";
    case TWINRUN_INT64: return "long";
    default: throw std::runtime_error("it computes only in float32, integers and bools");
  }
}

Offer offer_link(const NodeView& node) {
  formula_of(node);
  require(node.input_count() <= kMostInputs && node.output_count() == 1, "it has too many inputs or outputs");
  require(node.attribute("axis") == nullptr && (node.op() != "PRelu" || node.opset() >= 7),
          "it broadcasts as old opsets did");
  require(node.int_attr("training_mode", 0) == 0 && node.int_attr("spatial", 1) == 1 &&
              (node.op() != "BatchNormalization" || node.opset() >= 7 || node.int_attr("is_test", 0) == 1),
          "it normalizes only for inference, by channel");
  type_name(node.output().dtype);
  for (size_t i = 0; i < node.input_count(); ++i) {
    if (node.has_input(i)) type_name(node.input(i).dtype);
  }
  return {"elementwise.opencl", TWINRUN_IN_CHAINS};
}

plugin::Kernel compile_chain(Device& device, const plugin::GraphView& graph) {
  std::vector<Operand> operands;
  std::string parameters, body, result;
  int32_t latest = -1;
  for (size_t link = 0; link < graph.node_count(); ++link) {
    const NodeView node = graph.node(link);
    std::string inputs;
    for (size_t i = 0; i < node.input_count(); ++i) {
      if (!node.has_input(i)) continue;
      const Operand operand{node.raw().inputs[i], i > 0 && node.op() == "BatchNormalization"};
      const std::string type = type_name(node.input(i).dtype);
      const std::string number = std::to_string(std::ranges::find(operands, operand) - operands.begin());
      if (operand.value != latest && std::ranges::count(operands, operand) == 0) {
        operands.push_back(operand);
        parameters += ", global const " + type + "* x" + number + ", uint repeated" + number;
        body +=
            "  const " + type + " in" + number + " = x" + number + "[broadcast(space, repeated" + number + ", i)];\n";
      }
      inputs += "const " + type + " " + letter(i) + " = " + (operand.value == latest ? result : "in" + number) + "; ";
    }
    result = "link" + std::to_string(link);
    body += "  " + type_name(node.output().dtype) + " " + result + ";\n  { " + inputs + result + " = " +
            formula_of(node) + "; }\n";
    latest = node.raw().outputs[0];
  }
  const std::string source = kIndexing + "#pragma OPENCL FP_CONTRACT OFF\n#define SUM(a, b) (a + b)\n" +
                             "kernel void run(Space space, global " + type_name(graph.value(latest).dtype) + "* y" +
                             parameters + ") {\n  const int i = get_global_id(0);\n  if (i >= space.count) return;\n" +
                             body + "  y[i] = " + result + ";\n}\n";

  return [&device, source, operands, latest](const plugin::Call& call) {
    const TensorView y = call.value(latest);
    require(y.rank >= 0, "the shape of its result is not known");
    std::vector<Sizes> shapes;
    shapes.reserve(operands.size());
    for (const auto& [value, follows_channels] : operands)
      shapes.push_back(follows_channels ? along_channels(call.value(value).size(), y.rank) : call.value(value).sizes());
    const auto [space, repeated] = broadcast(y.sizes(), shapes);
    std::vector<Device::Argument> arguments{space, y.data};
    for (size_t i = 0; i < operands.size(); ++i)
      arguments.insert(arguments.end(), {call.value(operands[i].value).data, repeated[i]});
    device.launch(source, space.count, arguments);
  };
}

}  // namespace twinrun::opencl
