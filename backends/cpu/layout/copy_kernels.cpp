// Operators that only rearrange elements. Where the elements would stay in order, the output is a view.
#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/layout/strided_copy.h"
#include "backends/cpu/simd/rows.h"
#include "ops/tensor/concat.h"
#include "ops/tensor/strided.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {
namespace {

size_t width_of(const PrepareContext& c) { return byte_width(c.output_type(0).dtype); }

/// Output 0, in `layout`, is input 0 read with these strides.
Prepared read_with_strides(const PrepareContext& c, Layout layout, const Shape& strides, int64_t offset = 0) {
  const Shape shape = c.output_shape();
  const StridedCopy copy(shape, strides_of(shape, layout), strides, width_of(c));
  if (copy.is_contiguous() && element_count(shape) == element_count(c.shape(0))) return {.shares_input = 0};
  return {.run = [=](const RunContext& r) { copy(r.out<void>(), r.in<void>(0), 0, offset); }};
}

constexpr std::array<std::string_view, 5> kViews{"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"};

bool is_view(const Node& node) {
  return std::ranges::any_of(kViews, [&](std::string_view op) { return node.is(op); });
}

/// Whether a view seems to change only the spatial axes of an image.
bool keeps_channels(const Node& view) {
  const Type &from = view.input(0)->type, &to = view.output()->type;
  return from.rank() >= 3 && to.rank() >= 3 && byte_width(to.dtype) > 0 && (*from.dims)[1] == (*to.dims)[1] &&
         !(*from.dims)[0].conflicts_with((*to.dims)[0]);
}

Prepared prepare_channels_last_view(const PrepareContext& c) {
  const Shape from = c.shape(0), to = c.output_shape();
  if (from[0] == to[0]) return {.shares_input = 0};
  const StridedCopy to_plain(from, strides_of(from), strides_of(from, Layout::channels_last), width_of(c)),
      back(to, strides_of(to, Layout::channels_last), strides_of(to), width_of(c));
  const auto run = [=](const RunContext& r) {
    to_plain(r.scratch(), r.in<void>(0));
    back(r.out<void>(), r.scratch());
  };
  return {.run = run, .scratch_bytes = element_count(to) * width_of(c)};
}

Offer make_view(const KernelRequest& request) {
  if (request.layout(0) == Layout::plain || !keeps_channels(request.node()))
    return Kernel{.prepare = [](const PrepareContext&) { return Prepared{.shares_input = 0}; }};
  return Kernel{.prepare = prepare_channels_last_view,
                .input_layouts = {Layout::channels_last},
                .output_layout = Layout::channels_last};
}

Offer make_transpose(const KernelRequest& request) {
  // A move of the last axis to the channels' place needs no copy: the result is channels-last already.
  const Shape& perm = request.ints_attr("perm");
  const Layout from = request.stored_layout(0);
  const auto makes_an_image = [](const Node* reader) {
    return reader->is("Conv") || reader->is("FusedConv") || (is_view(*reader) && keeps_channels(*reader));
  };
  const bool is_image =
      perm.size() > 3 || (perm.size() == 3 && std::ranges::any_of(request.node().output()->consumers, makes_an_image));
  const bool to_channels =
      from == Layout::plain && is_image && std::ranges::is_sorted(memory_order(perm, Layout::channels_last));
  const Layout to = to_channels ? Layout::channels_last : Layout::plain;
  const auto prepare = [=](const PrepareContext& c) {
    const Shape stored = strides_of(c.shape(0), from);
    Shape strides;
    for (int64_t axis : permutation_of(c, c.rank(0))) strides.push_back(stored[axis]);
    return read_with_strides(c, to, strides);
  };
  return Kernel{.prepare = prepare, .input_layouts = {from}, .output_layout = to};
}

Prepared prepare_slice(const PrepareContext& c, Layout layout) {
  const std::vector<SliceRange> ranges = slice_ranges(c);
  Shape strides = strides_of(c.shape(0), layout);
  int64_t offset = 0;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    offset += ranges[axis].start * strides[axis];
    strides[axis] *= ranges[axis].step;
  }
  return read_with_strides(c, layout, strides, offset);
}

Prepared prepare_expand(const PrepareContext& c) {
  return read_with_strides(c, Layout::plain, broadcast_strides(c.shape(0), Layout::plain, c.output_shape()));
}

/// Each axis becomes two: the repetition, and the position within it.
Prepared prepare_tile(const PrepareContext& c) {
  const Shape input = c.shape(0), output = c.output_shape(), stored = strides_of(input);
  Shape shape, strides;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    shape.insert(shape.end(), {output[axis] / input[axis], input[axis]});
    strides.insert(strides.end(), {0, stored[axis]});
  }
  return {.run = [copy = StridedCopy(shape, strides_of(shape), strides, width_of(c))](const RunContext& r) {
    copy(r.out<void>(), r.in<void>(0));
  }};
}

Prepared prepare_fill(const PrepareContext& c) {
  const Tensor value = c.has_attr("value") ? c.tensor_attr("value") : Tensor(DType::f32, {});
  const StridedCopy fill({element_count(c.output_shape())}, {1}, {0}, width_of(c));
  return {.run = [=](const RunContext& r) { fill(r.out<void>(), value.data()); }};
}

