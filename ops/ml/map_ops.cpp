// Between maps and tensors.
#include <charconv>
#include <numeric>

#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/ml/scores.h"

namespace twinrun {
namespace {

void require_map(const ShapeContext& c) {
  const Value::Kind kind = c.type(0).kind;
  if (kind != Value::Kind::map && kind != Value::Kind::none)
    c.fail("'{}' is a {}; expected a map", c.input_name(0), kind);
}

void zip_map_shape(ShapeContext& c) {
  c.set_type(0, Type::sequence(DType::f32));
  const int64_t keys = class_labels(c).size();
  c.require_rank(0, 1, 2);
  if (feature_count(c) != keys)
    c.fail("'{}' has {} columns, but there are {} keys", c.input_name(0), feature_count(c), keys);
}

void zip_map_reference(ReferenceContext& c) {
  const Tensor keys = class_labels(c).tensor();
  std::vector<Value> maps;
  for (int64_t start = 0; start < c.input(0).size(); start += keys.size()) {
    Tensor values(DType::f32, keys.shape());
    copy_elements(values, 0, c.input(0), start, keys.size());
    maps.push_back(Value::map(keys, std::move(values)));
  }
  c.set_output(0, Value::sequence(std::move(maps), DType::f32));
}

ListAttribute vocabulary_of(const NodeView& c) { return {c, {"string_vocabulary", "int64_vocabulary"}}; }

void dict_vectorizer_shape(ShapeContext& c) {
  require_map(c);
  c.set_dims(0, {1, vocabulary_of(c).size()});
}

/// Keys outside the vocabulary are dropped, as scikit-learn drops them.
void dict_vectorizer_reference(ReferenceContext& c) {
  const Value& map = c.value(0);
  if (map.map_keys().size() == 0) return;
  vocabulary_of(c).require_comparable(map.map_keys().dtype());
  const std::vector<int64_t> positions = positions_in(map.map_keys(), vocabulary_of(c).tensor());
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    if (positions[i] >= 0) copy_elements(c.output(), i, map.map_values(), positions[i]);
  }
}

bool is_sparse(const NodeView& c) { return c.choice_attr("map_form", {"DENSE", "SPARSE"}) == 1; }

void cast_map_shape(ShapeContext& c) {
  constexpr DType kTargets[] = {DType::f32, DType::string, DType::i64};
  require_map(c);
  c.set_dtype(0, kTargets[c.choice_attr("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})]);
  c.set_dims(0, {1, is_sparse(c) ? Dim(c.int_attr("max_map", 1)) : Dim::symbol()});
}

/// Reads the number that `text` starts with.
template <class T>
T leading_number(const NodeView& c, const std::string& text) {
  const char* start = text.data() + std::min(text.find_first_not_of(" +"), text.size());
  T number{};
  if (std::from_chars(start, text.data() + text.size(), number).ec != std::errc()) {
    c.fail("the string '{}' is not a number", text);
  }
  return number;
}

void cast_element(const NodeView& c, Tensor& to, int64_t position, const Tensor& from, int64_t source) {
  if (to.dtype() == from.dtype()) {
    copy_elements(to, position, from, source);
  } else if (to.dtype() == DType::string) {
    to.values<std::string>()[position] = std::to_string(get_double(from, source));
  } else if (from.dtype() != DType::string) {
    set_double(to, position, get_double(from, source));
  } else if (to.dtype() == DType::i64) {
    set_int(to, position, leading_number<int64_t>(c, from.values<std::string>()[source]));
  } else {
    set_double(to, position, leading_number<double>(c, from.values<std::string>()[source]));
  }
}

void cast_map_reference(ReferenceContext& c) {
  const Value& map = c.value(0);
  if (!is_integer(map.map_keys().dtype())) c.fail("its keys are {}; expected int64", map.map_keys().dtype());
  const std::vector<int64_t> keys = to_ints(map.map_keys());
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t entry) { return keys[entry]; });

  Tensor y(c.output_type(0).dtype, {1, is_sparse(c) ? c.int_attr("max_map", 1) : std::ssize(keys)});
  if (y.dtype() == DType::string) std::ranges::fill(y.values<std::string>(), "0");
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    const int64_t position = is_sparse(c) ? keys[order[i]] : i;
    if (position < 0 || position >= y.size()) c.fail("the key {} is out of range for max_map {}", position, y.size());
    cast_element(c, y, position, map.map_values(), order[i]);
  }
  c.set_output(0, y);
}

}  // namespace

void add_map_ops(OpRegistry& ops) {
  ops.add({.name = "ZipMap",
           .domain = kMlDomain,
           .attributes = "classlabels_int64s classlabels_strings",
           .types = {DType::f32},
           .shape = zip_map_shape,
           .reference = zip_map_reference,
           .error = moves_first});
  ops.add({.name = "DictVectorizer",
           .domain = kMlDomain,
           .attributes = "int64_vocabulary string_vocabulary",
           .types = {DType::f32, DType::f64, DType::i64, DType::string},
           .shape = dict_vectorizer_shape,
           .reference = dict_vectorizer_reference});
  ops.add({.name = "CastMap",
           .domain = kMlDomain,
           .attributes = "cast_to map_form max_map",
           .types = {DType::f32, DType::string},
           .shape = cast_map_shape,
           .reference = cast_map_reference});
}

}  // namespace twinrun
