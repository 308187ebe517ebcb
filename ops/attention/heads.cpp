#include "ops/attention/heads.h"

#include "runtime/core/elements.h"

namespace twinrun {
namespace {

const std::vector<int64_t> kSwapHeadsAndLength{0, 2, 1, 3};

Dim head_size(const NodeView& node, const Dim& hidden, int64_t heads) {
  if (hidden.is_number() && hidden.number() % heads != 0) node.fail("{} features do not make {} heads", hidden, heads);
  return hidden / heads;
}

}  // namespace

int64_t head_count(const NodeView& node, std::string_view attribute) {
  const int64_t count = node.int_attr(attribute);
  if (count < 1 || count > std::numeric_limits<int32_t>::max()) node.fail("{} cannot be {}", attribute, count);
  return count;
}

bool binary_attr(const NodeView& node, std::string_view attribute, bool fallback) {
  const int64_t value = node.int_attr(attribute, fallback ? 1 : 0);
  if (value != 0 && value != 1) node.fail("{} is {}; expected 0 or 1", attribute, value);
  return value == 1;
}

Dims head_dims(const ShapeContext& c, int input, std::string_view attribute) {
  c.require_rank(input, 3, 4);
  const Dims& dims = c.dims(input);
  if (dims.size() == 4) return dims;
  const int64_t heads = head_count(c, attribute);
  return {dims[0], heads, dims[1], head_size(c, dims[2], heads)};
}

Tensor heads_of(const ShapeContext& c, int input, std::string_view attribute) {
  if (c.rank(input) == 4) return c.input(input);
  const Dims dims = head_dims(c, input, attribute);
  const Shape separate{c.number(dims[0]), c.number(dims[2]), c.number(dims[1]), c.number(dims[3])};
  return transposed(c.input(input).reshaped(separate), kSwapHeadsAndLength);
}

Tensor merged_heads(const Tensor& heads, const Shape& shape) {
  return shape.size() == 4 ? heads : transposed(heads, kSwapHeadsAndLength).reshaped(shape);
}

Wire* separate_heads(Expansion& e, Wire* x, int64_t heads) {
  expect_rank(e, x, 3);
  const std::optional<int64_t> hidden = known_size(e, x, 2);
  Wire* size =
      hidden ? e.ints({head_size(e, *hidden, heads).number()}) : e.add("Div", {size_of(e, x, 2), e.ints({heads})});
  return reshape(e, x, {size_of(e, x, 0), size_of(e, x, 1), e.ints({heads}), size});
}

Wire* split_heads(Expansion& e, Wire* x, int64_t heads) {
  return transpose(e, separate_heads(e, x, heads), kSwapHeadsAndLength);
}

Wire* merge_heads(Expansion& e, Wire* x) {
  Wire* hidden = e.add("Mul", {size_of(e, x, 1), size_of(e, x, 3)});
  return reshape(e, transpose(e, x, kSwapHeadsAndLength), {size_of(e, x, 0), size_of(e, x, 2), hidden});
}

}  // namespace twinrun
