// Replaces categories by what a table holds for them.
#include <numeric>

#include "ops/common/op.h"
#include "ops/ml/encoder.h"
#include "ops/ml/scores.h"

namespace twinrun {
namespace {

/// What stands for a key that the table lacks.
Tensor default_value(const NodeView& c, DType dtype) {
  if (c.has_attr("default_tensor")) {
    const Tensor& given = c.tensor_attr("default_tensor");
    if (given.size() != 1 || given.dtype() != dtype) {
      c.fail("'default_tensor' is {}; expected one {}", Type::of(given), dtype);
    }
    return given;
  }
  if (dtype == DType::string) return Tensor::of<std::string>({}, {c.string_attr("default_string", "_Unused")});
  if (is_float(dtype)) return tensor_from(dtype, {}, {c.float_attr("default_float", -0.0)});
  return tensor_from_ints(dtype, {}, {c.int_attr("default_int64", -1)});
}

void translate(ReferenceContext& c) {
  const auto [keys, values, fallback] = translation_of(c, c.dtype(0));
  const std::vector<int64_t> positions = positions_in(keys, c.input(0));
  Tensor& y = c.output();
  for (int64_t i = 0; i < y.size(); ++i) {
    copy_elements(y, i, positions[i] < 0 ? fallback : values, std::max<int64_t>(positions[i], 0));
  }
}

ListAttribute encoder_keys(const NodeView& c) {
  return {c, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"}};
}

ListAttribute encoder_values(const NodeView& c) {
  return {c, {"values_strings", "values_int64s", "values_floats", "values_tensor"}};
}

void label_encoder_shape(ShapeContext& c) {
  const ListAttribute keys = encoder_keys(c), values = encoder_values(c);
  require_length(c, values.name(), values.size(), keys.size());
  c.set_dtype(0, values.dtype());
  same_shape(c);
  keys.require_comparable(c.dtype(0));
}

/// For the operators that turn strings into integers, and integers into strings.
void two_way_shape(ShapeContext& c) {
  c.set_dtype(0, c.dtype(0) == DType::string ? DType::i64 : DType::string);
  same_shape(c);
}

ListAttribute categories_of(const NodeView& c) { return {c, {"cats_strings", "cats_int64s"}}; }

void one_hot_shape(ShapeContext& c) {
  c.set_dtype(0, DType::f32);
  Dims dims = c.dims(0);
  dims.emplace_back(categories_of(c).size());
  c.set_dims(0, std::move(dims));
  categories_of(c).require_comparable(is_float(c.dtype(0)) ? DType::i64 : c.dtype(0));
}

/// Floats are truncated to integers; a NaN is in no category.
void one_hot_reference(ReferenceContext& c) {
  const Tensor &x = c.input(0), categories = categories_of(c).tensor();
  const bool is_real = is_float(x.dtype()), allows_unknown = c.flag_attr("zeros", true);
  const std::vector<int64_t> positions = positions_in(categories, is_real ? Tensor::of(x.shape(), to_ints(x)) : x);
  const std::span y = c.output().values<float>();
  for (int64_t i = 0; i < x.size(); ++i) {
    if (positions[i] >= 0 && !(is_real && std::isnan(get_double(x, i)))) {
      y[i * categories.size() + positions[i]] = 1;
    } else if (!allows_unknown) {
      c.fail("'{}' is not among its categories",
             x.dtype() == DType::string ? x.values<std::string>()[i] : to_text(get_double(x, i)));
    }
  }
}

}  // namespace

Translation translation_of(const NodeView& node, DType input) {
  Translation t;
  if (node.node().def->since >= 2) {
    t = {encoder_keys(node).tensor(), encoder_values(node).tensor()};
  } else {
    // The first LabelEncoder numbers its classes. It goes either way, as a CategoryMapper does.
    const bool is_mapper = node.node().op() == "CategoryMapper";
    const std::vector<std::string>& strings = node.strings_attr(is_mapper ? "cats_strings" : "classes_strings");
    std::vector<int64_t> ints = is_mapper ? node.ints_attr("cats_int64s") : std::vector<int64_t>(strings.size());
    if (!is_mapper) std::iota(ints.begin(), ints.end(), 0);
    require_length(node, "cats_int64s", ints.size(), std::ssize(strings));
    t = {Tensor::of({std::ssize(strings)}, strings), Tensor::of({std::ssize(ints)}, ints)};
    if (input != DType::string) std::swap(t.keys, t.values);
  }
  t.fallback = default_value(node, t.values.dtype());
  return t;
}

void add_encoder_ops(OpRegistry& ops) {
  constexpr TypeSet kStringOrInt64{DType::string, DType::i64};
  ops.add({.name = "LabelEncoder",
           .domain = kMlDomain,
           .attributes = "classes_strings default_int64 default_string",
           .types = kStringOrInt64,
           .shape = two_way_shape,
           .reference = translate});
  ops.add({.name = "LabelEncoder",
           .domain = kMlDomain,
           .since = 2,
           .attributes = "default_float default_int64 default_string default_tensor keys_floats keys_int64s "
                         "keys_strings keys_tensor values_floats values_int64s values_strings values_tensor",
           .types = kFeatureTypes | TypeSet{DType::i16, DType::string},
           .shape = label_encoder_shape,
           .reference = translate});
  ops.add({.name = "CategoryMapper",
           .domain = kMlDomain,
           .attributes = "cats_int64s cats_strings default_int64 default_string",
           .types = kStringOrInt64,
           .shape = two_way_shape,
           .reference = translate});
  ops.add({.name = "OneHotEncoder",
           .domain = kMlDomain,
           .attributes = "cats_int64s cats_strings zeros",
           .types = kFeatureTypes | kString,
           .shape = one_hot_shape,
           .reference = one_hot_reference});
}

}  // namespace twinrun
