// Rotary position embedding: pairs of features in each head turn by angles that depend on the token's position.
#include "ops/attention/heads.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

enum Input : uint8_t { kData, kCosines, kSines, kPositions };

/// How many features at the front of each head are turned.
int64_t turned_features(const NodeView& node, int64_t head_size) {
  const int64_t given = node.int_attr("rotary_embedding_dim", 0), count = given == 0 ? head_size : given;
  if (count < 0 || count > head_size || count % 2 != 0) {
    node.fail("cannot turn {} features in pairs, in heads of size {}", count, head_size);
  }
  return count;
}

void rotary_shape(ShapeContext& c) {
  c.require_same_type({kData, kCosines, kSines});
  c.require_type(kPositions, {DType::i64});
  binary_attr(c, "interleaved");
  same_shape(c);
  const Dims x = head_dims(c, kData, "num_heads");
  const int64_t pairs = turned_features(c, c.number(x[3])) / 2;
  if (c.has_input(kPositions)) {
    c.require_rank(kPositions, 2);
    c.require_broadcasts_to(kPositions, {x[0], x[2]});
    c.require_dims(kCosines, {Dim::symbol(), pairs});
  } else {
    c.require_dims(kCosines, {Dim::symbol(), Dim::symbol(), pairs});
    c.require_broadcasts_to(kCosines, {x[0], x[2], pairs});
  }
  c.require_dims(kSines, c.dims(kCosines));
}

/// For each token, its row in the tables of cosines and sines.
std::vector<int64_t> table_rows(const ShapeContext& c, const Shape& tokens) {
  const Shape table = c.shape(kCosines);
  if (c.has_input(kPositions)) {
    std::vector<int64_t> rows = to_ints(broadcast_to(c.input(kPositions), tokens));
    for (int64_t& row : rows) row = checked_index(c, row, table[0]);
    return rows;
  }
  std::vector<int64_t> rows(element_count(tokens));
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = i / tokens[1] % table[0] * table[1] + i % table[1];
  return rows;
}

void rotary_reference(ReferenceContext& c) {
  const Tensor x = heads_of(c, kData, "num_heads");
  if (x.size() == 0) return;
  const int64_t heads = x.shape()[1], length = x.shape()[2], head_size = x.shape()[3];
  const int64_t pairs = turned_features(c, head_size) / 2;
  const bool interleaved = c.flag_attr("interleaved");
  const std::vector<int64_t> rows = table_rows(c, {x.shape()[0], length});
  const Tensor &cosines = c.input(kCosines), &sines = c.input(kSines);
  std::vector<double> y = to_doubles(x);
  for (int64_t vector = 0; vector < x.size() / head_size; ++vector) {
    const int64_t row = rows[vector / length / heads * length + vector % length];
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int64_t first = vector * head_size + (interleaved ? 2 * pair : pair),
                    second = first + (interleaved ? 1 : pairs);
      const double cosine = get_double(cosines, row * pairs + pair), sine = get_double(sines, row * pairs + pair);
      const double real = y[first], imaginary = y[second];
      y[first] = cosine * real - sine * imaginary;
      y[second] = sine * real + cosine * imaginary;
    }
  }
  c.set_output(0, merged_heads(tensor_from(x.dtype(), x.shape(), y), c.output_shape()));
}

std::vector<Wire*> expand_rotary(Expansion& e) {
  Wire* data = e.input(kData);
  const std::optional<int64_t> features = known_size(e, data, -1);
  const DType dtype = data->type.dtype;
  if (!features || dtype == DType::undefined) return {};
  const bool has_heads = data->type.rank() == 4, interleaved = e.flag_attr("interleaved");
  const int64_t head_size = has_heads ? *features : *features / head_count(e, "num_heads");
  const int64_t turned = turned_features(e, head_size);

  const auto table = [&](Input input) {
    Wire* rows = e.has_input(kPositions) ? e.add("Gather", {e.input(input), e.input(kPositions)}) : e.input(input);
    return unsqueeze(e, cast(e, rows, working_type(dtype)), {has_heads ? 1 : 2});
  };
  Wire *cosines = table(kCosines), *sines = table(kSines);
  Wire* x = cast(e, has_heads ? data : separate_heads(e, data, head_count(e, "num_heads")), working_type(dtype));
  Wire* real = interleaved ? slice(e, x, 3, 0, turned, 2) : slice(e, x, 3, 0, turned / 2);
  Wire* imaginary = interleaved ? slice(e, x, 3, 1, turned, 2) : slice(e, x, 3, turned / 2, turned);
  const auto combined = [&](std::string_view op, Wire* of_real, Wire* of_imaginary) {
    return e.add(op, {e.add("Mul", {real, of_real}), e.add("Mul", {imaginary, of_imaginary})});
  };
  std::vector<Wire*> parts{combined("Sub", cosines, sines), combined("Add", sines, cosines)};
  if (interleaved) {
    Wire* pairs = concat(e, {unsqueeze(e, parts[0], {4}), unsqueeze(e, parts[1], {4})}, 4);
    parts = {e.add("Reshape", {pairs, e.ints({0, 0, 0, turned})})};
  }
  if (turned < head_size) parts.push_back(slice(e, x, 3, turned, head_size));
  return {cast(e, reshape(e, concat(e, parts, 3), {e.add("Shape", {data})}), dtype)};
}

}  // namespace

void add_rotary_ops(OpRegistry& ops) {
  ops.add({.name = "RotaryEmbedding",
           .since = 23,
           .inputs = {3, 4},
           .attributes = "interleaved num_heads rotary_embedding_dim",
           .types = kFloats,
           .shape = rotary_shape,
           .reference = rotary_reference,
           .expand = expand_rotary});
}

}  // namespace twinrun
