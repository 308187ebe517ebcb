#include "tools/verify/jitter.h"

#include <cmath>
#include <limits>
#include <memory>
#include <random>
#include <set>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// Fast code flushes float32's denormals to 0, and with them a product of which one was a factor.
constexpr double kNearUnderflow = 128 * std::numeric_limits<float>::min();

/// Terms this large can overflow a partial sum, though not the whole one or its mean.
constexpr double kNearOverflow = std::numeric_limits<float>::max() / 128;

/// Given the same inputs, these have one right answer to the bit.
bool is_exact(const Node& node) {
  static const std::set<std::string_view> names{"Abs",
                                                "ArgMax",
                                                "ArgMin",
                                                "Cast",
                                                "CastLike",
                                                "Ceil",
                                                "Clip",
                                                "Concat",
                                                "Equal",
                                                "Expand",
                                                "Floor",
                                                "Gather",
                                                "GatherElements",
                                                "GatherND",
                                                "GlobalMaxPool",
                                                "Greater",
                                                "GreaterOrEqual",
                                                "Hardmax",
                                                "Less",
                                                "LessOrEqual",
                                                "Max",
                                                "MaxPool",
                                                "Min",
                                                "Neg",
                                                "NonZero",
                                                "Pad",
                                                "Range",
                                                "ReduceMax",
                                                "ReduceMin",
                                                "Relu",
                                                "Round",
                                                "Sign",
                                                "Slice",
                                                "Split",
                                                "Tile",
                                                "TopK",
                                                "Transpose",
                                                "Where"};
  return node.def->is_view || node.has_subgraphs() || names.contains(node.op());
}

/// On the sizes of their inputs, these give the sum of the sizes of their terms.
bool is_sum(const Node& node) {
  static const std::set<std::string_view> names{"AveragePool", "Conv",       "ConvTranspose",     "CumSum",
                                                "Einsum",      "Gemm",       "GlobalAveragePool", "MatMul",
                                                "Mean",        "ReduceMean", "ReduceSum",         "Sum"};
  return names.contains(node.op());
}

bool has_floats(const Value& value) { return value.is_tensor() && kFloats.contains(value.dtype()); }

/// The data, not an exponent or a scale that must stay what it is for the result to keep its kind or its shape.
bool may_move(const Node& node, size_t input) {
  return input == 0 || !(node.is("Pow") || node.is("Resize") || node.is("Upsample"));
}

/// A sum with Attention's mask rounds in the mask's last bit, even if that is a constant.
bool is_added_inside(const Node& node, size_t input) { return node.is("Attention") && input == 3; }

Tensor sizes_of(const Tensor& tensor) {
  std::vector<double> values = to_doubles(tensor);
  for (double& value : values) value = std::abs(value);
  return tensor_from(tensor.dtype(), tensor.shape(), values);
}

/// A convolution by transforms, such as Winograd's, gives a small sum the rounding error of a large one nearby.
Tensor spread(const Tensor& bounds) {
  constexpr int64_t kReach = 3;
  std::vector<double> values = to_doubles(bounds);
  for (int axis = 2; axis < bounds.rank(); ++axis) {
    const auto [outer, length, inner] = split_at(bounds.shape(), axis);
    const std::vector<double> before = values;
    for (int64_t i = 0; i < bounds.size(); ++i) {
      const int64_t at = i / inner % length;
      for (int64_t near = std::max<int64_t>(0, at - kReach); near <= std::min(length - 1, at + kReach); ++near) {
        const double bound = before[i + (near - at) * inner];
        if (bound < kNearOverflow) values[i] = std::max(values[i], bound);
      }
    }
  }
  return tensor_from(bounds.dtype(), bounds.shape(), values);
}

class Jitter {
 public:
  Jitter(uint64_t seed, double last_bits) : engine_(seed), at_the_ends_(seed % 2 == 0), last_bits_(last_bits) {}

