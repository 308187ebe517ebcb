// Tables that attributes hold, and searches in them.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "runtime/graph/node.h"

namespace twinrun {

/// An attribute of which an operator has one form for each type, such as cats_strings and cats_int64s.
class ListAttribute {
 public:
  /// Fails unless exactly one of `names` is a list or a tensor with elements. Copies nothing.
  ListAttribute(const NodeView& node, std::initializer_list<std::string_view> names);

  std::string_view name() const { return name_; }
  DType dtype() const { return dtype_; }
  int64_t size() const { return size_; }
  /// A vector, which may share the attribute's elements.
  Tensor tensor() const;
  /// Fails unless elements of the type `sought` can be looked up among these.
  void require_comparable(DType sought) const;

 private:
  NodeView node_;
  std::string_view name_;
  DType dtype_ = DType::undefined;
  int64_t size_ = 0;
};

/// For each element of `sought`, the position of the last equal one in `keys`, or -1. A NaN equals every other.
/// Both hold strings, or integers, or floats.
std::vector<int64_t> positions_in(const Tensor& keys, const Tensor& sought);

}  // namespace twinrun
