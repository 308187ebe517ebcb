// Operators that ONNX Runtime had before the standard did, with small differences in their inputs.
#include "ops/microsoft/microsoft.h"

namespace twinrun {
namespace {

std::vector<Wire*> expand_to_standard(Expansion& e) {
  return {e.add(e.node().op(), e.node().inputs, e.node().attributes)};
}

std::vector<Wire*> expand_dims(Expansion& e) {
  return {e.add("Unsqueeze", {e.input(0), e.add("Reshape", {cast(e, e.input(1), DType::i64), e.ints({1})})})};
}

std::vector<Wire*> expand_gather_nd(Expansion& e) {
  return {e.add("GatherND", {e.input(0), cast(e, e.input(1), DType::i64)})};
}

std::vector<Wire*> expand_grid_sample(Expansion& e) {
  constexpr const char* kModes[] = {"linear", "nearest", "cubic"};
  Attributes attributes = attributes_named(e, "align_corners padding_mode");
  attributes.emplace_back("mode", std::string(kModes[e.choice_attr("mode", {"bilinear", "nearest", "bicubic"})]));
  return {e.add("GridSample", e.node().inputs, std::move(attributes))};
}

std::vector<Wire*> expand_range(Expansion& e) {
  return {e.add("Range", {e.input(0), e.input(1), e.has_input(2) ? e.input(2) : e.scalar_like(e.input(0), 1)})};
}

std::vector<Wire*> expand_unique(Expansion& e) {
  expect_rank(e, e.input(0), 1);
  const std::vector<Wire*> outputs = e.add_multiple("Unique", {e.input(0)}, 4, {{"sorted", int64_t{0}}});
  return {outputs[0], outputs[2], outputs[3]};
}

std::vector<Wire*> expand_integer_matmul(Expansion& e) {
  return {e.add("MatMul", {cast(e, e.input(0), DType::i32), cast(e, e.input(1), DType::i32)})};
}

}  // namespace

void add_forerunner_ops(OpRegistry& ops) {
  add_microsoft_op(ops, {.name = "ExpandDims", .inputs = {2}, .expand = expand_dims});
  add_microsoft_op(ops, {.name = "GatherND", .inputs = {2}, .expand = expand_gather_nd});
  add_microsoft_op(ops, {.name = "GridSample",
                         .inputs = {2},
                         .attributes = "align_corners mode padding_mode",
                         .types = kFloats,
                         .expand = expand_grid_sample});
  add_microsoft_op(ops,
                   {.name = "MatMulInteger16", .inputs = {2}, .types = {DType::i16}, .expand = expand_integer_matmul});
  add_microsoft_op(ops, {.name = "Pad", .inputs = {2, 3}, .attributes = "mode", .expand = expand_to_standard});
  add_microsoft_op(ops, {.name = "Range", .inputs = {2, 3}, .types = kNumbers, .expand = expand_range});
  add_microsoft_op(ops, {.name = "Trilu", .inputs = {1, 2}, .attributes = "upper", .expand = expand_to_standard});
  add_microsoft_op(ops, {.name = "Unique", .outputs = {1, 3}, .expand = expand_unique});
}

}  // namespace twinrun
