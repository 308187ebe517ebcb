#include "tools/reduce/shrink.h"

#include <algorithm>
#include <set>

namespace twinrun {
namespace {

constexpr int kMostAttempts = 3000;
/// Longer integer constants are data, not sizes.
constexpr int64_t kMostSizesInAConstant = 8;

struct Axis {
  size_t leaf;
  int axis;
};

/// Axes that shrink together, all in the proportion of `size`.
struct Cut {
  std::vector<Axis> axes;
  int64_t size;
  /// Sizes that the nodes spell out, as Reshape's target and Conv's groups, follow.
  bool renumbers = false;
};

void renumber(Piece& piece, int64_t from, int64_t to) {
  for (Piece::Leaf& leaf : piece.leaves) {
    if (!leaf.is_constant || leaf.value.dtype() != DType::i64 || leaf.value.tensor().size() > kMostSizesInAConstant)
      continue;
    leaf.value = leaf.value.tensor().clone();
    std::ranges::replace(leaf.value.tensor().values<int64_t>(), from, to);
  }
  for (Node& node : piece.nodes) {
    for (auto& [name, value] : node.attributes) {
      if (auto* number = std::get_if<int64_t>(&value);
          number != nullptr && *number == from && (name == "group" || name == "hidden_size"))
        *number = to;
      if (auto* list = std::get_if<Shape>(&value); list != nullptr && name == "kernel_shape")
        std::ranges::replace(*list, from, to);
    }
  }
}

Piece with_cut(Piece piece, const Cut& cut, int64_t size, bool keeps_end) {
  for (const auto [leaf, axis] : cut.axes) {
    Value& value = piece.leaves[leaf].value;
    Shape shape = value.tensor().shape();
    shape[axis] = shape[axis] / cut.size * size;
    value = cropped(value.tensor(), shape, keeps_end);
  }
  if (cut.renumbers) renumber(piece, cut.size, size);
  return piece;
}

/// The broad cuts first, and the largest sizes first among them.
std::vector<Cut> list_cuts(const Piece& piece) {
  std::vector<std::pair<Axis, int64_t>> axes;
  std::set<int64_t, std::greater<>> sizes;
  for (size_t leaf = 0; leaf < piece.leaves.size(); ++leaf) {
    const Value& value = piece.leaves[leaf].value;
    for (int axis = 0; value.is_tensor() && axis < value.tensor().rank(); ++axis) {
      if (const int64_t size = value.tensor().shape()[axis]; size > 1)
        axes.emplace_back(Axis{leaf, axis}, *sizes.insert(size).first);
    }
  }
  std::vector<Cut> cuts, narrow;
  for (int64_t size : sizes) {
    std::vector<Axis> equal, multiples;
    for (const auto& [axis, length] : axes) {
      if (length == size) equal.push_back(axis);
      if (length % size == 0) multiples.push_back(axis);
    }
    cuts.insert(cuts.end(), {{equal, size}, {equal, size, true}});
    if (multiples.size() > equal.size()) cuts.push_back({multiples, size, true});
    for (size_t i = 0; i < equal.size() && equal.size() > 1; ++i) {
      narrow.push_back({{equal[i]}, size});
      for (size_t j = 0; j < i && equal.size() > 2; ++j) narrow.push_back({{equal[j], equal[i]}, size});
    }
  }
  cuts.insert(cuts.end(), narrow.begin(), narrow.end());
  return cuts;
}

std::optional<Piece> smaller(const Piece& piece, const PieceTest& shows, int& attempts) {
  for (const Cut& cut : list_cuts(piece)) {
    for (int64_t size : std::set<int64_t>{1, cut.size / 2, cut.size * 3 / 4, cut.size - 1}) {
      for (const bool keeps_end : {false, true}) {
        if (++attempts > kMostAttempts) return std::nullopt;
        if (Piece candidate = with_cut(piece, cut, size, keeps_end); shows(candidate)) return candidate;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Piece shrink_shapes(Piece piece, const PieceTest& shows) {
  int attempts = 0;
  while (std::optional<Piece> next = smaller(piece, shows, attempts)) piece = std::move(*next);
  return piece;
}

}  // namespace twinrun
