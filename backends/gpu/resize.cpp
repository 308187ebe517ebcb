// A linear Resize. The fused plan has made Gathers of a nearest one.
#include "operators.h"

namespace twinrun::gpu {
namespace {

constexpr size_t kScales = 2, kSizes = 3;

std::string_view transform_of(const NodeView& node) {
  return node.string_attr("coordinate_transformation_mode", "half_pixel");
}

Offer offer_resize(const NodeView& node) {
  require_reals(node, 1);
  const std::string_view transform = transform_of(node);
  require(node.opset() >= 11 && node.string_attr("mode", "") == "linear" && node.int_attr("antialias", 0) == 0 &&
              node.attribute("axes") == nullptr &&
              node.string_attr("keep_aspect_ratio_policy", "stretch") == "stretch" &&
              (transform.ends_with("half_pixel") || transform == "align_corners" || transform == "asymmetric") &&
              (!node.has_input(kScales) || node.input(kScales).dtype == TWINRUN_FLOAT32),
          "it resizes only linearly, by the common transformations");
  return {"resize", TWINRUN_AS_PRODUCT, 0b1110};
}

/// An output position times `factor`, plus `shift`, is its coordinate in the input.
struct Line {
  double factor, shift = 0;
};

Line line_of(const NodeView& node, size_t axis) {
  const auto input = static_cast<double>(node.input(0).shape[axis]),
             output = static_cast<double>(node.output().shape[axis]);
  const bool has_sizes = node.has_input(kSizes) && node.input(kSizes).size() > 0;
  const double scale = has_sizes ? output / input : node.input(kScales).elements<float>()[axis];
  const std::string_view transform = transform_of(node);
  if (input == output && scale == 1) return {1};
  if (transform == "asymmetric") return {1 / scale};
  if (output == 1 && transform != "half_pixel") return {0};
  if (transform != "align_corners") return {1 / scale, 0.5 / scale - 0.5};
  return {(input - 1) / ((has_sizes ? output : static_cast<float>(input * scale)) - 1)};
}

Launch resize(Writer& w, const NodeView& node) {
  const View x = w.view_of(node, 0);
  return w.for_each(node.output().size(), [&](const Code& index) {
    const std::vector<Code> at = w.coordinates(index, node.output().sizes());
    const Code sum = w.let("float", "0");
    // A loop over the two neighbours, for each axis that changes.
    const std::function<void(size_t, const Code&, const Code&)> nest = [&](size_t axis, const Code& position,
                                                                           const Code& weight) {
      if (axis == at.size()) return w.line("$ += $ * $;", sum, weight, w.element(x.source, w.let_int(position)));
      const auto [factor, shift] = line_of(node, axis);
      const Code step = w.number(x.strides.steps[axis]);
      if (factor == 1 && shift == 0) return nest(axis + 1, code("$ + $ * $", position, at[axis], step), weight);
      const Code source = w.let("float", code("fma((float)$, $, $)", at[axis], w.real(factor), w.real(shift)));
      const Code last = w.number(x.strides.sizes[axis] - 1);
      w.loop("0", "2", "1", [&](const Code& side) {
        const Code cell = w.let("float", code("floor($) + $", source, side)),
                   share = w.let("float", code("1 - fabs($ - $)", source, cell));
        w.block(code("if ($ != 0)", share), [&] {
          nest(axis + 1, code("$ + clamp((int)$, 0, $) * $", position, cell, last, step),
               w.let("float", code("$ * $", weight, share)));
        });
      });
    };
    nest(0, w.number(x.strides.offset), "1.0f");
    w.finish(node, index, sum);
  });
}

}  // namespace

void add_resize(Operators& operators) { operators["Resize"] = {.offer = offer_resize, .core = resize}; }

}  // namespace twinrun::gpu
