// The layers that ONNX Runtime's optimizer writes into diffusion models. It has kernels for them only on GPUs, so no
// peer could check a replacement at load, and each has a reference kernel of its own.
#include <numbers>

#include "ops/microsoft/channels_last.h"
#include "ops/microsoft/microsoft.h"
#include "ops/nn/conv.h"
#include "ops/nn/moments.h"

namespace twinrun {
namespace {

namespace group_norm {

enum Input : uint8_t { kData, kGamma, kBeta, kSkip, kBias };

bool has_channels_last(const NodeView& node) { return node.flag_attr("channels_last", true); }
int channel_axis(const ShapeContext& c) { return has_channels_last(c) ? c.rank(kData) - 1 : 1; }

void shape(ShapeContext& c) {
  c.require_same_type({kData, kSkip, kBias});
  for (const int input : {kGamma, kBeta}) c.require_type(input, kFloats);
  const int64_t groups = c.int_attr("groups"), activation = c.int_attr("activation");
  if (activation != 0 && activation != 1) c.fail("activation is {}; expected 0 for none, or 1 for SiLU", activation);
  c.require_rank(kData, 3, kMany);
  for (const int output : {0, 1}) c.set_dims(output, c.dims(kData));
  const Dim channels = c.dim(kData, channel_axis(c));
  if (groups < 1 || (channels.is_number() && channels.number() % groups != 0))
    c.fail("{} channels do not make {} groups", channels, groups);
  for (const int input : {kGamma, kBeta, kBias}) c.require_dims(input, {channels});
  if (!c.has_input(kSkip)) return;
  if (c.rank(kSkip) == 2) return c.require_dims(kSkip, {c.dim(kData, 0), channels});
  c.require_rank(kSkip, c.rank(kData));
  c.require_broadcasts_to(kSkip, c.dims(kData));
}

/// The data, with the skip connection and the bias.
std::vector<double> summed(const ShapeContext& c) {
  std::vector<double> x = c.doubles(kData);
  const Shape shape = c.shape(kData);
  for (const int input : {kSkip, kBias}) {
    if (!c.has_input(input)) continue;
    Shape own = c.shape(input);
    if (own.size() < shape.size()) {
      own.assign(shape.size(), 1);
      own[0] = input == kSkip ? shape[0] : 1;
      own[channel_axis(c)] = shape[channel_axis(c)];
    }
    const std::vector<double> term = to_doubles(broadcast_to(c.input(input).reshaped(own), shape));
    for (size_t i = 0; i < x.size(); ++i) x[i] += term[i];
  }
  return x;
}

void reference(ReferenceContext& c) {
  std::vector<double> x = summed(c);
  c.store(1, x);
  if (x.empty()) return c.store(0, x);
  const Shape shape = c.shape(kData);
  const AxisSplit channels = split_at(shape, channel_axis(c));
  const int64_t groups = c.int_attr("groups"), size = std::ssize(x);
  const auto channel_of = [&](int64_t i) { return i / channels.inner % channels.length; };
  const auto group_of = [&](int64_t i) {
    return i / (size / shape[0]) * groups + channel_of(i) / (channels.length / groups);
  };
  std::vector<std::vector<double>> members(shape[0] * groups);
  for (int64_t i = 0; i < size; ++i) members[group_of(i)].push_back(x[i]);
  std::vector<Moments> moments(members.size());
  std::ranges::transform(members, moments.begin(), moments_of);
  const std::vector<double> gamma = c.doubles(kGamma), beta = c.doubles(kBeta);
  const double epsilon = c.float_attr("epsilon", 1e-5);
  const bool has_silu = c.flag_attr("activation");
  for (int64_t i = 0; i < size; ++i) {
    const Moments& own = moments[group_of(i)];
    const double y = (x[i] - own.mean) / std::sqrt(own.variance + epsilon) * gamma[channel_of(i)] + beta[channel_of(i)];
    x[i] = has_silu ? y / (1 + std::exp(-y)) : y;
  }
  c.store(0, x);
}

std::vector<Wire*> expand_norm(Expansion& e) {
  Wire* sum = e.input(kData);
  const DType dtype = known_dtype(e, sum);
  const int rank = known_rank(e, sum);
  for (const int input : {kSkip, kBias}) {
    if (!e.has_input(input)) continue;
    Wire* term = e.input(input);
    Shape pixel_axes;
    for (int axis = 0; axis < rank - 2; ++axis) pixel_axes.push_back(has_channels_last(e) ? -2 - axis : -1 - axis);
    sum = plus(e, sum, known_rank(e, term) < rank ? unsqueeze(e, term, pixel_axes) : term);
  }
  // The parameters may be float32 beside data of 16 bits.
  const DType working = dtype == DType::f64 ? dtype : DType::f32;
  Wire* x = cast(e, sum, working);
  Wire* y = e.add("GroupNormalization",
                  {has_channels_last(e) ? to_channels_first(e, x) : x, cast(e, e.input(kGamma), working),
                   cast(e, e.input(kBeta), working)},
                  {{"num_groups", e.int_attr("groups")}, {"epsilon", e.float_attr("epsilon", 1e-5)}});
  if (e.flag_attr("activation")) y = e.add("Swish", {y});
  y = cast(e, has_channels_last(e) ? to_channels_last(e, y) : y, dtype);
  return e.has_output(1) ? std::vector{y, sum} : std::vector{y};
}

}  // namespace group_norm

void bias_add_shape(ShapeContext& c) {
  c.require_same_type({0, 1, 2});
  same_shape(c);
  c.require_dims(1, {c.dim(0, -1)});
  c.require_dims(2, c.dims(0));
}

std::vector<double> with_bias(const ShapeContext& c) {
  std::vector<double> x = c.doubles(0);
  const std::vector<double> bias = c.doubles(1);
  for (size_t i = 0; i < x.size(); ++i) x[i] += bias[i % bias.size()];
  return x;
}

void bias_add_reference(ReferenceContext& c) {
  std::vector<double> y = with_bias(c);
  const std::vector<double> skip = c.doubles(2);
  for (size_t i = 0; i < y.size(); ++i) y[i] += skip[i];
  c.store(0, y);
}

std::vector<Wire*> expand_bias_add(Expansion& e) { return {plus(e, plus(e, e.input(0), e.input(1)), e.input(2))}; }

void split_gelu_shape(ShapeContext& c) {
  c.require_same_type({0, 1});
  const Dim length = c.dim(0, -1);
  c.require_dims(1, {length});
  if (length.is_number() && length.number() % 2 != 0) c.fail("an axis of size {} has no two halves", length);
  Dims dims = c.dims(0);
  dims.back() = length / 2;
  c.set_dims(0, std::move(dims));
}

void split_gelu_reference(ReferenceContext& c) {
  const std::vector<double> x = with_bias(c);
  std::vector<double> y(x.size() / 2);
  const int64_t half = c.output_shape().back();
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const int64_t left = i / half * 2 * half + i % half;
    const double gate = x[left + half];
    y[i] = x[left] * gate * std::erfc(-gate / std::numbers::sqrt2) / 2;
  }
  c.store(0, y);
}

std::vector<Wire*> expand_split_gelu(Expansion& e) {
  const std::vector<Wire*> halves =
      e.add_multiple("Split", {plus(e, e.input(0), e.input(1))}, 2, {{"axis", int64_t{-1}}});
  return {e.add("Mul", {halves[0], e.add("Gelu", {halves[1]})})};
}

/// NhwcConv is Conv with the channels last in its data, its filters and its result.
class ChannelsFirstConv {
 public:
  ChannelsFirstConv(const OpRegistry& ops, const ShapeContext& c) : node_(c.node()) {
    node_.def = ops.find("", "Conv", node_.opset = kNewestOpset);
    for (const int input : {0, 1}) c.require_rank(input, 3, kMany);
  }

