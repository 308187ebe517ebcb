// Prepares numeric features. Most of it is arithmetic that the standard operators already do.
#include "ops/common/op.h"
#include "ops/ml/scores.h"
#include "runtime/graph/expansion.h"

namespace twinrun {
namespace {

Wire* cast(Expansion& e, Wire* x, DType dtype) {
  return x->type.dtype == dtype ? x : e.add("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
}

Wire* cast_like(Expansion& e, Wire* x, Wire* like) {
  return like->type.dtype == DType::undefined ? e.add("CastLike", {x, like}) : cast(e, x, like->type.dtype);
}

/// A constant of the type of `x`, with one value for all of its features or one for each.
Wire* per_feature(Expansion& e, const ListAttribute& list, Wire* x) {
  if (list.size() == 1) return cast_like(e, e.constant(list.tensor().reshaped({})), x);
  if (x->type.rank() == 0 || (x->type.dims && x->type.dims->back().conflicts_with(list.size()))) {
    e.fail("'{}' has {} values, but '{}' has shape {}", list.name(), list.size(), e.input(0)->name, *x->type.dims);
  }
  return cast_like(e, e.constant(list.tensor()), x);
}

/// Each step rounds, as in ONNX Runtime: the trees that often follow can turn one ulp into another class.
std::vector<Wire*> expand_scaler(Expansion& e) {
  Wire* x = cast(e, e.input(0), e.input(0)->type.dtype == DType::f64 ? DType::f64 : DType::f32);
  if (e.has_attr("offset")) x = e.add("Sub", {x, per_feature(e, {e, {"offset"}}, x)});
  x = e.add("Mul", {x, e.has_attr("scale") ? per_feature(e, {e, {"scale"}}, x) : e.scalar_like(x, 1)});
  return {cast(e, x, DType::f32)};
}

std::vector<Wire*> expand_imputer(Expansion& e) {
  Wire* x = e.input(0);
  const ListAttribute imputed(e, {"imputed_value_floats", "imputed_value_int64s"});
  if (x->type.dtype != DType::undefined && is_float(x->type.dtype) != is_float(imputed.dtype())) {
    e.fail("'{}' is {}, which does not go with '{}'", x->name, x->type.dtype, imputed.name());
  }
  const Tensor replaced = is_float(imputed.dtype())
                              ? tensor_from(DType::f32, {}, {e.float_attr("replaced_value_float", 0)})
                              : tensor_from_ints(DType::i64, {}, {e.int_attr("replaced_value_int64", 0)});
  Wire* is_missing = std::isnan(get_double(replaced, 0)) ? e.add("IsNaN", {x})
                                                         : e.add("Equal", {x, cast_like(e, e.constant(replaced), x)});
  return {e.add("Where", {is_missing, per_feature(e, imputed, x), x})};
}

std::vector<Wire*> expand_binarizer(Expansion& e) {
  Wire* x = cast(e, e.input(0), e.input(0)->type.dtype == DType::f32 ? DType::f32 : DType::f64);
  return {cast_like(e, e.add("Greater", {x, e.scalar_like(x, e.float_attr("threshold", 0))}), e.input(0))};
}

std::vector<Wire*> expand_normalizer(Expansion& e) {
  constexpr std::string_view kReductions[] = {"ReduceMax", "ReduceL1", "ReduceL2"};
  const Type& type = e.input(0)->type;
  if (type.rank() > 2) e.fail("'{}' has shape {}; expected rank 1 to 2", e.input(0)->name, *type.dims);
  Wire* x = cast(e, e.input(0), type.dtype == DType::f32 ? DType::f32 : DType::f64);
  Wire* norm = e.add(kReductions[e.choice_attr("norm", {"MAX", "L1", "L2"})], {x, e.ints({-1})});
  Wire* divisor = e.add("Where", {e.add("Equal", {norm, e.scalar_like(x, 0)}), e.scalar_like(x, 1), norm});
  return {cast(e, e.add("Div", {x, divisor}), DType::f32)};
}

/// A vector counts as one row, and the indices as a list whatever their shape.
std::vector<Wire*> expand_extractor(Expansion& e) {
  Wire* x = e.input(0);
  if (x->type.rank() == 0) e.fail("'{}' is a scalar; expected rank 1 or more", x->name);
  if (x->type.rank() < 2) x = e.add("Expand", {x, e.ints({1, 1})});
  return {e.add("Gather", {x, e.add("Reshape", {e.input(1), e.ints({-1})})}, {{"axis", int64_t{-1}}})};
}

/// The rows of an input of FeatureVectorizer, and their length.
std::pair<Dim, Dim> as_rows(const ShapeContext& c, int input) {
  c.require_rank(input, 1, kMany);
  const Dims& dims = c.dims(input);
  return dims.size() == 1 ? std::pair(Dim(1), dims[0]) : std::pair(dims[0], product(std::span(dims).subspan(1)));
}

/// Rows are cut, or filled with zeros, to the declared width.
Dim vectorized_width(const ShapeContext& c, int input) {
  const std::vector<int64_t>& declared = c.ints_attr("inputdimensions");
  if (declared.empty()) return as_rows(c, input).second;
  require_length(c, "inputdimensions", declared.size(), c.input_count());
  if (declared[input] < 0) c.fail("'inputdimensions' holds {}", declared[input]);
  return declared[input];
}

void vectorizer_shape(ShapeContext& c) {
  c.set_type(0, Type::tensor(DType::f32, unknown_dims(2)));
  const Dim rows = as_rows(c, 0).first;
  Dim width = 0;
  for (int input = 0; input < c.input_count(); ++input) {
    c.require_type(input, kFeatureTypes);
    const Dim own_rows = as_rows(c, input).first;
    if (own_rows.conflicts_with(rows)) c.fail("'{}' has {} rows; expected {}", c.input_name(input), own_rows, rows);
    width = width + vectorized_width(c, input);
  }
  c.set_dims(0, {rows, width});
}

void vectorizer_reference(ReferenceContext& c) {
  Tensor& y = c.output();
  int64_t column = 0;
  for (int input = 0; input < c.input_count(); ++input) {
    const Tensor x = converted(c.input(input), DType::f32);
    const int64_t given = c.number(as_rows(c, input).second), width = c.number(vectorized_width(c, input));
    for (int64_t row = 0; row < y.shape()[0]; ++row) {
      copy_elements(y, row * y.shape()[1] + column, x, row * given, std::min(given, width));
    }
    column += width;
  }
}

}  // namespace

void add_feature_ops(OpRegistry& ops) {
  const auto add = [&](std::string_view name, std::string_view attributes, decltype(OpDef::expand) expand) {
    ops.add({.name = name,
             .domain = kMlDomain,
             .attributes = attributes,
             .types = kFeatureTypes,
             .expand = std::move(expand)});
  };
  add("Scaler", "offset scale", expand_scaler);
  add("Imputer", "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64", expand_imputer);
  add("Binarizer", "threshold", expand_binarizer);
  add("Normalizer", "norm", expand_normalizer);
  ops.add({.name = "ArrayFeatureExtractor",
           .domain = kMlDomain,
           .inputs = {2},
           .types = kFeatureTypes | kString,
           .expand = expand_extractor});
  ops.add({.name = "FeatureVectorizer",
           .domain = kMlDomain,
           .inputs = {1, kMany},
           .attributes = "inputdimensions",
           .types = kFeatureTypes,
           .shape = vectorizer_shape,
           .reference = vectorizer_reference});
}

}  // namespace twinrun
