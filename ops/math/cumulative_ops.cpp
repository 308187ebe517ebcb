// Running sums and products along an axis.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

void cumulative_shape(ShapeContext& c) {
  c.require_type(1, kIndices);
  same_shape(c);
  c.axis(c.int_scalar(1), c.rank(0));
}

/// Integers are combined as `Total` = uint64_t, so that they wrap.
template <class Total, class T, class Combine>
void accumulate(ReferenceContext& c, std::vector<T> values, Total identity, Combine combine) {
  const auto [outer, length, inner] = split_at(c.shape(0), c.axis(c.int_scalar(1), c.rank(0)));
  const bool exclusive = c.flag_attr("exclusive"), reverse = c.flag_attr("reverse");
  for (int64_t lane = 0; lane < outer * inner && length > 0; ++lane) {
    T* first = values.data() + lane / inner * length * inner + lane % inner;
    Total total = identity;
    for (int64_t step = 0; step < length; ++step) {
      T& value = first[(reverse ? length - 1 - step : step) * inner];
      const Total before = std::exchange(total, combine(total, static_cast<Total>(value)));
      value = static_cast<T>(exclusive ? before : total);
    }
  }
  c.store(0, values);
}

template <class Combine>
void add_cumulative(OpRegistry& ops, std::string_view name, int since, int identity, Combine combine,
                    void (*error)(ErrorContext&)) {
  const auto reference = [=](ReferenceContext& c) {
    if (is_float(c.dtype(0))) return accumulate<double>(c, c.doubles(0), identity, combine);
    accumulate<uint64_t>(c, c.ints(0), identity, combine);
  };
  ops.add({.name = name,
           .since = since,
           .inputs = {2},
           .attributes = "exclusive reverse",
           .types = kNumbers,
           .shape = cumulative_shape,
           .reference = reference,
           .error = error});
}

void running_sum_error(ErrorContext& c) {
  if (!is_float(c.dtype(0)) || !c.is_exact_from(1)) return is_exact(c);
  bound_linear(c, {0});
}

}  // namespace

void add_cumulative_ops(OpRegistry& ops) {
  add_cumulative(ops, "CumSum", 11, 0, std::plus(), running_sum_error);
  add_cumulative(ops, "CumProd", 26, 1, std::multiplies(), [](ErrorContext& c) { c.use_coarse_rule(); });
}

}  // namespace twinrun