/// The shape rule has worked out the answer.
Prepared prepare_shape(const PrepareContext& c) {
  const Tensor* sizes = c.output_type(0).constant();
  if (sizes == nullptr) return {};
  return {.run = [known = *sizes](const RunContext& r) { copy_contents(r.output(), known); }};
}

/// One input of a Concat or output of a Split, and where it lies in the whole.
struct Part {
  int index;
  int64_t offset;
  StridedCopy copy;
};

Prepared prepare_concat(const PrepareContext& c, Layout layout) {
  const Shape whole = strides_of(c.output_shape(), layout);
  const int axis = concat_axis(c, c.rank(0));
  std::vector<Part> parts;
  int64_t start = 0;
  for (int i = 0; i < c.input_count(); start += c.shape(i++)[axis]) {
    parts.push_back({i, start * whole[axis], {c.shape(i), whole, strides_of(c.shape(i), layout), width_of(c)}});
  }
  return {.run = [parts](const RunContext& r) {
    for (const Part& part : parts) part.copy(r.out<void>(), r.in<void>(part.index), part.offset);
  }};
}

Prepared prepare_split(const PrepareContext& c, Layout layout) {
  const Shape whole = strides_of(c.shape(0), layout);
  const int axis = c.axis(c.int_attr("axis", 0), c.rank(0));
  std::vector<Part> parts;
  int64_t start = 0;
  for (int i = 0; i < c.output_count(); start += c.output_shape(i++)[axis]) {
    const Shape shape = c.output_shape(i);
    if (c.has_output(i))
      parts.push_back({i, start * whole[axis], {shape, strides_of(shape, layout), whole, width_of(c)}});
  }
  return {.run = [parts](const RunContext& r) {
    for (const Part& part : parts) part.copy(r.out<void>(part.index), r.in<void>(0), 0, part.offset);
  }};
}

Prepared prepare_shuffle(const PrepareContext& c, Layout layout) {
  const auto [batch, channels, plane] = split_at(c.shape(0), 1);
  const int64_t groups = c.int_attr("groups"), each = channels / groups;
  if (layout == Layout::channels_last) {
    return {.run = [=](const RunContext& r) {
      parallel_for(batch * plane, channels, [&](int64_t begin, int64_t end) {
        simd::interleave(r.in(0) + begin * channels, r.out() + begin * channels, groups, each, end - begin);
      });
    }};
  }
  const Shape shape{batch, each, groups, plane};
  const StridedCopy copy(shape, strides_of(shape), {channels * plane, plane, each * plane, 1}, sizeof(float));
  return {.run = [=](const RunContext& r) { copy(r.out(), r.in(0)); }};
}

Offer make_shuffle(const KernelRequest& request) {
  const Layout layout = request.layout(0);
  return Kernel{.prepare = [layout](const PrepareContext& c) { return prepare_shuffle(c, layout); },
                .input_layouts = {layout},
                .output_layout = layout};
}

/// For a kernel whose data inputs and outputs take the layout of input 0.
Algorithm in_arriving_layout(Prepared (*prepare)(const PrepareContext&, Layout)) {
  return {"copy.strided", kWholeBytes, [prepare](const KernelRequest& request) -> Offer {
            const Layout layout = request.layout(0);
            const auto has_rank = [&](const Wire* input) { return input->type.rank() == request.type(0).rank(); };
            const bool joins = request.node().is("Concat");
            const Layout used = !joins || std::ranges::all_of(request.node().inputs, has_rank) ? layout : Layout::plain;
            return Kernel{.prepare = [=](const PrepareContext& c) { return prepare(c, used); },
                          .input_layouts = std::vector(joins ? request.input_count() : 1, used),
                          .output_layout = used};
          }};
}

}  // namespace

Kernel make_reorder_kernel(Layout from, Layout to) {
  return {.name = to == Layout::plain           ? "reorder.to_plain"
                  : to == Layout::channels_last ? "reorder.to_channels_last"
                                                : "reorder.to_growable",
          .prepare =
              [=](const PrepareContext& c) {
                return width_of(c) > 0 ? read_with_strides(c, to, strides_of(c.shape(0), from)) : Prepared{};
              },
          .input_layouts = {from},
          .output_layout = to};
}

void add_copy_kernels(KernelTable& table) {
  table.add({kViews.begin(), kViews.end()}, {"view", kAllTypes, make_view});
  table.add({"ChannelShuffle"}, {"copy.shuffle", kFloat32, make_shuffle});
  table.add({"Transpose"}, {"copy.strided", kWholeBytes, make_transpose});
  table.add({"Slice"}, in_arriving_layout(prepare_slice));
  table.add({"Concat"}, in_arriving_layout(prepare_concat));
  table.add({"Split"}, in_arriving_layout(prepare_split));
  table.add({"Shape", "Size"}, "copy.shape", {DType::i64}, prepare_shape);
  table.add({"Expand"}, "copy.strided", kWholeBytes, prepare_expand);
  table.add({"Tile"}, "copy.strided", kWholeBytes, prepare_tile);
  table.add({"ConstantOfShape"}, "copy.strided", kWholeBytes, prepare_fill);
}

}  // namespace twinrun::cpu
