// Operators that move elements in ways that strides cannot express.
#include <utility>

#include "operators.h"

namespace twinrun::gpu {
namespace {

/// `HostInputs` has a bit for each input that holds sizes or axes.
template <uint64_t HostInputs>
Offer offer_copy(const NodeView& /*node*/) {
  return {"copy", TWINRUN_AS_GATHER, HostInputs};
}

Offer offer_lookup(const NodeView& /*node*/) { return {"gather", TWINRUN_AS_GATHER}; }

int64_t axis_of(const NodeView& node, int64_t fallback) {
  return from_front(node.int_attr("axis", fallback), node.input(0).rank);
}

/// The sizes before an axis, of it, and after it.
Sizes split_at(const Sizes& sizes, size_t axis) {
  return {product(sizes, 0, axis), sizes[axis], product(sizes, axis + 1)};
}

/// Indices that come from data, each of which fails the run if it is out of range.
class Lookup {
 public:
  explicit Lookup(Writer& w) : w_(w) {}

  Code checked(const Code& index, int64_t length) {
    const Code size = w_.number(length);
    is_valid_ += code(" && $ >= -$ && $ < $", index, size, index, size);
    return w_.let_int(code("$ < 0 ? $ + $ : $", index, index, size, index));
  }

  Code element(const NodeView& node, const Code& index) {
    const Code result = w_.let(type_name(node.output().dtype), "0");
    w_.block(code("if ($)", is_valid_),
             [&] { w_.line("$ = $;", result, w_.element(node.raw().inputs[0], w_.let_int(index))); });
    w_.block("else", [&] { w_.fail(kIndexOutOfRange); });
    return result;
  }

