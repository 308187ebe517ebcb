#include "runtime/graph/declared_shapes.h"

#include <algorithm>

namespace twinrun {
namespace {

/// The attribute lists each output's rank and then its sizes. This stands for either where it is not declared.
constexpr int64_t kUnknown = -1;

}  // namespace

void keep_declared_shapes(Node& loop, const std::vector<Type>& declared) {
  if (loop.attribute(kDeclaredShapes) != nullptr)
    NodeView(loop).fail("the attribute '{}' is not supported", kDeclaredShapes);
  // The condition and the carried values come first, and take their shapes from the Loop's inputs.
  const int64_t first_scanned = std::max<int64_t>(1, std::ssize(loop.inputs) - loop.capture_count - 1);
  std::vector<int64_t> list;
  for (int64_t output = 0; output < std::ssize(declared); ++output) {
    const std::optional<Dims> dims = output >= first_scanned ? declared[output].dims : std::nullopt;
    list.push_back(dims ? std::ssize(*dims) : kUnknown);
    for (const Dim& dim : dims.value_or(Dims{})) list.push_back(dim.is_number() ? dim.number() : kUnknown);
  }
  loop.attributes.emplace_back(kDeclaredShapes, std::move(list));
}

Type with_declared_sizes(const Node& node, size_t output, Type type) {
  const auto* list = std::get_if<std::vector<int64_t>>(node.attribute(kDeclaredShapes));
  if (list == nullptr || !type.is_tensor()) return type;
  size_t at = 0;
  for (; output > 0 && at < list->size(); --output) at += 1 + std::max<int64_t>(0, (*list)[at]);
  const int64_t rank = at < list->size() ? (*list)[at] : kUnknown;
  if (rank < 0 || at + rank >= list->size() || (type.dims && type.rank() != rank)) return type;
  Dims dims = type.dims.value_or(unknown_dims(static_cast<int>(rank)));
  for (Dim& dim : dims) {
    if (const int64_t size = (*list)[++at]; size >= 0 && !dim.is_number()) dim = size;
  }
  type.dims = std::move(dims);
  return type;
}

}  // namespace twinrun
