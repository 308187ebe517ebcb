#include "ops/attention/cache.h"
#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace cache {
namespace {

int64_t past_length(const ShapeContext& c) { return c.has_input(kPast) ? c.number(c.dim(kPast, 2)) : 0; }

void append_shape(ShapeContext& c) {
  c.require_same_type({kFresh, kPast});
  c.require_rank(kFresh, 4);
  Dims dims = c.dims(kFresh);
  dims[2] = Dim::symbol();
  c.set_dims(0, dims);
  c.require_dims(kPast, dims);
  c.require_dims(kStarts, {dims[0]});
  const int64_t total = c.int_scalar(kTotal), most = past_length(c) + c.number(c.dim(kFresh, 2));
  if (total < 0 || total > most) c.fail("the total length is {}, but there are {} past and new tokens", total, most);
  dims[2] = std::max(total, past_length(c));
  c.set_dims(0, dims);
}

void append_reference(ReferenceContext& c) {
  const Tensor& fresh = c.input(kFresh);
  Tensor& present = c.output();
  const int64_t heads = fresh.shape()[1], length = fresh.shape()[2], size = fresh.shape()[3];
  const int64_t past = past_length(c), total = c.int_scalar(kTotal);
  for (int64_t head = 0; head < fresh.shape()[0] * heads; ++head) {
    const int64_t start = get_int(c.input(kStarts), head / heads), first = head * present.shape()[2];
    if (start < 0 || start > past || start + length > total) {
      c.fail("{} new tokens cannot follow {} past ones: the past has room for {}, and the total length is {}", length,
             start, past, total);
    }
    if (start > 0) copy_elements(present, first * size, c.input(kPast), head * past * size, start * size);
    copy_elements(present, (first + start) * size, fresh, head * length * size, length * size);
  }
}

void cut_shape(ShapeContext& c) {
  c.require_rank(0, 4);
  Dims dims = c.dims(0);
  for (int input : {1, 2}) c.require_dims(input, {dims[0]});
  dims[kTokenAxis] = c.sizes(3).at(0);
  c.set_dims(0, dims);
}

/// Copies the entries from `first` to `end` of one sequence's heads, to `start` on.
void copy_entries(ReferenceContext& c, int64_t sequence, int64_t first, int64_t end, int64_t start) {
  const Shape from = c.shape(0), to = c.output_shape();
  for (int64_t head = sequence * from[1]; head < (sequence + 1) * from[1] && first < end; ++head)
    copy_elements(c.output(), (head * to[2] + start) * to[3], c.input(0), (head * from[2] + first) * from[3],
                  (end - first) * from[3]);
}

void cut_reference(ReferenceContext& c) {
  const std::vector<int64_t> starts = c.ints(1), counts = c.ints(2);
  const int64_t held = c.shape(0)[kTokenAxis], length = c.output_shape()[kTokenAxis];
  for (int64_t sequence = 0; sequence < std::ssize(starts); ++sequence) {
    const int64_t start = starts[sequence], count = counts[sequence];
    if (start < 0 || count < 0 || count > length || start > held - count)
      c.fail("a cache of {} tokens cannot keep {} from number {} on, of {}", length, count, start, held);
    copy_entries(c, sequence, start, start + count, 0);
  }
}

/// [batch, queries], of which either may be 1.
Dims range_dims(const ShapeContext& c) {
  for (int input : {kEnds, kFirsts}) {
    c.require_type(input, {DType::i64});
    c.require_rank(input, 2);
  }
  return c.has_input(kFirsts) ? c.broadcast(c.dims(kEnds), c.dims(kFirsts)) : c.dims(kEnds);
}

std::vector<int64_t> bounds_of(const ShapeContext& c, RangeInput input, const Shape& shape, int64_t length) {
  std::vector<int64_t> bounds =
      to_ints(broadcast_to(c.has_input(input) ? c.input(input) : Tensor(DType::i64, {}), shape));
  for (int64_t& bound : bounds) bound = std::clamp<int64_t>(bound, 0, length);
  return bounds;
}

void key_mask_shape(ShapeContext& c) {
  c.set_type(0, Type::tensor(DType::boolean, unknown_dims(4)));
  c.require_dims(0, {1});
  const Dims ranges = range_dims(c);
  c.set_dims(0, {ranges[0], 1, ranges[1], c.sizes(0).at(0)});
}

void key_mask_reference(ReferenceContext& c) {
  const Shape shape = c.output_shape(), ranges{shape[0], shape[2]};
  const std::vector<int64_t> firsts = bounds_of(c, kFirsts, ranges, shape[3]),
                             ends = bounds_of(c, kEnds, ranges, shape[3]);
  const std::span<bool> mask = c.output().values<bool>();
  for (int64_t row = 0; row < std::ssize(ends); ++row) {
    for (int64_t key = firsts[row]; key < ends[row]; ++key) mask[row * shape[3] + key] = true;
  }
}

void seen_keys_shape(ShapeContext& c) {
  c.require_rank(0, 4);
  same_shape(c);
  const Dim batch = range_dims(c)[0];
  if (batch != 1 && batch.conflicts_with(c.dim(0, 0)))
    c.fail("there are lengths for {} sequences, and keys for {}", batch, c.dim(0, 0));
}

void seen_keys_reference(ReferenceContext& c) {
  const Shape shape = c.shape(0), ranges{shape[0], c.number(range_dims(c)[1])};
  const std::vector<int64_t> firsts = bounds_of(c, kFirsts, ranges, shape[2]),
                             ends = bounds_of(c, kEnds, ranges, shape[2]);
  for (int64_t sequence = 0; sequence < shape[0] && ranges[1] > 0; ++sequence) {
    const int64_t first = std::ranges::min(std::span(firsts).subspan(sequence * ranges[1], ranges[1]));
    const int64_t end = std::ranges::max(std::span(ends).subspan(sequence * ranges[1], ranges[1]));
    copy_entries(c, sequence, first, end, first);
    for (int64_t at = 0; first < end && at < shape[2] && c.flag_attr("repeats_first"); ++at) {
      if (at < first || at >= end) copy_entries(c, sequence, first, first + 1, at);
    }
  }
}

}  // namespace
}  // namespace cache

void add_cache_ops(OpRegistry& ops) {
  using namespace cache;
  ops.add(
      {.name = "AppendToCache",
       .domain = kTwinrunDomain,
       .inputs = {3, 4},
       .attributes = "least_length",
       .types = kFloats,
       .shape = append_shape,
       .reference = append_reference,
       .error = [](ErrorContext& c) { move_bounds(c, [](int input) { return input == kFresh || input == kPast; }); }});
  ops.add({.name = "CutFromCache",
           .domain = kTwinrunDomain,
           .inputs = {4},
           .types = kFloats,
           .shape = cut_shape,
           .reference = cut_reference,
           .error = moves_first});
  ops.add({.name = "KeyMask",
           .domain = kTwinrunDomain,
           .inputs = {2, 3},
           .types = {DType::i64},
           .shape = key_mask_shape,
           .reference = key_mask_reference,
           .error = is_exact});
  ops.add({.name = "SeenKeys",
           .domain = kTwinrunDomain,
           .inputs = {2, 3},
           .attributes = "repeats_first",
           .types = kFloats,
           .shape = seen_keys_shape,
           .reference = seen_keys_reference,
           .error = moves_first});
}

}  // namespace twinrun
