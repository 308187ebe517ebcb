// Operators that draw random numbers.
#include <array>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "runtime/core/minifloat.h"
#include "runtime/core/threads.h"
#include "runtime/graph/expansion.h"

namespace twinrun {
namespace {

/// The standard library does not fix its distributions' output, so those are written here.
class Draws {
 public:
  /// Different streams of one seed do not overlap within 2^32 draws.
  explicit Draws(uint64_t seed, uint64_t stream = 0) : state_(seed + (stream << 32) * kStep) {}

  /// In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  /// Marsaglia's polar method, which gives two at a time.
  double normal() {
    if (spare_) return *std::exchange(spare_, std::nullopt);
    for (;;) {
      const auto [first, second] = std::bit_cast<std::array<int32_t, 2>>(next());
      const double x = first * 0x1p-31, y = second * 0x1p-31, square = x * x + y * y;
      if (square >= 1 || square == 0) continue;
      const double scale = std::sqrt(-2 * std::log(square) / square);
      spare_ = y * scale;
      return x * scale;
    }
  }

 private:
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15;

  /// SplitMix64, which unlike the standard's engines costs nothing to start at any place.
  uint64_t next() {
    uint64_t bits = state_ += kStep;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  uint64_t state_;
  std::optional<double> spare_;
};

/// Applies the attribute `dtype`, which stands in for input 0's type if there is no `fallback`.
void set_result_type(ShapeContext& c, TypeSet allowed, DType fallback = DType::undefined) {
  if (fallback == DType::undefined && !c.has_attr("dtype")) return c.require_type(0, allowed);
  const DType dtype = c.dtype_attr("dtype", fallback);
  if (!allowed.contains(dtype)) c.fail("dtype is {}; expected {}", dtype, allowed);
  c.set_dtype(0, dtype);
}

void given_shape(ShapeContext& c) {
  set_result_type(c, kFloats, DType::f32);
  if (!c.has_attr("shape")) c.fail("the attribute 'shape' is missing");
  c.set_dims(0, to_dims(c.ints_attr("shape")));
}

void like_shape(ShapeContext& c) {
  set_result_type(c, kFloats);
  same_shape(c);
}

void normal_reference(ReferenceContext& c) {
  const double mean = c.float_attr("mean", 0), scale = c.float_attr("scale", 1);
  constexpr int64_t kBlock = 1024, kWorkPerDraw = 16;
  std::vector<double> values(c.output().size());
  parallel_for(ceil_div(std::ssize(values), kBlock), kBlock * kWorkPerDraw,
               [&, seed = c.random_seed()](int64_t begin, int64_t end) {
                 for (int64_t block = begin; block < end; ++block) {
                   Draws draws(seed, block);
                   for (int64_t i = block * kBlock; i < std::min((block + 1) * kBlock, std::ssize(values)); ++i)
                     values[i] = mean + scale * draws.normal();
                 }
               });
  c.store(0, values);
}

void uniform_reference(ReferenceContext& c) {
  const double low = c.float_attr("low", 0), high = c.float_attr("high", 1);
  // Draws are cut to the result's precision, since rounding would carry some of them from [0, 1) up to 1.
  const double grain = epsilon_of(c.output().dtype()) / 2;
  Draws draws(c.random_seed());
  std::vector<double> values(c.output().size());
  for (double& value : values) value = low + (high - low) * (std::floor(draws.uniform() / grain) * grain);
  c.store(0, values);
}

void bernoulli_shape(ShapeContext& c) {
  set_result_type(c, kNumbers | kBool);
  same_shape(c);
}

void bernoulli_reference(ReferenceContext& c) {
  Draws draws(c.random_seed());
  std::vector<double> values = c.doubles(0);
  for (double& value : values) {
    if (!(value >= 0 && value <= 1)) c.fail("'{}' holds {}, which is no probability", c.input_name(0), value);
    value = draws.uniform() < value ? 1 : 0;
  }
  c.store(0, values);
}

void multinomial_shape(ShapeContext& c) {
  set_result_type(c, kIndices, DType::i32);
  c.require_rank(0, 2);
  c.set_dims(0, unknown_dims(2));
  c.set_dims(0, {c.dim(0, 0), c.int_attr("sample_size", 1)});
}

void multinomial_reference(ReferenceContext& c) {
  const int64_t classes = c.shape(0)[1], samples = c.output_shape()[1];
  std::vector<double> logits = c.doubles(0);
  Draws draws(c.random_seed());
  Tensor& result = c.output();
  for (int64_t row = 0; row * samples < result.size(); ++row) {
    const std::span<double> bounds = std::span(logits).subspan(row * classes, classes);
    const double peak = std::accumulate(bounds.begin(), bounds.end(), -kInfinity, max_or_nan);
    if (!std::isfinite(peak)) c.fail("row {} of '{}' is no distribution: its peak is {}", row, c.input_name(0), peak);
    double total = 0;
    for (double& bound : bounds) bound = total += std::exp(bound - peak);
    for (int64_t i = 0; i < samples; ++i) {
      set_int(result, row * samples + i, std::ranges::upper_bound(bounds, draws.uniform() * total) - bounds.begin());
    }
  }
}

/// Until opset 7 an attribute chose the mode. From then until opset 12 nothing in a model could ask for training.
bool trains_by_attribute(const NodeView& dropout) { return dropout.opset() < 7 && !dropout.flag_attr("is_test"); }

void dropout_shape(ShapeContext& c) {
  if (c.opset() >= 10) c.set_dtype(1, DType::boolean);
  c.require_type(1, kFloats | kTinyFloats);
  c.require_type(2, kBool);
  for (int output : {0, 1}) c.set_dims(output, c.dims(0));
}

void dropout_reference(ReferenceContext& c) {
  std::vector<double> mask(c.input(0).size(), 1);
  if (c.has_input(2) ? c.int_scalar(2) != 0 : trains_by_attribute(c)) {
    const double ratio = c.has_input(1) ? c.scalar(1) : c.float_attr("ratio", 0.5);
    if (!(ratio >= 0 && ratio < 1)) c.fail("the ratio is {}, but must be in [0, 1)", ratio);
    Draws draws(c.random_seed());
    std::vector<double> values = c.doubles(0);
    for (size_t i = 0; i < values.size(); ++i) {
      mask[i] = draws.uniform() >= ratio ? 1 : 0;
      values[i] *= mask[i] / (1 - ratio);
    }
    c.store(0, values);
  } else {
    c.set_output(0, c.input(0));
  }
  c.store(1, mask);
}

std::vector<Wire*> expand_dropout(Expansion& e) {
  if (trains_by_attribute(e)) return {};
  if (e.has_input(2)) {
    const Tensor* training = e.input(2)->type.constant();
    if (training == nullptr || training->size() != 1 || get_int(*training, 0) != 0) return {};
  }
  if (!e.has_output(1)) return {e.add("Identity", {e.input(0)})};
  // Old exporters name a mask that nothing reads. It gets a stand-in, which goes with the other unused nodes.
  if (e.node().output(1)->use_count() > 0) return {};
  return {e.add("Identity", {e.input(0)}), e.add("Identity", {e.input(0)})};
}

void add_random(OpRegistry& ops, OpDef def) {
  def.is_random = true;
  ops.add(std::move(def));
}

}  // namespace

void add_random_ops(OpRegistry& ops) {
  add_random(ops, {.name = "RandomNormal",
                   .inputs = {0},
                   .attributes = "dtype mean scale seed shape",
                   .types = kFloats,
                   .shape = given_shape,
                   .reference = normal_reference});
  add_random(ops, {.name = "RandomNormalLike",
                   .attributes = "dtype mean scale seed",
                   .shape = like_shape,
                   .reference = normal_reference});
  add_random(ops, {.name = "RandomUniform",
                   .inputs = {0},
                   .attributes = "dtype high low seed shape",
                   .types = kFloats,
                   .shape = given_shape,
                   .reference = uniform_reference});
  add_random(ops, {.name = "RandomUniformLike",
                   .attributes = "dtype high low seed",
                   .shape = like_shape,
                   .reference = uniform_reference});
  add_random(ops, {.name = "Bernoulli",
                   .since = 15,
                   .attributes = "dtype seed",
                   .types = kFloats,
                   .shape = bernoulli_shape,
                   .reference = bernoulli_reference});
  add_random(ops, {.name = "Multinomial",
                   .since = 7,
                   .attributes = "dtype sample_size seed",
                   .types = kFloats,
                   .shape = multinomial_shape,
                   .reference = multinomial_reference});
  const auto add_dropout = [&](int since, Arity inputs, std::string_view attributes) {
    add_random(ops, {.name = "Dropout",
                     .since = since,
                     .inputs = inputs,
                     .outputs = {1, 2},
                     .attributes = attributes,
                     .types = kFloats | kTinyFloats,
                     .shape = dropout_shape,
                     .reference = dropout_reference,
                     .error = [](ErrorContext& c) { c.use_coarse_rule(); },
                     .expand = expand_dropout});
  };
  add_dropout(1, {1}, "consumed_inputs is_test ratio");
  add_dropout(7, {1}, "ratio");
  add_dropout(12, {1, 3}, "seed");
}

}  // namespace twinrun
