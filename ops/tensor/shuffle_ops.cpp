// Operators that put every element of their input somewhere else.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "runtime/graph/expansion.h"

namespace twinrun {
namespace {

/// A move between depth and space is a transposition of the image seen with six axes.
struct BlockShuffle {
  Dims view;
  std::vector<int64_t> permutation;
  Dims result;
};
using ShuffleRule = BlockShuffle (*)(const NodeView&, const Dims&);

int64_t block_size(const NodeView& node) {
  const int64_t block = node.int_attr("blocksize");
  if (block < 1) node.fail("blocksize is {}, but must be positive", block);
  return block;
}

Dim divided(const NodeView& node, const Dims& image, int axis, const Dim& divisor) {
  Dim quotient = image[axis] / divisor;
  if (image[axis].conflicts_with(quotient * divisor)) {
    node.fail("axis {} of the shape {} is no multiple of {}", axis, image, divisor);
  }
  return quotient;
}

BlockShuffle depth_to_space(const NodeView& node, const Dims& image) {
  const Dim block = block_size(node), channels = divided(node, image, 1, block * block);
  const Dims result{image[0], channels, image[2] * block, image[3] * block};
  if (node.choice_attr("mode", {"DCR", "CRD"}) == 0) {
    return {{image[0], block, block, channels, image[2], image[3]}, {0, 3, 4, 1, 5, 2}, result};
  }
  return {{image[0], channels, block, block, image[2], image[3]}, {0, 1, 4, 2, 5, 3}, result};
}

BlockShuffle space_to_depth(const NodeView& node, const Dims& image) {
  const Dim block = block_size(node), height = divided(node, image, 2, block), width = divided(node, image, 3, block);
  return {{image[0], image[1], height, block, width, block},
          {0, 3, 5, 1, 2, 4},
          {image[0], image[1] * block * block, height, width}};
}

std::vector<Wire*> expand_shuffle(Expansion& e, ShuffleRule rule) {
  Wire* image = e.input(0);
  if (image->type.rank() != 4) return {};
  Dims dims = *image->type.dims;
  // In a Reshape's target, 0 copies the size: right for the batch, and wrong for any other axis.
  dims[0] = 0;
  const std::optional<Shape> shape = to_shape(dims);
  if (!shape || element_count(*shape, 1, 4) == 0) return {};
  const BlockShuffle shuffle = rule(e, dims);
  Wire* view = e.add("Reshape", {image, e.ints(*to_shape(shuffle.view))});
  Wire* moved = e.add("Transpose", {view}, {{"perm", shuffle.permutation}});
  return {e.add("Reshape", {moved, e.ints(*to_shape(shuffle.result))})};
}

void add_block_shuffle(OpRegistry& ops, std::string_view name, std::string_view attributes, ShuffleRule rule) {
  const auto shape = [rule](ShapeContext& c) {
    c.require_rank(0, 4);
    c.set_dims(0, unknown_dims(4));
    c.set_dims(0, rule(c, c.dims(0)).result);
  };
  const auto reference = [rule](ReferenceContext& c) {
    const BlockShuffle shuffle = rule(c, c.dims(0));
    const Tensor view = c.input(0).reshaped(*to_shape(shuffle.view));
    c.set_output(0, transposed(view, shuffle.permutation).reshaped(c.output_shape()));
  };
  ops.add(
      {.name = name, .attributes = attributes, .shape = shape, .reference = reference, .expand = [rule](Expansion& e) {
         return expand_shuffle(e, rule);
       }});
}

int batch_axis(const NodeView& node) {
  const int64_t batch = node.int_attr("batch_axis", 1), time = node.int_attr("time_axis", 0);
  if (std::min(batch, time) != 0 || std::max(batch, time) != 1) {
    node.fail("batch_axis is {} and time_axis is {}, but one must be 0 and the other 1", batch, time);
  }
  return static_cast<int>(batch);
}

void reverse_sequence_shape(ShapeContext& c) {
  c.require_type(1, {DType::i64});
  c.require_rank(0, 2, kMany);
  same_shape(c);
  c.require_dims(1, {c.dim(0, batch_axis(c))});
}

void reverse_sequence_reference(ReferenceContext& c) {
  const Shape shape = c.shape(0), strides = strides_of(shape);
  const int batch = batch_axis(c), time = 1 - batch;
  Tensor& result = c.output();
  for (int64_t row = 0; row < shape[batch]; ++row) {
    const int64_t length = get_int(c.input(1), row), first = row * strides[batch];
    if (length < 0 || length > shape[time]) c.fail("the length {} is outside 0 to {}", length, shape[time]);
    for (int64_t step = 0; step < shape[time] && result.size() > 0; ++step) {
      const int64_t source = step < length ? length - 1 - step : step;
      copy_elements(result, first + step * strides[time], c.input(0), first + source * strides[time], strides[1]);
    }
  }
}

}  // namespace

void add_shuffle_ops(OpRegistry& ops) {
  add_block_shuffle(ops, "DepthToSpace", "blocksize mode", depth_to_space);
  add_block_shuffle(ops, "SpaceToDepth", "blocksize", space_to_depth);
  ops.add({.name = "ReverseSequence",
           .since = 10,
           .inputs = {2},
           .attributes = "batch_axis time_axis",
           .shape = reverse_sequence_shape,
           .reference = reverse_sequence_reference,
           .error = moves_first});
}

}  // namespace twinrun
