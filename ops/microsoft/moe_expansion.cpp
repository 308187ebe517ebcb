// MoE and QMoE in standard operators, in float32.
#include <numeric>

#include "ops/common/wiring.h"
#include "ops/microsoft/moe.h"
#include "runtime/core/shape.h"

namespace twinrun::moe {
namespace {

Mixture known_mixture(const Expansion& e) {
  std::vector<const Type*> types;
  types.reserve(e.node().inputs.size());
  for (const Wire* input : e.node().inputs) types.push_back(input != nullptr ? &input->type : nullptr);
  try {
    return mixture_of(ShapeContext(e.node(), types));
  } catch (const NotYetKnown&) {
    e.fail("the sizes of its tokens and experts are known only in a run");
  }
}

/// A route is a pair of a token and one of its experts. The rows of what goes through the layers are routes, sorted by
/// their experts.
class MixtureWriter {
 public:
  explicit MixtureWriter(Expansion& e) : e_(&e), m_(known_mixture(e)) {}

  Wire* write() {
    Expansion& e = *e_;
    Wire* logits = floats(kLogits);
    // Of two equal logits TopK takes the first, and ONNX Runtime the last.
    Wire* reversed = slice(e, logits, 1, -1, std::numeric_limits<int64_t>::min(), -1);
    const std::vector<Wire*> best = e.add_multiple("TopK", {reversed, e.ints({m_.chosen})}, 2);
    Wire* choices = e.add("Sub", {e.ints({m_.experts - 1}), best[1]});

    const std::vector<Wire*> by_expert = sorted(reshaped(choices, {-1}));
    experts_ = by_expert[0];
    Wire* is_own = e.add("Equal", {unsqueeze(e, positions_below(e, e.ints({m_.experts})), {1}), experts_});
    counts_ = e.add("ReduceSum", {cast(e, is_own, DType::i64), e.ints({1})}, {{"keepdims", int64_t{0}}});
    Wire* tokens = reshaped(floats(kTokens), {-1, m_.up.columns});
    Wire* routed = e.add("Gather", {tokens, e.add("Div", {by_expert[1], e.ints({m_.chosen})})});
    Wire* results = projected(m_.down, activated(routed));

    Wire* by_token = e.add("Gather", {results, reshaped(sorted(by_expert[1])[1], {-1, m_.chosen})});
    Wire* weighted = e.add("Mul", {by_token, unsqueeze(e, route_weights(logits, best[0], choices), {2})});
    Wire* y = e.add("ReduceSum", {weighted, e.ints({1})}, {{"keepdims", int64_t{0}}});
    return reshape(e, cast(e, y, known_dtype(e, e.input(kTokens))), {e.add("Shape", {e.input(kTokens)})});
  }

 private:
  Wire* floats(int input) const { return cast(*e_, e_->input(input), DType::f32); }
  Wire* reshaped(Wire* x, const Shape& shape) const { return reshape(*e_, x, {e_->ints(shape)}); }

  /// A vector in rising order, and where each of its elements came from.
  std::vector<Wire*> sorted(Wire* x) const {
    return e_->add_multiple("TopK", {x, size_of(*e_, x, 0)}, 2, {{"largest", int64_t{0}}});
  }

  Wire* route_weights(Wire* logits, Wire* best_logits, Wire* choices) const {
    Expansion& e = *e_;
    const auto chosen = [&](Wire* x) { return e.add("GatherElements", {x, choices}, {{"axis", int64_t{1}}}); };
    if (!e.has_input(kRouterWeights))
      return m_.normalizes ? e.add("Softmax", {best_logits}) : chosen(e.add("Softmax", {logits}));
    Wire* weights = chosen(floats(kRouterWeights));
    if (!m_.normalizes) return weights;
    Wire *total = e.add("ReduceSum", {weights, e.ints({1})}), *zero = e.scalar_like(total, 0);
    return e.add("Where", {e.add("Equal", {total, zero}), zero, e.add("Div", {weights, total})});
  }

  Wire* activated(Wire* routed) const {
    Expansion& e = *e_;
    Wire *gate = projected(m_.up, routed), *linear = m_.linear ? projected(*m_.linear, routed) : nullptr;
    if (const int64_t inner = m_.down.columns; m_.fusion != Fusion::none) {
      const bool interleaves = m_.fusion == Fusion::interleaved;
      linear = interleaves ? slice(e, gate, 1, 1, kToTheEnd, 2) : slice(e, gate, 1, inner, kToTheEnd);
      gate = interleaves ? slice(e, gate, 1, 0, kToTheEnd, 2) : slice(e, gate, 1, 0, inner);
    }
    if (m_.activation == Activation::relu) gate = e.add("Relu", {gate});
    if (m_.activation == Activation::gelu) gate = e.add("Gelu", {gate}, {{"approximate", std::string("tanh")}});
    if (m_.activation == Activation::silu) gate = e.add("Swish", {gate});
    if (m_.activation == Activation::swiglu) {
      if (e.has_attr("swiglu_limit")) {
        const double limit = e.float_attr("swiglu_limit");
        gate = e.add("Clip", {gate, nullptr, e.scalar_like(gate, limit)});
        linear = e.add("Clip", {linear, e.scalar_like(gate, -limit), e.scalar_like(gate, limit)});
      }
      gate = e.add("Swish", {gate}, {{"alpha", e.float_attr("activation_alpha", 1)}});
      linear = plus(e, linear, e.scalar_like(gate, e.float_attr("activation_beta", 0)));
    }
    return linear != nullptr ? e.add("Mul", {gate, linear}) : gate;
  }

