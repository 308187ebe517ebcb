#include "backends/common/simplifications.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <ranges>

#include "ops/tensor/strided.h"
#include "runtime/core/shape.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/reference_context.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using namespace pattern;

/// A larger result is left to be computed in each run, rather than held for the session's life.
constexpr size_t kMostFoldedBytes = size_t{1} << 30;

std::vector<Wire*> as_constants(Patch& p, const std::vector<Value>& values) {
  std::vector<Wire*> constants;
  constants.reserve(values.size());
  for (const Value& value : values) constants.push_back(value.is_tensor() ? p.constant(value.tensor()) : nullptr);
  return constants;
}

Outcome fold_constants(Patch& p) {
  const Node& node = p.node();
  if (!is_pure(node)) return {};
  std::vector<const Value*> inputs;
  for (const Wire* input : node.inputs) {
    if (input != nullptr && !input->is_constant()) return {};
    inputs.push_back(input != nullptr ? &input->type.value : nullptr);
  }
  for (const Wire* output : node.outputs) {
    if (output == nullptr) continue;
    if (!output->type.is_tensor()) return {};
    const std::optional<Shape> shape = output->type.shape();
    if (shape && !inputs.empty() && storage_bytes(output->type.dtype, *shape) > kMostFoldedBytes)
      return decline("its result is too large to keep");
  }
  try {
    return as_constants(p, evaluate(node, inputs));
  } catch (const ModelError& error) {
    // The node may lie in a branch that never runs.
    return decline("{}", error.what());
  }
}

/// A target that is computed from the data's own sizes can often be written with Reshape's 0 and -1.
Outcome fold_reshape_target(Patch& p) {
  const Type &data = p.input(0)->type, &result = p.node().output()->type;
  if (!p.has_input(1) || !p.input(1)->type.sizes || !data.dims || !result.dims) return {};
  Shape target;
  for (int axis = 0; axis < result.rank(); ++axis) {
    const Dim& dim = (*result.dims)[axis];
    if (dim == 0) return {};
    target.push_back(dim.is_number() ? dim.number() : axis < data.rank() && dim == (*data.dims)[axis] ? 0 : -1);
  }
  // Beside a copied size, which may turn out to be 0, a -1 could be ambiguous.
  const int64_t unknown = std::ranges::count(target, -1), copied = std::ranges::count(target, 0);
  if (unknown > 1 || (unknown == 1 && copied > 0))
    return decline("its target {} needs the sizes of a run", *result.dims);
  // A computed size of 0 copies the data's, and then the model's own -1 takes up the difference.
  const Dims& sizes = *p.input(1)->type.sizes;
  const auto inferred = std::ranges::find(sizes, Dim(-1));
  if (unknown == 1 && inferred != sizes.end() && target[inferred - sizes.begin()] != -1 && !p.flag_attr("allowzero"))
    return decline("a size in its target may be 0");
  return p.add("Reshape", {p.input(0), p.ints(target)});
}

Outcome fold_shapes(Patch& p) {
  const Node& node = p.node();
  if (node.is("Reshape") && node.output()->type.constant() == nullptr) return fold_reshape_target(p);
  const auto is_variable = [](const Wire* input) { return input != nullptr && !input->is_constant(); };
  if (node.outputs.size() != 1 || node.output()->type.constant() == nullptr ||
      std::ranges::none_of(node.inputs, is_variable))
    return {};
  return p.constant(*node.output()->type.constant());
}

Outcome remove_identity(Patch& p) {
  const Node& node = p.node();
  const Type &before = node.input(0)->type, &after = node.output()->type;
  if (node.is("Identity")) return p.input(0);
  if (node.is("Cast") || node.is("CastLike")) {
    if (after.dtype == DType::undefined) return {};
    if (before.dtype == after.dtype) return p.input(0);
    if (node.is("Cast")) return {};
    Attributes attributes = node.attributes;
    attributes.emplace_back("to", static_cast<int64_t>(after.dtype));
    // The casts to the narrowest types changed their meaning between opsets.
    return kTinyFloats.contains(after.dtype) ? Outcome{} : p.add("Cast", {p.input(0)}, std::move(attributes));
  }
  if (node.is("Transpose"))
    return before.dims && std::ranges::is_sorted(permutation_of(p, before.rank())) ? p.input(0) : Outcome{};
  return before.dims && before.dims == after.dims ? p.input(0) : Outcome{};
}

Outcome merge_transposes(Patch& p) {
  const int rank = p["x"]->type.rank();
  if (rank < 0) return decline("the rank is unknown");
  const Shape first = permutation_of(NodeView(p.producer("inner")), rank);
  Shape merged;
  for (int64_t axis : permutation_of(p, rank)) merged.push_back(first[axis]);
  return std::ranges::is_sorted(merged) ? p["x"] : p.add("Transpose", {p["x"]}, {{"perm", merged}});
}