 private:
  Writer& w_;
  Code is_valid_ = "true";
};

/// With one index that is known ahead, it is a slice.
Offer offer_gather(const NodeView& node) {
  const TensorView index = node.input(1);
  return index.rank == 0 && index.data != nullptr ? Offer{"copy", TWINRUN_AS_VIEW, 0b10} : offer_lookup(node);
}

std::optional<Strides> picked_slice(const NodeView& node, const Strides& x) {
  const int64_t axis = axis_of(node, 0), index = list_from(node, "", 1).front(), length = x.sizes[axis];
  require(index >= -length && index < length, text_of(kIndexOutOfRange));
  Strides y{node.output().sizes(), x.steps, x.offset + (index < 0 ? index + length : index) * x.steps[axis]};
  y.steps.erase(y.steps.begin() + axis);
  return y;
}

Code gather(Writer& w, const NodeView& node, const Code& index) {
  const Sizes x = split_at(node.input(0).sizes(), axis_of(node, 0));
  const std::vector<Code> at = w.coordinates(index, {x[0], node.input(1).size(), x[2]});
  Lookup lookup(w);
  const Code row = lookup.checked(w.element(node.raw().inputs[1], at[1]), x[1]);
  return lookup.element(node, code("($ * $ + $) * $ + $", at[0], w.number(x[1]), row, w.number(x[2]), at[2]));
}

Code gather_elements(Writer& w, const NodeView& node, const Code& index) {
  const int64_t axis = axis_of(node, 0);
  Strides others{node.output().sizes(), Strides::dense(node.input(0).sizes()).steps};
  const int64_t step = std::exchange(others.steps[axis], 0);
  Lookup lookup(w);
  const Code row = lookup.checked(w.element(node.raw().inputs[1], index), node.input(0).shape[axis]);
  return lookup.element(node, code("$ + $ * $", w.place(index, others), row, w.number(step)));
}

Code gather_nd(Writer& w, const NodeView& node, const Code& index) {
  const Sizes x = node.input(0).sizes(), indices = node.input(1).sizes();
  const int64_t batch = node.int_attr("batch_dims", 0), depth = indices.back(), run = product(x, batch + depth);
  const std::vector<Code> at = w.coordinates(index, {node.input(1).size() / depth, run});
  Code position = w.let_int(code("$ / $", at[0], w.number(product(indices, batch, indices.size() - 1))));
  Lookup lookup(w);
  for (int64_t axis = 0; axis < depth; ++axis) {
    const Code given = w.element(node.raw().inputs[1], w.let_int(code("$ * $ + $", at[0], depth, axis)));
    position = code("($) * $ + $", position, w.number(x[batch + axis]), lookup.checked(given, x[batch + axis]));
  }
  return lookup.element(node, code("($) * $ + $", position, w.number(run), at[1]));
}

Offer offer_concat(const NodeView& node) {
  constexpr size_t kMostParts = 16;
  return {"copy", node.input_count() <= kMostParts ? TWINRUN_AS_GATHER : TWINRUN_ALONE};
}

Code concat(Writer& w, const NodeView& node, const Code& index) {
  const int64_t axis = from_front(node.int_attr("axis", 1), node.output().rank);
  const Sizes y = split_at(node.output().sizes(), axis);
  const std::vector<Code> at = w.coordinates(index, {y[0], y[1] * y[2]});
  const Code result = w.let(type_name(node.output().dtype), "0");
  Code rest = at[1];
  for (size_t i = 0; i < node.input_count(); ++i) {
    if (node.input(i).size() == 0) continue;
    const Code width = w.number(node.input(i).shape[axis] * y[2]);
    w.block(code("if ((uint)$ < $)", rest, width), [&] {
      w.line("$ = $;", result, w.element(node.raw().inputs[i], w.let_int(code("$ * $ + $", at[0], width, rest))));
    });
    rest = w.let_int(code("$ - $", rest, width));
  }
  return result;
}

/// For more parts than a kernel has arguments.
std::vector<Launch> concat_by_parts(const plugin::Call& call, const Hardware& hardware) {
  const NodeView node = call.node();
  const int64_t axis = from_front(node.int_attr("axis", 1), node.output().rank);
  Strides to = Strides::dense(node.output().sizes());
  std::vector<Launch> launches;
  for (size_t i = 0; i < node.input_count(); ++i) {
    if (node.input(i).size() == 0) continue;
    to.sizes = node.input(i).sizes();
    Writer w(call, hardware);
    launches.push_back(w.for_each(node.input(i).size(), [&](const Code& at) {
      const Code element = w.element(node.raw().inputs[i], at);
      w.store(node.raw().outputs[0], w.place(at, to), element);
    }));
    launches.back().bytes = 2 * static_cast<int64_t>(node.input(i).byte_size());
    to.offset += to.sizes[axis] * to.steps[axis];
  }
  return launches;
}

Offer offer_tile(const NodeView& node) {
  require(node.opset() >= 6, "it tiles as old opsets did");
  return offer_copy<0b10>(node);
}

Code tile(Writer& w, const NodeView& node, const Code& index) {
  const View x = w.view_of(node, 0);
  Strides repeated{.offset = x.strides.offset};
  for (size_t axis = 0; axis < x.strides.rank(); ++axis) {
    const int64_t size = x.strides.sizes[axis];
    repeated.sizes.insert(repeated.sizes.end(), {node.output().shape[axis] / std::max<int64_t>(size, 1), size});
    repeated.steps.insert(repeated.steps.end(), {0, x.strides.steps[axis]});
  }
  return w.element({x.source, repeated}, index);
}

Offer offer_pad(const NodeView& node) {
  require(node.opset() >= 11, "it pads as old opsets did");
  return offer_copy<0b1110>(node);
}

/// The position from 0 to below `kept` that a mode takes for one that may lie outside.
Code padded_position(Writer& w, std::string_view mode, const Code& at, int64_t kept) {
  if (mode == "edge") return w.let_int(code("clamp($, 0, $)", at, w.number(std::max<int64_t>(kept - 1, 0))));
  const Code period = w.number(std::max<int64_t>(mode == "wrap" ? kept : 2 * kept - 2, 1));
  const Code wrapped = w.let_int(code("($ % $ + $) % $", at, period, period, period));
  return mode == "wrap" ? wrapped : w.let_int(code("min($, $ - $)", wrapped, period, wrapped));
}

Code pad(Writer& w, const NodeView& node, const Code& index) {
  const View x = w.view_of(node, 0);
  const std::string_view mode = node.string_attr("mode", "constant");
  const Sizes pads = list_from(node, "", 1), axes = list_from(node, "", 3), sizes = node.output().sizes();
  Strides unpadded{sizes, x.strides.steps, x.strides.offset};
  Code is_inside = "true", position;
  for (size_t i = 0, count = pads.size() / 2; i < count; ++i) {
    if (pads[i] == 0 && pads[i + count] == 0) continue;
    const int64_t axis = axes.empty() ? static_cast<int64_t>(i) : from_front(axes[i], node.output().rank);
    const int64_t step = std::exchange(unpadded.steps[axis], 0), cut = std::max<int64_t>(-pads[i], 0);
    const int64_t kept = std::max<int64_t>(x.strides.sizes[axis] - cut + std::min<int64_t>(pads[i + count], 0), 0);
    unpadded.offset += cut * step;
    const Code coordinate = w.place(index, {split_at(sizes, axis), {0, 1, 0}});
    Code at = w.let_int(code("$ - $", coordinate, w.number(pads[i] + cut)));
    if (mode != "constant") at = padded_position(w, mode, at, kept);
    is_inside += code(" && (uint)$ < $", at, w.number(kept));
    position += code(" + $ * $", at, w.number(step));
  }
  const bool has_value = node.has_input(2) && node.input(2).size() > 0;
  const Code result =
      w.let(type_name(node.output().dtype), w.constant(node.output().dtype, has_value ? node.input(2).data : nullptr));
  w.block(code("if ($)", is_inside),
          [&] { w.line("$ = $;", result, w.element(x.source, w.let_int(w.place(index, unpadded) + position))); });
  return result;
}

Code trilu(Writer& w, const NodeView& node, const Code& index) {
  const Sizes sizes = node.output().sizes();
  const int64_t rows = sizes[sizes.size() - 2], columns = sizes.back();
  const int64_t diagonal = std::clamp<int64_t>(node.has_input(1) ? list_from(node, "", 1).front() : 0, -rows, columns);
  const std::vector<Code> at = w.coordinates(index, {product(sizes, 0, sizes.size() - 2), rows, columns});
  return code("$ - $ $ $ ? $ : 0", at[2], at[1], node.int_attr("upper", 1) != 0 ? ">=" : "<=", w.number(diagonal),
              w.element(node.raw().inputs[0], index));
}

/// A move between depth and space is a transposition of the image seen with six axes.
Code shuffle_blocks(Writer& w, const NodeView& node, const Code& index) {
  const Sizes x = node.input(0).sizes(), y = node.output().sizes();
  const int64_t block = node.int_attr("blocksize", 1);
  const Strides from = node.op() == "SpaceToDepth"
                           ? Strides::dense({x[0], x[1], y[2], block, y[3], block}).permuted({0, 3, 5, 1, 2, 4})
                       : node.string_attr("mode", "DCR") == "DCR"
                           ? Strides::dense({x[0], block, block, y[1], x[2], x[3]}).permuted({0, 3, 4, 1, 5, 2})
                           : Strides::dense({x[0], y[1], block, block, x[2], x[3]}).permuted({0, 1, 4, 2, 5, 3});
  return w.element({node.raw().inputs[0], from}, index);
}

/// AppendToCache(fresh, starts, total, past?): each sequence's first `starts` entries of `past`, then `fresh`, then
/// zeros.
Code append_to_cache(Writer& w, const NodeView& node, const Code& index) {
  constexpr size_t kStarts = 1, kTotal = 2, kPast = 3;
  const Sizes y = node.output().sizes();
  const int64_t fresh = node.input(0).shape[2], past = node.has_input(kPast) ? node.input(kPast).shape[2] : 0;
  const std::vector<Code> at = w.coordinates(index, {y[0] * y[1], y[2], y[3]});
  const Code start = w.element(node.raw().inputs[kStarts], w.let_int(code("$ / $", at[0], w.number(y[1]))));
  const Code result = w.let(type_name(node.output().dtype), "0"), size = w.number(y[3]);
  const auto take = [&](size_t input, const Code& length, const Code& token) {
    const Code from = w.let_int(code("($ * $ + $) * $ + $", at[0], length, token, size, at[2]));
    w.line("$ = $;", result, w.element(node.raw().inputs[input], from));
  };
  const int64_t latest = std::min(past, list_from(node, "", kTotal).front() - fresh);
  w.block(code("if ($ < 0 || $ > $)", start, start, w.number(latest)), [&] { w.fail(kBeyondCache); });
  if (past > 0) w.block(code("else if ($ < $)", at[1], start), [&] { take(kPast, w.number(past), at[1]); });
  const Code length = w.number(fresh);
  w.block(code("else if ($ < $ + $)", at[1], start, length), [&] { take(0, length, code("$ - $", at[1], start)); });
  return result;
}

}  // namespace

void add_gathers(Operators& operators) {
  operators["Concat"] = {.offer = offer_concat, .element = concat, .pieces = concat_by_parts};
  operators["Gather"] = {.offer = offer_gather, .view = picked_slice, .element = gather};
  for (const char* op : {"DepthToSpace", "SpaceToDepth"})
    operators[op] = {.offer = offer_copy<0>, .element = shuffle_blocks};
  operators["twinrun::AppendToCache"] = {.offer = offer_copy<0b100>, .element = append_to_cache};
  operators["GatherElements"] = {.offer = offer_lookup, .element = gather_elements};
  operators["GatherND"] = {.offer = offer_lookup, .element = gather_nd};
  operators["Pad"] = {.offer = offer_pad, .element = pad};
  operators["Tile"] = {.offer = offer_tile, .element = tile};
  operators["Trilu"] = {.offer = offer_copy<0b10>, .element = trilu};
}

}  // namespace twinrun::gpu
