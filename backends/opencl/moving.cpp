// Operators that only move elements, of any type of 1, 2, 4 or 8 bytes.
#include <cstring>

#include "operators.h"

namespace twinrun::opencl {
namespace {

constexpr const char* kCopy = R"(
kernel void run(Space space, global T* y, View to, global const T* x, View from) {
  const int i = get_global_id(0);
  if (i < space.count) y[place(space, to, i)] = x[place(space, from, i)];
})";

constexpr const char* kFill = R"(
kernel void run(int count, global T* y, ulong bits) {
  if (get_global_id(0) < count) y[get_global_id(0)] = bits;
})";

constexpr const char* kGather = R"(
kernel void run(int count, global T* y, global const T* x, global const Index* indices, int picks, int length,
                int inner, global int* flag) {
  const int i = get_global_id(0), row = i / inner;
  if (i >= count) return;
  const long index = indices[row % picks];
  if (index < -length || index >= length) {
    *flag = 1;
    y[i] = 0;
  } else {
    y[i] = x[(row / picks * length + (index < 0 ? index + length : index)) * inner + i % inner];
  }
})";

/// Declares T as an unsigned type of the elements' size.
std::string for_elements(int32_t dtype) {
  static const std::map<int, std::string> names{{8, "uchar"}, {16, "ushort"}, {32, "uint"}, {64, "ulong"}};
  const auto name = names.find(plugin::bit_width(dtype));
  require(name != names.end(), "it moves only elements of 1, 2, 4 or 8 bytes");
  return "typedef " + name->second + " T;";
}

Strided whole(const TensorView& tensor) {
  narrow(tensor.size());
  return {tensor.data, strides_of(tensor.sizes())};
}

/// `HostInputs` has a bit for each input that holds sizes or axes.
template <uint64_t HostInputs>
Offer offer_copy(const NodeView& node) {
  for (size_t i = 0; i < node.output_count(); ++i) for_elements(node.output(i).dtype);
  return {.kernel = "copy.opencl", .host_inputs = HostInputs};
}

void transpose(Device& device, const NodeView& node) {
  const TensorView x = node.input(0), y = node.output();
  Sizes reversed(x.rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  Strided from{x.data};
  for (const int64_t axis : node.ints_attr("perm", reversed))
    from.strides.push_back(product(x.sizes(), from_front(axis, x.rank) + 1));
  copy(device, y.dtype, y.sizes(), whole(y), from);
}

void slice(Device& device, const NodeView& node) {
  const TensorView x = node.input(0), y = node.output();
  const Sizes starts = list_from(node, "starts", 1), axes = list_from(node, "axes", 3), steps = list_from(node, "", 4);
  Strided from = whole(x);
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = axes.empty() ? static_cast<int64_t>(i) : from_front(axes[i], x.rank), length = x.shape[axis];
    from.offset +=
        std::clamp<int64_t>(starts[i] < 0 ? starts[i] + length : starts[i], 0, length - 1) * from.strides[axis];
    if (!steps.empty() && y.shape[axis] > 1) from.strides[axis] *= steps[i];
  }
  copy(device, y.dtype, y.sizes(), whole(y), from);
}

void concat(Device& device, const NodeView& node) {
  const int64_t axis = from_front(node.int_attr("axis", 1), node.output().rank);
  Strided to = whole(node.output());
  for (size_t i = 0; i < node.input_count(); ++i) {
    const TensorView part = node.input(i);
    if (part.size() == 0) continue;
    copy(device, part.dtype, part.sizes(), to, whole(part));
    to.offset += part.shape[axis] * to.strides[axis];
  }
}

void split(Device& device, const NodeView& node) {
  const int64_t axis = from_front(node.int_attr("axis", 0), node.input(0).rank);
  Strided from = whole(node.input(0));
  for (size_t i = 0; i < node.output_count(); ++i) {
    const TensorView part = node.output(i);
    copy(device, part.dtype, part.sizes(), whole(part), from);
    from.offset += part.shape[axis] * from.strides[axis];
  }
}

void expand(Device& device, const NodeView& node) {
  const TensorView x = node.input(0), y = node.output();
  copy(device, y.dtype, y.sizes(), whole(y), {x.data, broadcast_strides(x.sizes(), y.rank)});
}

Offer offer_tile(const NodeView& node) {
  require(node.input(0).rank >= 0 && node.input(0).rank <= kMostRank / 2, "it tiles up to four axes");
  return offer_copy<0b110>(node);
}

