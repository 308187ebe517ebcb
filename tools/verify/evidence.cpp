#include "tools/verify/evidence.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "tools/verify/jitter.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// A real implementation rounds several times where the jitter rounds once.
constexpr double kRoundingsPerJitter = 8;
/// Trials in a row that account for nothing new, before the search ends. An edge tips in about one trial of three, and
/// so does the last of many elements.
constexpr int kIdleTrials = 24;
/// For a smooth function of which no element has been accounted for.
constexpr int kFruitlessTrials = 6;
/// This trial is in float64, for a fused step that is right where the model's own nodes overflow.
constexpr uint64_t kWideTrial = 3;

/// The elements that fail, by position.
std::vector<int64_t> failing_positions(const Tensor& expected, const Tensor& got, const Comparison& comparison) {
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double wanted = get_double(expected, i), error = float_distance(wanted, get_double(got, i));
    if (std::isinf(error) || error > comparison.atol + comparison.rtol * std::abs(wanted)) positions.push_back(i);
  }
  return positions;
}

/// For the indices of ArgMax, ArgMin or TopK: whether `got` picks other elements, each once, of the very same values.
bool picks_equal_values(const Node& node, const Tensor& input, const Tensor& expected, const Tensor& got) {
  const NodeView view(node);
  const auto [outer, length, inner] =
      split_at(input.shape(), view.axis(view.int_attr("axis", node.is("TopK") ? -1 : 0), input.rank()));
  const int64_t picks = got.size() / (outer * inner);
  for (int64_t row = 0; row < outer * inner; ++row) {
    const int64_t before = row / inner, after = row % inner;
    const auto value_at = [&](int64_t index) { return get_double(input, (before * length + index) * inner + after); };
    std::set<int64_t> picked;
    for (int64_t pick = 0; pick < picks; ++pick) {
      const int64_t position = (before * picks + pick) * inner + after, index = get_int(got, position);
      if (index < 0 || index >= length || !picked.insert(index).second) return false;
      if (float_distance(value_at(index), value_at(get_int(expected, position))) != 0) return false;
    }
  }
  return true;
}

/// For MaxPool's indices: whether each of `got` holds the same value as the expected one, within a window's reach of
/// it.
bool pools_equal_values(const Node& node, const Tensor& input, const Tensor& expected, const Tensor& got) {
  const NodeView view(node);
  if (view.flag_attr("storage_order")) return false;
  const Shape &kernel = view.ints_attr("kernel_shape"), &dilations = view.ints_attr("dilations");
  for (int64_t i = 0; i < got.size(); ++i) {
    const int64_t wanted = get_int(expected, i), index = get_int(got, i);
    if (index == wanted) continue;
    if (std::min(index, wanted) < 0 || index >= input.size() || get_double(input, index) != get_double(input, wanted))
      return false;
    const Shape a = unravel(index, input.shape()), b = unravel(wanted, input.shape());
    for (size_t axis = 0; axis < a.size(); ++axis) {
      const int64_t reach = axis < 2 ? 0 : (kernel[axis - 2] - 1) * (dilations.empty() ? 1 : dilations[axis - 2]);
      if (std::abs(a[axis] - b[axis]) > reach) return false;
    }
  }
  return true;
}

bool is_exact_tie(const Replay& replay, const Wire* target, const Tensor& expected, const Tensor& got) {
  const Node* node = target->producer;
  if (node == nullptr) return false;
  const bool pools = node->is("MaxPool") && target == node->output(1);
  if (!pools && !node->is("ArgMax") && !node->is("ArgMin") && !(node->is("TopK") && target == node->output(1)))
    return false;
  const Tensor input = replay.evaluate(replay.cone_of({node->inputs[0]}))[0].tensor();
  return (pools ? pools_equal_values : picks_equal_values)(*node, input, expected, got);
}

Verdict sensitivity_of(const Cone& cone, DType result) {
  Verdict verdict = kFloats.contains(result) ? Verdict::ill_conditioned : Verdict::rounding_edge;
  for (const Node* node : cone.nodes) {
    if (cone.varies(*node)) verdict = std::min(verdict, sensitivity_of(*node));
  }
  return verdict;
}

/// Whether the interpreter, jittered, moves the element about as far as the backend has.
bool accounts_for(double wanted, double got, double trial, const Comparison& comparison, double roundings) {
  const double error = float_distance(wanted, got), moved = float_distance(wanted, trial);
  if (std::isinf(error) || std::isinf(moved)) return error == moved;
  return error <= comparison.atol + comparison.rtol * std::abs(wanted) + roundings * moved;
}

