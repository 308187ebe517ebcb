#include <algorithm>

#include "tools/fuzz/motifs.h"

namespace twinrun::fuzzing {
namespace {

Wire* data(Sketch& s, int least_rank = 1) { return s.operand(s.dice().any_type(), least_rank, 5); }

/// From -size to size - 1.
Wire* indices(Sketch& s, const Shape& shape, int64_t size) {
  const auto reach = static_cast<double>(size);
  return s.leaf(s.dice().uniform_tensor(s.dice().pick({DType::i64, DType::i64, DType::i32}), shape, -reach, reach - 1));
}

void transpose(Sketch& s) {
  Wire* x = data(s);
  for (int left = s.dice().pick({1, 2, 2, 3}); left > 0; --left) {
    x = s.near_miss() ? s.add("Transpose", {x})
                      : s.add("Transpose", {x}, {{"perm", s.dice().permutation(x->type.rank())}});
  }
}

void view(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = data(s, 0);
  const Shape shape = shape_of(x);
  const auto rank = std::ssize(shape);
  switch (d.between(0, 4)) {
    case 0: s.add("Identity", {x}); break;
    case 1: s.add("Flatten", {x}, {{"axis", d.between(-rank, rank)}}); break;
    case 2: s.add("Unsqueeze", {x, s.ints({d.axis(rank + 1)})}); break;
    case 3: s.add("Squeeze", {x}); break;
    default: s.add("Reshape", {x, s.ints(d.pick<Shape>({shape, {-1}, {0, -1}, {shape.rbegin(), shape.rend()}}))});
  }
}

/// A Reshape whose target is computed from sizes, as exporters write it.
void computed_reshape(Sketch& s) {
  Dice& d = s.dice();
  Wire *x = data(s, 2), *sizes = s.add("Shape", {d.chance(0.8) ? x : s.operand(DType::f32, shape_of(x))});
  std::vector<Wire*> parts;
  for (int64_t axis = 0, kept = d.between(1, x->type.rank() - 1); axis < kept; ++axis)
    parts.push_back(s.add("Gather", {sizes, s.ints({s.near_miss() ? kept - 1 - axis : axis})}));
  parts.insert(d.chance(0.8) ? parts.end() : parts.begin(), s.ints({-1}));
  Wire* target = s.add("Concat", parts, {{"axis", 0}});
  s.add("Reshape", {x, target}, {{"allowzero", d.flag(0.1)}});
  if (d.chance(0.2)) s.add("Size", {x});
}

void repetition(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = data(s, 0);
  switch (d.between(0, 2)) {
    case 0: s.add("Tile", {x, s.ints(d.numbers(x->type.rank(), 1 - d.flag(0.1), 2))}); break;
    case 1: s.add("Expand", {s.partner(x), s.add("Shape", {x})}); break;
    default: {
      const Tensor value = d.tensor(d.number_type(), {1}, false);
      s.add("ConstantOfShape", {s.add("Shape", {x})}, {{"value", value}});
    }
  }
}

void slice(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = data(s);
  Shape axes = d.permutation(x->type.rank()), starts, ends, steps;
  axes.resize(d.between(1, x->type.rank()));
  for (int64_t axis : axes) {
    const int64_t size = shape_of(x)[axis], step = d.pick({1, 1, 1, 2, -1, -3});
    const int64_t low = d.between(-1, size / 2), high = d.chance(0.2) ? INT64_MAX : d.between(size / 2, size + 1);
    starts.push_back(step > 0 ? low : high);
    ends.push_back(step > 0 ? high : low - size);
    steps.push_back(step);
  }
  s.add("Slice", {x, s.ints(starts), s.ints(ends), s.ints(axes), s.ints(steps)});
}

void concat(Sketch& s) {
  Dice& d = s.dice();
  std::vector<Wire*> parts{data(s)};
  Shape shape = shape_of(parts[0]);
  const int64_t axis = d.between(0, std::ssize(shape) - 1);
  for (int64_t left = d.between(0, 3); left > 0; --left) {
    if (d.chance(0.6)) shape[axis] = d.between(0, 5);
    parts.push_back(s.operand(type_of(parts[0]), shape));
  }
  s.add("Concat", parts, {{"axis", axis}});
}

/// Parts of a tensor are read and replaced, as in the gradient of a Slice.
void updates(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = s.operand(d.number_type(), 1, 3);
  int64_t axis = d.between(0, x->type.rank() - 1);
  const auto part = [&](Wire* whole, int64_t begin, int64_t end) {
    return s.add("Slice", {whole, s.ints({begin}), s.ints({end}), s.ints({axis})});
  };
  for (int64_t left = d.between(1, 3); left > 0; --left) {
    if (s.near_miss()) axis = d.between(0, x->type.rank() - 1);
    const int64_t size = shape_of(x)[axis], begin = d.between(0, size), end = d.between(begin, size);
    Wire* middle = part(x, begin, end);
    x = s.add("Concat", {part(x, 0, begin), s.add("Add", {middle, s.partner(middle)}), part(x, end, INT64_MAX)},
              {{"axis", axis}});
  }
}

/// The last two axes are swapped by way of a tensor of rank 3.
void stack_transpose(Sketch& s) {
  Wire* x = s.operand(s.dice().any_type(), 3, 5);
  Shape shape = shape_of(x);
  Shape flat{-1, shape[shape.size() - 2], shape.back()};
  if (s.near_miss()) std::swap(flat[1], flat[2]);
  if (!s.near_miss()) std::swap(shape.back(), shape[shape.size() - 2]);
  Wire* turned = s.add("Transpose", {s.add("Reshape", {x, s.ints(flat)})},
                       {{"perm", s.near_miss() ? Shape{1, 0, 2} : Shape{0, 2, 1}}});
  s.add("Reshape", {turned, s.ints(shape)});
}

void split_in_parts(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = data(s);
  const int64_t axis = d.between(0, x->type.rank() - 1), size = shape_of(x)[axis], first = d.between(0, size),
                count = d.between(1, 3);
  if (d.chance(0.5)) {
    s.add_multiple("Split", {x, s.ints({first, size - first})}, 2, {{"axis", axis}});
  } else {
    s.add_multiple("Split", {x}, count, {{"axis", axis}, {"num_outputs", count}});
  }
}

void pad(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = data(s);
  const std::string mode = d.pick({"constant", "constant", "edge", "reflect", "wrap"});
  Shape pads = d.numbers(2 * x->type.rank(), -d.flag(0.2), 2);
  for (int64_t& each : pads) each *= d.flag();
  s.add("Pad", {x, s.ints(pads), d.chance(0.5) ? s.weights(type_of(x), {}) : nullptr}, {{"mode", mode}});
}

void gather(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = data(s);
  const int64_t axis = d.between(0, x->type.rank() - 1);
  s.add("Gather", {x, indices(s, d.shape(d.between(0, 2), 20), shape_of(x)[axis])}, {{"axis", axis}});
}

/// Writes where indices repeat have no defined order, so only reductions get any.
void by_elements(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = data(s);
  Shape shape = shape_of(x);
  const int64_t axis = d.between(0, x->type.rank() - 1), size = shape[axis];
  const std::string how = d.pick({"gather", "gather", "none", "none", "add", "max"});
  for (int64_t& each : shape) each = d.between(std::min<int64_t>(each, 1), each);
  if (how == "none") shape[axis] = 1;
  Wire* places = indices(s, shape, size);
  if (how == "gather") {
    s.add("GatherElements", {x, places}, {{"axis", axis}});
  } else {
    s.add("ScatterElements", {x, places, s.operand(type_of(x), shape)}, {{"axis", axis}, {"reduction", how}});
  }
}

void by_coordinates(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = data(s);
  const Shape shape = shape_of(x);
  const int64_t depth = d.between(1, x->type.rank());
  Shape firsts = d.permutation(shape[0]), coordinates, updates(shape.begin() + depth, shape.end());
  firsts.resize(d.between(0, shape[0]));
  for (int64_t first : firsts) {
    coordinates.push_back(first);
    for (int64_t axis = 1; axis < depth; ++axis) coordinates.push_back(d.axis(std::max<int64_t>(1, shape[axis])));
  }
  Wire* places = s.leaf(Tensor::of<int64_t>({std::ssize(firsts), depth}, coordinates));
  updates.insert(updates.begin(), std::ssize(firsts));
  if (d.chance(0.5)) {
    s.add("GatherND", {x, places});
  } else {
    s.add("ScatterND", {x, places, s.operand(type_of(x), updates)});
  }
}

}  // namespace

std::vector<Motif> movement_motifs() {
  return {transpose, view,   computed_reshape, repetition,     slice,   concat,         split_in_parts,
          pad,       gather, by_elements,      by_coordinates, updates, stack_transpose};
}

}  // namespace twinrun::fuzzing