void tile(Device& device, const NodeView& node) {
  const TensorView x = node.input(0), y = node.output();
  Sizes sizes;
  Strided from{x.data};
  for (int axis = 0; axis < x.rank; ++axis) {
    sizes.insert(sizes.end(), {y.shape[axis] / x.shape[axis], x.shape[axis]});
    from.strides.insert(from.strides.end(), {0, product(x.sizes(), axis + 1)});
  }
  copy(device, y.dtype, sizes, {y.data, strides_of(sizes)}, from);
}

Offer offer_pad(const NodeView& node) {
  require(node.opset() >= 11 && node.string_attr("mode", "constant") == "constant", "it pads only with a constant");
  return offer_copy<0b1110>(node);
}

void pad(Device& device, const NodeView& node) {
  const TensorView x = node.input(0), y = node.output();
  fill(device, y, node.has_input(2) && node.input(2).size() > 0 ? node.input(2).data : nullptr);
  const Sizes pads = list_from(node, "", 1), axes = list_from(node, "", 3);
  Sizes sizes = x.sizes();
  Strided to = whole(y), from = whole(x);
  for (size_t i = 0; i < pads.size() / 2; ++i) {
    const int64_t axis = axes.empty() ? static_cast<int64_t>(i) : from_front(axes[i], x.rank);
    const int64_t added = std::max<int64_t>(pads[i], 0), cut = added - pads[i];
    sizes[axis] = std::min(x.shape[axis] - cut, y.shape[axis] - added);
    if (sizes[axis] <= 0) return;
    to.offset += added * to.strides[axis];
    from.offset += cut * from.strides[axis];
  }
  copy(device, y.dtype, sizes, to, from);
}

void constant_of_shape(Device& device, const NodeView& node) {
  const TwinrunAttribute* value = node.attribute("value");
  fill(device, node.output(), value != nullptr && value->tensor != nullptr ? value->tensor->data : nullptr);
}

Offer offer_gather(const NodeView& node) {
  for_elements(node.output().dtype);
  return {"gather.opencl"};
}

void gather(Device& device, const NodeView& node) {
  const TensorView x = node.input(0), indices = node.input(1), y = node.output();
  const int64_t axis = from_front(node.int_attr("axis", 0), x.rank);
  narrow(x.size());
  device.launch(for_elements(y.dtype) + "typedef " + type_name(indices.dtype) + " Index;" + kGather, y.size(),
                {narrow(y.size()), y.data, x.data, indices.data, narrow(indices.size()), narrow(x.shape[axis]),
                 narrow(product(x.sizes(), axis + 1)), device.index_flag()});
}

}  // namespace

Sizes list_from(const NodeView& node, std::string_view attribute, size_t input) {
  if (!node.has_input(input)) return node.ints_attr(attribute);
  const TensorView list = node.input(input);
  const auto widened = [](const auto elements) { return Sizes(elements.begin(), elements.end()); };
  return list.dtype == TWINRUN_INT32 ? widened(list.elements<int32_t>()) : widened(list.elements<int64_t>());
}

void copy(Device& device, int32_t dtype, const Sizes& sizes, const Strided& to, const Strided& from) {
  const auto [space, views] = walk(sizes, {to, from});
  device.launch(kIndexing + for_elements(dtype) + kCopy, space.count,
                {space, to.buffer, views[0], from.buffer, views[1]});
}

void fill(Device& device, const TensorView& tensor, const void* element) {
  cl_ulong bits = 0;
  if (element != nullptr) std::memcpy(&bits, element, plugin::bit_width(tensor.dtype) / 8);
  device.launch(for_elements(tensor.dtype) + kFill, tensor.size(), {narrow(tensor.size()), tensor.data, bits});
}

void add_moving_operators(Operators& operators) {
  operators.insert({{"Concat", {offer_copy<0>, concat}},
                    {"ConstantOfShape", {offer_copy<0b1>, constant_of_shape}},
                    {"Expand", {offer_copy<0b10>, expand}},
                    {"Gather", {offer_gather, gather}},
                    {"Pad", {offer_pad, pad}},
                    {"Slice", {offer_copy<0b11110>, slice}},
                    {"Split", {offer_copy<0b10>, split}},
                    {"Tile", {offer_tile, tile}},
                    {"Transpose", {offer_copy<0>, transpose}}});
}

}  // namespace twinrun::opencl