  void describe(ShapeContext& c) const {
    std::vector<Type> types(c.input_count());
    std::vector<const Type*> inputs(types.size());
    for (int i = 0; i < c.input_count(); ++i) {
      Dims dims = c.dims(i);
      if (i < 2) std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
      inputs[i] = &(types[i] = Type::tensor(c.type(i).dtype, std::move(dims)));
    }
    ShapeContext standard(node_, inputs);
    standard.infer();
    Dims dims = standard.output_type(0).dims.value_or(unknown_dims(c.rank(0)));
    std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
    c.set_dims(0, std::move(dims));
  }

  void compute(ReferenceContext& c) const {
    Shape there{0, c.rank(0) - 1}, back{0};
    for (int axis = 1; axis < c.rank(0) - 1; ++axis) {
      there.push_back(axis);
      back.push_back(axis + 1);
    }
    back.push_back(1);
    const Value x = transposed(c.input(0), there), filters = transposed(c.input(1), there);
    std::vector<const Value*> inputs{&x, &filters};
    if (c.has_input(2)) inputs.push_back(&c.value(2));
    c.set_output(0, transposed(evaluate(node_, inputs).front().tensor(), back));
  }

 private:
  Node node_;
};

std::vector<Wire*> expand_conv(Expansion& e) {
  const std::vector inputs{to_channels_first(e, e.input(0)), to_channels_first(e, e.input(1)), e.node().input(2)};
  return {to_channels_last(e, e.add("Conv", inputs, e.node().attributes))};
}

}  // namespace

void add_diffusion_ops(OpRegistry& ops) {
  OpDef norm{.name = "GroupNorm",
             .inputs = {3},
             .attributes = "activation channels_last epsilon groups",
             .types = kFloats,
             .shape = group_norm::shape,
             .reference = group_norm::reference,
             .expand = group_norm::expand_norm};
  add_microsoft_op(ops, norm);
  norm.name = "SkipGroupNorm";
  norm.inputs = {4, 5};
  norm.outputs = {1, 2};
  add_microsoft_op(ops, norm);
  add_microsoft_op(ops, {.name = "BiasAdd",
                         .inputs = {3},
                         .types = kFloats,
                         .shape = bias_add_shape,
                         .reference = bias_add_reference,
                         .expand = expand_bias_add});
  add_microsoft_op(ops, {.name = "BiasSplitGelu",
                         .inputs = {2},
                         .types = kFloats,
                         .shape = split_gelu_shape,
                         .reference = split_gelu_reference,
                         .expand = expand_split_gelu});
  add_microsoft_op(ops, {.name = "NhwcConv",
                         .inputs = {2, 3},
                         .attributes = kConvAttributes,
                         .types = kFloats,
                         .shape = [&ops](ShapeContext& c) { ChannelsFirstConv(ops, c).describe(c); },
                         .reference = [&ops](ReferenceContext& c) { ChannelsFirstConv(ops, c).compute(c); },
                         .expand = expand_conv});
}

}  // namespace twinrun