  Wire* projected(const Layer& layer, Wire* routed) const {
    Expansion& e = *e_;
    std::vector<Wire*> parts = e.add_multiple("Split", {routed, counts_}, static_cast<int>(m_.experts));
    for (int64_t expert = 0; expert < m_.experts; ++expert) {
      Wire* weights = pick(e, e.input(layer.weights), 0, expert);
      if (layer.bits > 0) {
        parts[expert] = quantized_matmul(layer, expert, parts[expert], weights);
        continue;
      }
      weights = reshaped(cast(e, weights, DType::f32), {layer.rows, layer.columns});
      parts[expert] = e.add("MatMul", {parts[expert], transpose(e, weights, {1, 0})});
    }
    Wire* y = concat(e, std::move(parts), 0);
    if (!e.has_input(layer.bias)) return y;
    return plus(e, y, e.add("Gather", {reshaped(floats(layer.bias), {m_.experts, layer.rows}), experts_}));
  }

  /// One expert's zero points as floats [rows, blocks].
  Wire* unpacked_zero_points(const Layer& layer, int64_t expert) const {
    Expansion& e = *e_;
    const int64_t lines = layer.packs_zero_points_by_row ? layer.rows : 1;
    std::vector<uint8_t> shifts;
    for (int64_t shift = 0; shift < 8; shift += layer.bits) shifts.push_back(shift);
    Wire* bytes = reshaped(pick(e, e.input(layer.zero_points), 0, expert), {lines, -1, 1});
    Wire* shifted = e.add("BitShift", {bytes, e.constant(Tensor::of({std::ssize(shifts)}, shifts))},
                          {{"direction", std::string("RIGHT")}});
    Wire* fields = e.add("BitwiseAnd", {shifted, e.scalar_like(bytes, (1 << layer.bits) - 1)});
    fields = slice(e, reshaped(fields, {lines, -1}), 1, 0, layer.rows * layer.blocks / lines);
    return reshaped(cast(e, fields, DType::f32), {layer.rows, layer.blocks});
  }

  /// MatMulNBits has no blocks as long as a whole row, so a scale may be repeated for several of its blocks.
  Wire* quantized_matmul(const Layer& layer, int64_t expert, Wire* x, Wire* weights) const {
    constexpr int64_t kLongestBlock = 128;
    Expansion& e = *e_;
    const int64_t stored_block = layer.columns / layer.blocks, block = std::gcd(stored_block, kLongestBlock);
    if (layer.bits == 3) e.fail("MatMulNBits takes no weights of 3 bits");
    const auto repeated = [&](Wire* parameters) {
      Wire* copies =
          e.add("Expand", {reshaped(parameters, {layer.rows, layer.blocks, 1}), e.ints({stored_block / block})});
      return reshaped(copies, {layer.rows, -1});
    };
    Wire* scales = repeated(cast(e, pick(e, e.input(layer.scales), 0, expert), DType::f32));
    Wire* zero_points = e.has_input(layer.zero_points) ? repeated(unpacked_zero_points(layer, expert)) : nullptr;
    // ONNX Runtime may round the data to bytes for blocks of 8-bit weights, whatever the level. A level of 2 lets it
    // in the error rule, and asks nothing of a kernel.
    const int64_t level =
        std::max<int64_t>(e.int_attr("accuracy_level", 0), layer.bits == 8 && e.has_attr("block_size") ? 2 : 0);
    return e.add("com.microsoft::MatMulNBits", {x, weights, scales, zero_points},
                 {{"K", layer.columns},
                  {"N", layer.rows},
                  {"bits", layer.bits},
                  {"block_size", block},
                  {"accuracy_level", level}});
  }

  Expansion* e_;
  Mixture m_;
  /// The expert of each route, and the number of routes of each expert.
  Wire *experts_ = nullptr, *counts_ = nullptr;
};

}  // namespace

std::vector<Wire*> expand_mixture(Expansion& e) { return {MixtureWriter(e).write()}; }

}  // namespace twinrun::moe
