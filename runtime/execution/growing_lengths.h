// While a model decodes, its KV cache and its attention mask get longer with each token. A schedule leaves those
// lengths open, so that it serves every token.
#pragma once

#include <span>
#include <vector>

#include "runtime/graph/graph.h"

namespace twinrun {

class GrowingLengths {
 public:
  explicit GrowingLengths(const Graph& graph);

  /// Equal for inputs that one schedule serves. It follows from these inputs alone, as the bits of a result must.
  void write_key(std::span<const Value> inputs, Shape& key) const;
  /// What such a schedule may assume.
  std::vector<Type> types_of(std::span<const Value> inputs) const;

 private:
  enum class Length : uint8_t { past, total };

  /// Calls `visit(input, axis, length)` for each axis that stays open.
  template <class Visit>
  void for_each_open_axis(std::span<const Value> inputs, const Visit& visit) const;

  struct Axis {
    size_t input;
    int axis;
  };
  std::vector<Axis> caches_;
  /// The other inputs whose last axis has no fixed size.
  std::vector<Axis> others_;
  /// The caches may be longer than their tokens.
  bool has_room_ = false;
};

}  // namespace twinrun
