// Operators that pick elements by their values.
#include <bit>
#include <map>
#include <numeric>

#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/tensor/top_k.h"

namespace twinrun {
namespace {

/// A complex tensor as its real and imaginary parts, which `tensor` must outlive. Any other as it is.
Tensor components(const Tensor& tensor) {
  if (!kComplex.contains(tensor.dtype())) return tensor;
  return Tensor::borrow(tensor.dtype() == DType::c64 ? DType::f32 : DType::f64, {tensor.size(), 2}, tensor.data());
}

int64_t float_key(double x) {
  if (std::isnan(x)) return std::numeric_limits<int64_t>::max();
  const auto magnitude = std::bit_cast<int64_t>(std::abs(x));
  return x < 0 ? -magnitude : magnitude;
}

/// Integers that compare as the elements do. All NaNs are equal, and above infinity.
std::vector<int64_t> sort_keys(const Tensor& tensor) {
  std::vector<int64_t> keys(tensor.size());
  if (tensor.dtype() == DType::string) {
    const std::span<const std::string> texts = tensor.values<std::string>();
    std::vector<std::string_view> sorted(texts.begin(), texts.end());
    std::ranges::sort(sorted);
    for (size_t i = 0; i < keys.size(); ++i) {
      keys[i] = std::ranges::lower_bound(sorted, std::string_view(texts[i])) - sorted.begin();
    }
  } else if (is_float(tensor.dtype())) {
    std::ranges::transform(to_doubles(tensor), keys.begin(), float_key);
  } else {
    const int64_t flip = tensor.dtype() == DType::u64 ? std::numeric_limits<int64_t>::min() : 0;
    std::ranges::transform(to_ints(tensor), keys.begin(), [flip](int64_t x) { return x ^ flip; });
  }
  return keys;
}

std::vector<int64_t> nonzero_positions(const Tensor& tensor) {
  const Tensor parts = components(tensor);
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < parts.size(); ++i) {
    const bool is_zero =
        parts.dtype() == DType::string ? parts.values<std::string>()[i].empty() : get_double(parts, i) == 0;
    const int64_t position = parts.size() > tensor.size() ? i / 2 : i;
    if (!is_zero && (positions.empty() || positions.back() != position)) positions.push_back(position);
  }
  return positions;
}

/// Compress and Unique work on the slices along `axis`, or without one on the elements of the flattened input.
struct Slices {
  Tensor tensor;
  int axis;

  explicit Slices(const ReferenceContext& c)
      : tensor(c.has_attr("axis") ? c.input(0) : c.input(0).reshaped({c.input(0).size()})),
        axis(c.axis(c.int_attr("axis", 0), tensor.rank())) {}

  int64_t count() const { return tensor.shape()[axis]; }