/// The search for evidence on one difference.
class Search {
 public:
  Search(const Replay& replay, const Difference& difference) : difference_(difference) {
    const auto& [target, expected, got, comparison] = difference;
    if (!comparison.mismatch.empty() || !expected.is_tensor() || kComplex.contains(expected.dtype())) return;
    std::vector<int64_t> failing = failing_positions(expected.tensor(), got.tensor(), comparison);
    // Integers beyond 2^53 can differ unseen by a double.
    if (std::ssize(failing) != comparison.failures) return;
    if (is_exact_tie(replay, target, expected.tensor(), got.tensor())) {
      finding_ = {Verdict::tie, message("{} of {} indices differ, and each picks an equal value", comparison.failures,
                                        comparison.elements)};
      return;
    }
    open_ = std::move(failing);
    kind_ = sensitivity_of(replay.cone_of({target}), expected.dtype());
  }

  const Wire* target() const { return difference_.target; }
  const Finding& finding() const { return finding_; }

  bool goes_on() const {
    const bool is_fruitless = is_smooth() && std::ssize(open_) == difference_.comparison.failures;
    return !open_.empty() && idle_ < (is_fruitless ? kFruitlessTrials : kIdleTrials);
  }

  /// A trial is of no use where a last bit has changed the result's very shape, or has made a node fail.
  void take(const Value* trial) {
    const Tensor &wanted = difference_.expected.tensor(), &got = difference_.got.tensor();
    const Comparison& comparison = difference_.comparison;
    ++trials_;
    ++idle_;
    if (trial == nullptr || trial->tensor().shape() != wanted.shape()) return;
    const size_t settled = std::erase_if(open_, [&](int64_t i) {
      return accounts_for(get_double(wanted, i), get_double(got, i), get_double(trial->tensor(), i), comparison,
                          is_smooth() ? kRoundingsPerJitter : 1);
    });
    if (settled > 0) idle_ = 0;
    if (!open_.empty()) return;
    finding_ = {
        kind_, message("{} of {} elements differ, and last-bit changes move each as far in the interpreter ({} trials)",
                       comparison.failures, comparison.elements, trials_)};
  }

 private:
  bool is_smooth() const { return kind_ == Verdict::ill_conditioned; }

  const Difference& difference_;
  std::vector<int64_t> open_;  ///< The failing elements that nothing has accounted for yet.
  Verdict kind_ = Verdict::wrong;
  int trials_ = 0, idle_ = 0;
  Finding finding_;
};

/// Empty where a last bit makes a node fail.
std::vector<Value> jittered(const Replay& replay, std::vector<const Wire*> targets, const Evaluator& evaluator) {
  try {
    return replay.evaluate(replay.cone_of(std::move(targets)), evaluator);
  } catch (const ModelError&) {
    return {};
  }
}

}  // namespace

Verdict sensitivity_of(const Node& node) {
  static const std::set<std::string_view> rankings{"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"};
  static const std::set<std::string_view> edges{"Ceil",
                                                "DynamicQuantizeLinear",
                                                "DynamicQuantizeMatMul",
                                                "Floor",
                                                "Mod",
                                                "Round",
                                                "Sign",
                                                "ThresholdedRelu",
                                                "TreeEnsemble",
                                                "TreeEnsembleRegressor"};
  if (rankings.contains(node.op()) || (node.is("MaxPool") && node.output(1) != nullptr)) return Verdict::tie;
  const auto is_float_wire = [](const Wire* wire) { return wire != nullptr && kFloats.contains(wire->type.dtype); };
  const bool makes_discrete = is_float_wire(node.input(0)) && node.output() != nullptr && !is_float_wire(node.output());
  return makes_discrete || node.attribute("unit") != nullptr || edges.contains(node.op()) ? Verdict::rounding_edge
                                                                                          : Verdict::ill_conditioned;
}

std::vector<Finding> explain(const Replay& replay, std::span<const Difference> differences, double last_bits) {
  std::vector<Search> searches;
  searches.reserve(differences.size());
  for (const Difference& difference : differences) searches.emplace_back(replay, difference);

  for (uint64_t trial = 0; std::ranges::any_of(searches, &Search::goes_on); ++trial) {
    std::vector<const Wire*> targets;
    for (const Search& search : searches) {
      if (search.goes_on()) targets.push_back(search.target());
    }
    const std::vector<Value> values =
        jittered(replay, std::move(targets), trial == kWideTrial ? evaluate_in_float64 : make_jitter(trial, last_bits));
    size_t next = 0;
    for (Search& search : searches) {
      if (search.goes_on()) search.take(values.empty() ? nullptr : &values[next++]);
    }
  }

  std::vector<Finding> findings(searches.size());
  std::ranges::transform(searches, findings.begin(), &Search::finding);
  return findings;
}

}  // namespace twinrun