/// Exporters transpose the last two axes of a stack of matrices by way of one with a single batch axis.
Outcome transpose_stack(Patch& p) {
  const std::optional<Dims>&x = p["x"]->type.dims, &flat = p["flat"]->type.dims, &y = p.node().output()->type.dims;
  if (!x || !flat || !y || x->size() < 3 || flat->size() != 3 ||
      permutation_of(NodeView(p.producer("turned")), 3) != Shape{0, 2, 1})
    return {};
  Dims turned = *x;
  Shape perm(x->size());
  std::iota(perm.begin(), perm.end(), 0);
  std::iter_swap(perm.end() - 1, perm.end() - 2);
  std::iter_swap(turned.end() - 1, turned.end() - 2);
  if (turned != *y || !std::equal(flat->begin() + 1, flat->end(), x->end() - 2))
    return decline("{} may not become {} by a transpose", *x, *y);
  return p.add("Transpose", {p["x"]}, {{"perm", perm}});
}

/// What `operand` is a broadcast of: the input of an Expand, or the one number that fills a constant. Otherwise null.
Wire* before_broadcast(Patch& p, const Wire* operand) {
  if (const Node* expand = made_by(operand, "Expand")) return expand->input(0)->type.dims ? expand->input(0) : nullptr;
  const Tensor* constant = operand->type.constant();
  if (constant == nullptr || constant->size() < 2) return nullptr;
  const std::span<const float> values = constant->values<float>();
  if (std::memcmp(values.data(), values.data() + 1, values.size_bytes() - sizeof(float)) != 0) return nullptr;
  return p.constant(Tensor::of<float>({}, {values[0]}));
}

Outcome remove_broadcast(Patch& p) {
  std::vector<Wire*> inputs = p.node().inputs;
  if (inputs.size() != 2 || p.opset() < 8 || !is_float32(inputs[0]) || !is_float32(inputs[1])) return {};
  for (int i : {0, 1}) {
    Wire* smaller = fits_into(inputs[i], inputs[1 - i]) ? before_broadcast(p, inputs[i]) : nullptr;
    if (smaller == nullptr || !fits_into(smaller, inputs[1 - i])) continue;
    inputs[i] = smaller;
    return p.add_like(p.node(), inputs);
  }
  return {};
}

bool same_tensor(const Tensor& a, const Tensor& b) {
  constexpr size_t kMostComparedBytes = 256;
  return a.dtype() == b.dtype() && a.shape() == b.shape() && a.dtype() != DType::string &&
         a.byte_size() <= kMostComparedBytes && std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

bool same_input(const Wire* a, const Wire* b) {
  return a == b || (a != nullptr && b != nullptr && a->is_constant() && b->is_constant() &&
                    same_tensor(*a->type.constant(), *b->type.constant()));
}

bool same_attribute(const Attributes::value_type& a, const Attributes::value_type& b) {
  const auto same_value = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return same_tensor(value, std::get<T>(b.second));
    } else if constexpr (std::is_same_v<T, Type>) {
      return false;
    } else {
      return value == std::get<T>(b.second);
    }
  };
  return a.first == b.first && a.second.index() == b.second.index() && std::visit(same_value, a.second);
}

Outcome merge_duplicates(Patch& p) {
  const Node& node = p.node();
  const auto shared =
      std::ranges::find_if(node.inputs, [](const Wire* input) { return input != nullptr && !input->is_constant(); });
  if (shared == node.inputs.end() || !is_pure(node) || node.outputs.size() != 1) return {};
  const auto is_twin = [&](const Node* other) {
    return other != &node && other->def == node.def && other->opset == node.opset && other->outputs.size() == 1 &&
           std::ranges::equal(other->inputs, node.inputs, same_input) &&
           std::ranges::equal(other->attributes, node.attributes, same_attribute);
  };
  // Source ids follow the running order, so a twin with a lower one has run already. The search is cut short, so that
  // a value with thousands of readers does not make it quadratic.
  constexpr size_t kMostSearched = 64;
  for (const Node* other : (*shared)->consumers | std::views::take(kMostSearched)) {
    if (other->sources.back().id < node.sources.back().id && is_twin(other)) return other->output();
  }
  return {};
}

}  // namespace

Rewrite constant_folding(const PatchTest& stays_unfolded) {
  return {"fold-constants", {any()}, [stays_unfolded](Patch& p) {
            return stays_unfolded != nullptr && stays_unfolded(p) ? Outcome{} : fold_constants(p);
          }};
}

Rewrite duplicate_merging() { return {"merge-duplicates", {any()}, merge_duplicates}; }

RewritePass simplifications(const HasKernel& has_kernel, const PatchTest& stays_unfolded) {
  const auto decompose = [has_kernel](Patch& p) -> Outcome {
    if (!p.node().def->expand || has_kernel(p.node())) return {};
    try {
      return p.node().def->expand(p);
    } catch (const ModelError& error) {
      return decline("{}", error.what());
    }
  };
  return {
      constant_folding(stays_unfolded),
      {"fold-shapes", {any()}, fold_shapes},
      {"remove-identity",
       {op("Identity"), op("Cast"), op("CastLike"), op("Reshape"), op("Expand"), op("Transpose")},
       remove_identity},
      {"merge-transposes", {op("Transpose", {op("Transpose", {any("x")}).as("inner")})}, merge_transposes},
      {"merge-stack-transpose",
       {op("Reshape", {op("Transpose", {op("Reshape", {any("x")}).as("flat")}).as("turned")})},
       transpose_stack},
      {"remove-broadcast", {op("Add"), op("Sub"), op("Mul"), op("Div"), op("Max"), op("Min")}, remove_broadcast},
      duplicate_merging(),
      {"decompose", {any()}, decompose},
  };
}

}  // namespace twinrun
