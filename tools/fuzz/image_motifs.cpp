#include <algorithm>
#include <numeric>

#include "runtime/core/elements.h"
#include "tools/fuzz/motifs.h"

namespace twinrun::fuzzing {

AttributeValues window(Sketch& s, const Shape& image, Shape& kernel) {
  Dice& d = s.dice();
  const auto count = std::ssize(image) - 2;
  const auto per_axis = [&](int64_t low, int64_t high) {
    return d.chance(0.6) ? Shape(count, d.between(low, high)) : d.numbers(count, low, high);
  };
  kernel = d.chance(0.6) ? Shape(count, d.pick({1, 3, 3})) : per_axis(1, 7);
  const Shape strides = d.chance(0.6) ? Shape(count, 1) : per_axis(1, 3);
  Shape dilations = d.chance(0.8) ? Shape(count, 1) : per_axis(1, 2), pads(2 * count);
  const bool is_centred = d.chance(0.6);
  for (int64_t axis = 0; axis < count; ++axis) {
    for (int64_t side : {axis, axis + count})
      pads[side] = is_centred ? kernel[axis] / 2 : d.between(0, kernel[axis] - 1);
    if ((kernel[axis] - 1) * dilations[axis] < image[axis + 2] + pads[axis] + pads[axis + count]) continue;
    kernel[axis] = dilations[axis] = 1;
    pads[axis] = pads[axis + count] = 0;
  }
  AttributeValues attributes{{"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}};
  if (d.chance(0.85)) {
    attributes.emplace("pads", pads);
  } else {
    attributes.emplace("auto_pad", d.pick({"SAME_UPPER", "SAME_LOWER", "VALID"}));
  }
  return attributes;
}

int64_t group_count(Dice& d, int64_t channels) {
  const int64_t groups = d.pick<int64_t>({1, 1, 1, 1, 2, 4, channels, channels});
  return groups > 0 && channels % groups == 0 ? groups : 1;
}

namespace {

Wire* image(Sketch& s) {
  const int rank = s.dice().pick({4, 4, 4, 4, 3, 5});
  return s.operand(s.dice().float_type(), rank, rank);
}

Wire* batch_norm_of(Sketch& s, Wire* x) {
  const Shape channels{shape_of(x)[1]};
  const auto parameter = [&] { return s.weights(type_of(x), channels, 0.02); };
  return s.add("BatchNormalization", {x, parameter(), parameter(), parameter(),
                                      s.leaf(s.dice().uniform_tensor(type_of(x), channels, 0, 2), 0.02)});
}

/// What networks put after a convolution.
Wire* conv_tail(Sketch& s, Wire* y) {
  Dice& d = s.dice();
  if (d.chance(0.3)) y = batch_norm_of(s, y);
  while (d.chance(0.2)) {
    Shape per_channel(y->type.rank() - d.between(0, 1), 1);
    per_channel[per_channel.size() + 1 - y->type.rank()] = shape_of(y)[1];
    Wire* constant = s.near_miss() ? s.partner(y) : s.weights(type_of(y), per_channel, 0.02);
    y = s.add_either(d.pick({"Mul", "Add"}), y, constant);
  }
  if (d.chance(0.3)) {
    Wire* residual = d.chance(0.8) ? s.operand(type_of(y), shape_of(y)) : s.partner(y);
    y = s.add_either(d.pick({"Add", "Add", "Sum"}), y, residual);
  }
  return d.chance(0.5) ? add_activation(s, y) : y;
}

Wire* conv_of(Sketch& s, Wire* x, int64_t groups, int64_t filters, const Shape& kernel, AttributeValues attributes) {
  Shape weights{filters, shape_of(x)[1] / groups};
  weights.insert(weights.end(), kernel.begin(), kernel.end());
  attributes.emplace("group", groups);
  return s.add("Conv",
               {x, s.weights(type_of(x), weights), s.dice().chance(0.6) ? s.weights(type_of(x), {filters}) : nullptr},
               attributes);
}

void conv(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = image(s);
  Shape kernel;
  const AttributeValues attributes = window(s, shape_of(x), kernel);
  const int64_t groups = group_count(d, shape_of(x)[1]),
                filters = groups * (groups > 1 ? d.pick({1, 1, 2}) : std::max<int64_t>(1, d.size()));
  conv_tail(s, conv_of(s, x, groups, filters, kernel, attributes));
}

/// Layers as image networks have them, wide and large enough for the kernels that are made for those.
void conv_block(Sketch& s) {
  Dice& d = s.dice();
  const auto width = [&] { return d.pick<int64_t>({8, 16, 24, 32, 33, 48, 64, 80}); };
  Wire* x = s.operand(DType::f32, {d.pick({1, 1, 2}), d.chance(0.2) ? 3 : width(), d.between(1, 18), d.between(1, 18)});
  for (int64_t left = d.between(1, 3); left > 0; --left) {
    const int64_t channels = shape_of(x).at(1), side = d.pick({1, 1, 3, 3, 3, 5}), stride = d.pick({1, 1, 1, 2});
    const bool is_depthwise = side > 1 && d.chance(0.4);
    const AttributeValues attributes{{"strides", Shape(2, stride)}, {"pads", Shape(4, d.chance(0.85) ? side / 2 : 0)}};
    x = conv_tail(
        s, conv_of(s, x, is_depthwise ? channels : 1, is_depthwise ? channels : width(), {side, side}, attributes));
  }
}

/// A convolution and a depthwise one, now and then on an image too large for one band.
void separable_block(Sketch& s) {
  Dice& d = s.dice();
  const int64_t least = d.chance(0.1) ? 36 : 1, width = d.pick({17, 80, 96});
  Wire* x =
      s.operand(DType::f32, {d.pick({1, 1, 2}), d.pick({1, 3, 8}), least + d.between(0, 9), least + d.between(0, 9)});
  for (const int64_t groups : {int64_t{1}, width}) {
    Shape kernel{1, 1};
    const AttributeValues attributes = groups > 1 || d.chance(0.3) ? window(s, shape_of(x), kernel) : AttributeValues{};
    x = conv_of(s, x, groups, width, kernel, attributes);
    x = s.near_miss() ? conv_tail(s, x) : d.chance(0.7) ? add_activation(s, x) : x;
  }
}

/// As ResNeXt and RegNet have them.
void grouped_conv(Sketch& s) {
  Dice& d = s.dice();
  const int64_t groups = d.between(2, 9), each = d.pick({2, 4, 8, 16, 3, 24});
  Wire* x = s.operand(DType::f32, {d.pick({1, 1, 2}), groups * each, d.between(2, 9), d.between(3, 17)});
  conv_tail(s, conv_of(s, x, groups, groups * (d.chance(0.7) ? each : d.between(8, 20)), {d.pick({3, 3, 1, 2}), 3},
                       {{"strides", d.numbers(2, 1, 2)}, {"pads", d.numbers(4, 0, 2)}}));
}

/// An image that may be channels-last.
Wire* arriving_image(Sketch& s, int64_t channels) {
  Wire* x = image(s);
  return conv_of(s, x, 1, channels, Shape(x->type.rank() - 2, 1), {});
}

/// As DenseNet has it.
void joined_batch_norm(Sketch& s) {
  Dice& d = s.dice();
  std::vector<Wire*> parts{d.chance(0.6) ? arriving_image(s, d.size()) : image(s)};
  const int64_t axis = s.near_miss() ? 0 : 1;
  for (Shape shape = shape_of(parts[0]); d.chance(0.6); parts.push_back(s.operand(type_of(parts[0]), shape)))
    shape[axis] = d.size();
  add_activation(s, batch_norm_of(s, s.add("Concat", parts, {{"axis", axis}})));
}

void channel_shuffle(Sketch& s) {
  Dice& d = s.dice();
  const int64_t groups = d.pick({2, 2, 3, 1}), each = d.between(1, 20);
  Wire* x = d.chance(0.7) ? arriving_image(s, groups * each) : s.operand(DType::f32, {2, groups * each, 3, 5});
  Shape grouped = shape_of(x), perm(grouped.size() + 1);
  grouped[1] = each;
  grouped.insert(grouped.begin() + 1, groups);
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[s.near_miss() ? 3 : 1], perm[2]);
  s.add("Reshape",
        {s.add("Transpose", {s.add("Reshape", {x, s.ints(grouped)})}, {{"perm", perm}}), s.ints(shape_of(x))});
}

/// From an image to tokens and back, as vision transformers with convolutions go.
void image_as_tokens(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = arriving_image(s, d.between(1, 20));
  const Shape shape = shape_of(x), swap{0, 2, 1};
  Wire* tokens = s.add("Transpose", {s.add("Reshape", {x, s.ints({shape[0], shape[1], -1})})}, {{"perm", swap}});
  if (d.chance(0.5)) tokens = add_activation(s, tokens);
  conv_tail(s, s.add("Reshape", {s.add("Transpose", {tokens}, {{"perm", swap}}), s.ints(shape)}));
}

void conv_transpose(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = image(s);
  Shape weights;
  AttributeValues attributes = window(s, shape_of(x), weights);
  const int64_t groups = group_count(d, shape_of(x)[1]), each = d.between(1, 5);
  weights.insert(weights.begin(), {shape_of(x)[1], each});
  attributes.emplace("group", groups);
  if (d.chance(0.2)) attributes.emplace("output_padding", d.numbers(x->type.rank() - 2, 0, 1));
  s.add("ConvTranspose",
        {x, s.weights(type_of(x), weights), d.chance(0.5) ? s.weights(type_of(x), {groups * each}) : nullptr},
        attributes);
}

void pool(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = image(s);
  Shape kernel;
  AttributeValues attributes = window(s, shape_of(x), kernel);
  attributes.emplace("ceil_mode", d.flag(0.3));
  if (d.chance(0.2)) {
    s.add(d.pick({"GlobalAveragePool", "GlobalMaxPool"}), {x});
  } else if (d.chance(0.5)) {
    s.add_multiple("MaxPool", {x}, 1 + d.flag(0.15), attributes);
  } else {
    attributes.emplace("count_include_pad", d.flag());
    s.add("AveragePool", {x}, attributes);
  }
}

void normalization(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = image(s);
  const Shape channels{shape_of(x)[1]};
  const std::vector<Wire*> inputs{x, s.weights(type_of(x), channels), s.weights(type_of(x), channels)};
  switch (d.between(0, 3)) {
    case 0: batch_norm_of(s, x); break;
    case 1: s.add("LRN", {x}, {{"size", d.between(1, 5)}, {"alpha", 0.125}, {"beta", d.pick({0.75, 0.5})}}); break;
    case 2: s.add("InstanceNormalization", inputs); break;
    default: s.add("GroupNormalization", inputs, {{"num_groups", group_count(d, channels[0])}});
  }
}

void resize(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = image(s);
  Shape sizes = shape_of(x);
  std::vector<double> scales(sizes.size(), 1);
  for (size_t axis = d.chance(0.9) ? 2 : 0; axis < sizes.size(); ++axis) {
    sizes[axis] = d.between(1, 12);
    scales[axis] = d.pick({2.0, 2.0, 0.5, 1.5, 1.0, 0.6});
  }
  const AttributeValues attributes{
      {"mode", d.pick({"nearest", "linear", "cubic"})},
      {"coordinate_transformation_mode", d.pick({"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"})},
      {"nearest_mode", d.pick({"round_prefer_floor", "floor", "ceil"})},
      {"antialias", d.flag(0.1)}};
  if (d.chance(0.5)) {
    s.add("Resize", {x, nullptr, s.constant(tensor_from(DType::f32, {std::ssize(scales)}, scales))}, attributes);
  } else {
    s.add("Resize", {x, nullptr, nullptr, s.ints(sizes)}, attributes);
  }
}

}  // namespace

std::vector<Motif> image_motifs() {
  return {conv,
          conv,
          conv,
          conv_block,
          separable_block,
          grouped_conv,
          joined_batch_norm,
          channel_shuffle,
          image_as_tokens,
          conv_transpose,
          pool,
          pool,
          normalization,
          resize};
}

}  // namespace twinrun::fuzzing