  Tensor take(const std::vector<int64_t>& chosen) const {
    const auto [outer, length, inner] = split_at(tensor.shape(), axis);
    Shape shape = tensor.shape();
    shape[axis] = std::ssize(chosen);
    Tensor result(tensor.dtype(), shape);
    for (int64_t i = 0; i * inner < result.size(); ++i) {
      copy_elements(result, i * inner, tensor, (i / shape[axis] * length + chosen[i % shape[axis]]) * inner, inner);
    }
    return result;
  }
};

Dims chosen_slices_dims(const ShapeContext& c, const Dim& count) {
  if (!c.has_attr("axis")) return {count};
  Dims dims = c.dims(0);
  dims[c.axis(c.int_attr("axis"), c.rank(0))] = count;
  return dims;
}

void compress_shape(ShapeContext& c) {
  c.require_type(1, kBool);
  c.require_rank(1, 1);
  c.set_dims(0, chosen_slices_dims(c, Dim::symbol()));
}

void compress_reference(ReferenceContext& c) {
  const Slices slices(c);
  const std::vector<int64_t> chosen = nonzero_positions(c.input(1));
  if (!chosen.empty()) checked_index(c, chosen.back(), slices.count());
  c.set_output(0, slices.take(chosen));
}

void nonzero_shape(ShapeContext& c) {
  c.set_dtype(0, DType::i64);
  c.set_dims(0, unknown_dims(2));
  c.set_dims(0, {c.rank(0), Dim::symbol()});
}

void nonzero_reference(ReferenceContext& c) {
  const Tensor& input = c.input(0);
  const std::vector<int64_t> positions = nonzero_positions(input);
  Tensor result(DType::i64, {input.rank(), std::ssize(positions)});
  const std::span<int64_t> coordinates = result.values<int64_t>();
  for (size_t i = 0; i < positions.size(); ++i) {
    const Shape index = unravel(positions[i], input.shape());
    for (size_t axis = 0; axis < index.size(); ++axis) coordinates[axis * positions.size() + i] = index[axis];
  }
  c.set_output(0, result);
}

void unique_shape(ShapeContext& c) {
  const Dim count = Dim::symbol();
  for (int output = 1; output <= 3; ++output) c.set_type(output, Type::tensor(DType::i64, Dims{count}));
  c.set_dims(2, unknown_dims(1));
  c.set_dims(0, chosen_slices_dims(c, count));
  c.set_dims(2, {c.has_attr("axis") ? c.dim(0, c.int_attr("axis")) : product(c.dims(0))});
}

void unique_reference(ReferenceContext& c) {
  const Slices slices(c);
  const std::vector<int64_t> keys = sort_keys(components(slices.tensor));
  const auto [outer, length, inner] = split_at(slices.tensor.shape(), slices.axis);
  const int64_t run = kComplex.contains(slices.tensor.dtype()) ? 2 * inner : inner;
  std::map<std::vector<int64_t>, std::vector<int64_t>> occurrences;
  for (int64_t i = 0; i < length; ++i) {
    std::vector<int64_t> key;
    for (int64_t row = 0; row < outer; ++row) {
      const auto first = keys.begin() + (row * length + i) * run;
      key.insert(key.end(), first, first + run);
    }
    occurrences[std::move(key)].push_back(i);
  }
  std::vector<std::vector<int64_t>> groups;
  groups.reserve(occurrences.size());
  for (auto& [key, group] : occurrences) groups.push_back(std::move(group));
  if (!c.flag_attr("sorted", true)) std::ranges::sort(groups);

  std::vector<int64_t> firsts, inverse(length), counts;
  for (const std::vector<int64_t>& group : groups) {
    for (int64_t i : group) inverse[i] = std::ssize(firsts);
    firsts.push_back(group.front());
    counts.push_back(std::ssize(group));
  }
  c.set_output(0, slices.take(firsts));
  c.set_output(1, Tensor::of({std::ssize(firsts)}, firsts));
  c.store(2, inverse);
  c.set_output(3, Tensor::of({std::ssize(counts)}, counts));
}

void top_k_shape(ShapeContext& c) {
  c.set_dtype(1, DType::i64);
  c.require_type(1, {DType::i64});
  Dims dims = c.dims(0);
  const int axis = c.axis(c.int_attr("axis", -1), c.rank(0));
  const auto set_length = [&](const Dim& length) {
    dims[axis] = length;
    for (int output : {0, 1}) c.set_dims(output, dims);
  };
  set_length(Dim::symbol());
  const int64_t k = top_k_of(c).k;
  const Dim& size = c.dims(0)[axis];
  if (k < 0 || (size.is_number() && k > size.number())) c.fail("k is {}, but axis {} has size {}", k, axis, size);
  set_length(k);
}

void top_k_reference(ReferenceContext& c) {
  const Tensor& input = c.input(0);
  const TopK top = top_k_of(c);
  const auto [outer, length, inner] = split_at(input.shape(), top.axis);
  const std::vector<int64_t> keys = sort_keys(input);
  Tensor& values = c.output();
  if (values.size() == 0) return;
  std::vector<int64_t> indices(values.size());
  std::vector<std::pair<int64_t, int64_t>> lane(length);
  for (int64_t i = 0; i < outer * inner; ++i) {
    const int64_t from = i / inner * length * inner + i % inner, to = i / inner * top.k * inner + i % inner;
    for (int64_t j = 0; j < length; ++j) lane[j] = {top.largest ? ~keys[from + j * inner] : keys[from + j * inner], j};
    std::partial_sort(lane.begin(), lane.begin() + top.k, lane.end());
    for (int64_t j = 0; j < top.k; ++j) {
      indices[to + j * inner] = lane[j].second;
      copy_elements(values, to + j * inner, input, from + lane[j].second * inner);
    }
  }
  c.store(1, indices);
}

/// The j-th of the results lies between the j-th of the inputs' lower ends and the j-th of their upper ends. Any index
/// is right whose element may lie there. With exact inputs, the standard's rule for ties leaves one answer.
void top_k_error(ErrorContext& c) {
  is_monotonic(c);
  for (int i = 0; i < c.output_count(); ++i) c.bound(i).tipping = i == 1 ? Tipping::tie : Tipping::none;
  const int64_t k = top_k_of(c).k, length = c.shape(0)[top_k_of(c).axis];
  const int64_t inner = split_at(c.shape(0), top_k_of(c).axis).inner;
  const bool is_sorted = c.flag_attr("sorted", true) || k < 2, is_exact = c.is_exact_from(0);
  if ((is_sorted && is_exact) || c.bound().is_unknown) return;
  const Balls x(c.bounded(0)), y({c.output(), c.bound().radii});
  // Whether `element` may stand at position `i`, which without sorting is wherever it may stand in that lane.
  const auto fits = [=](const Ball& element, int64_t i) {
    const int64_t first = is_sorted ? i : i / (k * inner) * k * inner + i % inner;
    for (int64_t j = 0; j < (is_sorted ? 1 : k); ++j) {
      if (const Ball place = y[first + j * inner];
          element.overlaps(place) || float_distance(element.mid, place.mid) == 0)
        return true;
    }
    return false;
  };
  if (!is_sorted) {
    c.bound().radii = uniform_radii(c.output(), kOpen);
    c.bound().admits = [=](const Tensor& got, int64_t i) { return fits({get_double(got, i)}, i); };
  }
  if (!c.has_output(1)) return;
  c.bound(1).radii = uniform_radii(c.output(1), kOpen);
  c.bound(1).admits = [=](const Tensor& got, int64_t i) {
    const int64_t index = get_int(got, i), first = i / (k * inner) * k * inner + i % inner;
    for (int64_t other = first; other < first + k * inner; other += inner) {
      if (other != i && get_int(got, other) == index) return false;
    }
    return index >= 0 && index < length && fits(x[(i / (k * inner) * length + index) * inner + i % inner], i);
  };
}

}  // namespace

void add_selection_ops(OpRegistry& ops) {
  ops.add({.name = "Compress",
           .since = 9,
           .inputs = {2},
           .attributes = "axis",
           .shape = compress_shape,
           .reference = compress_reference,
           .error = moves_first});
  ops.add({.name = "NonZero", .since = 9, .shape = nonzero_shape, .reference = nonzero_reference});
  ops.add({.name = "Unique",
           .since = 11,
           .outputs = {1, 4},
           .attributes = "axis sorted",
           .shape = unique_shape,
           .reference = unique_reference,
           .error = is_exact});
  OpDef top_k{.name = "TopK",
              .outputs = {1, 2},
              .attributes = "axis k",
              .types = kNumbers,
              .shape = top_k_shape,
              .reference = top_k_reference,
              .error = top_k_error};
  ops.add(top_k);
  top_k.since = 10;
  top_k.inputs = {2};
  top_k.attributes = "axis largest sorted";
  ops.add(top_k);
}

}  // namespace twinrun