  std::vector<Value> run(const Node& node, std::span<const Value* const> inputs, const std::vector<bool>& varying,
                         RunServices& services) {
    if (is_exact(node)) return evaluate(node, inputs, &services);
    const auto evaluate_with = [&](const auto& changed) {
      std::vector<Value> values(inputs.size());
      std::vector<const Value*> pointers(inputs.begin(), inputs.end());
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i] != nullptr && has_floats(*inputs[i]))
          pointers[i] = &(values[i] = changed(i, inputs[i]->tensor()));
      }
      return evaluate(node, pointers, &services);
    };
    std::vector<Value> results = evaluate_with([&](size_t i, const Tensor& input) {
      // Between its exact sums and its result, such a node rounds several times. Its scales and bias stand in for that.
      if (node.op().starts_with("Narrow") && input.dtype() == DType::f32) return nudged(nudged(nudged(nudged(input))));
      return (varying[i] && may_move(node, i)) || is_added_inside(node, i) ? nudged(input) : input;
    });
    if (is_sum(node) && has_floats(results[0])) {
      const std::vector<Value> bounds = evaluate_with([](size_t, const Tensor& input) { return sizes_of(input); });
      results[0] = with_sum_error(results[0].tensor(),
                                  node.is("Conv") && last_bits_ > 1 ? spread(bounds[0].tensor()) : bounds[0].tensor());
    }
    if (at_the_ends_ && is_pure(node) && has_floats(results[0]))
      results[0] = with_cancellation(results[0].tensor(), evaluate(node, inputs, &services)[0].tensor());
    for (Value& result : results) {
      if (has_floats(result)) result = with_overflows(nudged(result.tensor()));
    }
    return results;
  }

 private:
  /// NaNs and infinities do not come from rounding, and stay. A zero may have either sign.
  Tensor nudged(const Tensor& tensor) {
    Tensor result = tensor.clone();
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const double value = get_double(tensor, i);
      if (value == 0 && engine_() % 2 == 0) set_double(result, i, -value);
      if (value == 0 || !std::isfinite(value)) continue;
      set_bits(result, i, get_bits(tensor, i) + engine_() % 3 - 1);
      if (at_the_ends_ && tensor.dtype() == DType::f32 && std::abs(value) < kNearUnderflow) set_double(result, i, 0);
    }
    return result;
  }

  /// A result that is mostly rounding error may as well be exactly 0.
  Tensor with_cancellation(const Tensor& moved, const Tensor& unmoved) {
    Tensor result = moved.clone();
    for (int64_t i = 0; i < moved.size() && moved.shape() == unmoved.shape(); ++i) {
      const double value = get_double(unmoved, i), change = std::abs(get_double(moved, i) - value);
      if (std::isfinite(change) && change > std::abs(value) && engine_() % 2 == 0) set_double(result, i, 0);
    }
    return result;
  }

  /// A result next to overflow may have come by way of a value beyond it.
  Tensor with_overflows(Tensor tensor) {
    if (!at_the_ends_ || tensor.dtype() != DType::f32) return tensor;
    for (float& value : tensor.values<float>()) {
      if (std::abs(value) > kNearOverflow && engine_() % 2 == 0) value *= INFINITY;
    }
    return tensor;
  }

  /// The narrow types are summed in float32.
  Tensor with_sum_error(const Tensor& sums, const Tensor& bounds) {
    const double last_bit =
        sums.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
    std::vector<double> values = to_doubles(sums);
    for (int64_t i = 0; i < sums.size(); ++i) {
      const double error = last_bits_ * last_bit * get_double(bounds, i);
      if (std::isfinite(error)) values[i] += engine_() % 2 == 0 ? error : -error;
      if (at_the_ends_ && sums.dtype() == DType::f32 && std::isfinite(values[i]) &&
          get_double(bounds, i) > kNearOverflow)
        values[i] = std::array{HUGE_VAL, -HUGE_VAL, std::nan("")}[engine_() % 3];
    }
    return tensor_from(sums.dtype(), sums.shape(), values);
  }

  std::mt19937_64 engine_;
  bool at_the_ends_;
  double last_bits_;
};

}  // namespace

std::vector<Value> evaluate_in_float64(const Node& node, std::span<const Value* const> inputs,
                                       const std::vector<bool>& /*varying*/, RunServices& services) {
  const auto evaluate_as = [&](bool is_wide) {
    std::vector<Value> values(inputs.size());
    std::vector<const Value*> pointers(inputs.begin(), inputs.end());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr || !has_floats(*inputs[i]) || !kFloats.contains(node.inputs[i]->type.dtype)) continue;
      const DType dtype = is_wide ? DType::f64 : node.inputs[i]->type.dtype;
      pointers[i] = &(values[i] = tensor_from(dtype, inputs[i]->tensor().shape(), to_doubles(inputs[i]->tensor())));
    }
    return evaluate(node, pointers, &services);
  };
  try {
    return evaluate_as(is_pure(node));
  } catch (const ModelError&) {
    return evaluate_as(false);
  }
}

Evaluator make_jitter(uint64_t seed, double last_bits) {
  return [jitter = std::make_shared<Jitter>(seed, last_bits)](const Node& node, std::span<const Value* const> inputs,
                                                              const std::vector<bool>& varying, RunServices& services) {
    return jitter->run(node, inputs, varying, services);
  };
}

}  // namespace twinrun
