#include "tools/verify/finding.h"

#include "tools/verify/bound_check.h"

namespace twinrun {
namespace {

/// A bound that has been carried through more sums than this can be far wider than any real error.
constexpr int kFewSums = 2;

std::string evidence_for(Verdict verdict, const BoundCheck& check) {
  const Comparison& c = check.comparison;
  if (c.unbounded == c.elements) return "its result differs, and has no bound";
  if (verdict == Verdict::ill_conditioned) {
    return message(
        "{} of {} elements are beyond the default tolerance, but within the bounds that their own terms give",
        check.beyond_tolerance, c.elements);
  }
  return message("{} of {} elements differ, each by an answer that some input within its bound gives", check.different,
                 c.elements);
}

bool is_near(const Bounded& expected, const Value& got, double rtol) {
  return compare(expected.value, got, {.rtol = rtol, .ignores_masks = true}).ok();
}

}  // namespace

void Finding::add(Finding other) {
  const auto rank = [](const Finding& f) {
    return std::tuple(f.verdict, f.comparison.relative_rms_error, f.comparison.elements);
  };
  if (rank(other) > rank(*this)) std::swap(*this, other);
  if (other.sensitivity) sensitivity = std::min(*other.sensitivity, sensitivity.value_or(kOpen));
  comparison.share_of_bound = std::max(comparison.share_of_bound, other.comparison.share_of_bound);
  is_bounded = is_bounded && other.is_bounded;
  is_inconclusive = is_inconclusive || other.is_inconclusive;
  is_unexplained = is_unexplained || other.is_unexplained;
  tipping = std::max(tipping, other.tipping);
}

Verdict verdict_of(Tipping tipping) {
  return tipping == Tipping::tie    ? Verdict::tie
         : tipping == Tipping::edge ? Verdict::rounding_edge
                                    : Verdict::ill_conditioned;
}

Finding find(const Bounded& expected, const Value& got, const std::vector<const Node*>& nodes,
             const StepCheckOptions& options, bool is_lowered) {
  double rtol = default_rtol(got.dtype());
  for (const Node* node : nodes) {
    if (node->output() != nullptr) rtol = std::max(rtol, default_rtol(node->output()->type.dtype));
  }
  const ToleranceOverride& given = options.tolerance;
  const bool excuses = !options.is_strict && (given.rtol > rtol || given.atol > 0);
  Tolerance tolerance{.rtol = rtol, .ignores_masks = true};
  if (options.is_strict) tolerance = {given.rtol.value_or(rtol), given.atol, /*ignores_masks=*/true};
  if (excuses) tolerance = {given.rtol > rtol ? *given.rtol : 0, given.atol, /*ignores_masks=*/true};
  const BoundCheck check = check_bounds(expected, got, tolerance, excuses);

  Finding finding{
      .comparison = check.comparison,
      .sensitivity = check.sensitivity,
      .is_bounded = check.sensitivity.has_value(),
      .is_inconclusive = check.different > 0 && (check.comparison.unbounded > 0 || expected.spread.sums > kFewSums),
      .tipping = expected.tipping == Tipping::none && expected.spread.has_jumps ? Tipping::edge : expected.tipping};
  if (options.is_strict && check.comparison.ok() && check.beyond_tolerance > 0)
    finding.comparison = compare(expected.value, got, tolerance);
  if (!finding.comparison.ok()) {
    finding.verdict = Verdict::wrong;
    finding.replayed = nodes;
  } else if (check.beyond_tolerance > 0 && !is_lowered && (!excuses || !is_near(expected, got, rtol))) {
    finding.verdict = verdict_of(finding.tipping);
    finding.evidence = evidence_for(finding.verdict, check);
    finding.is_unexplained = expected.is_unknown;
  }
  return finding;
}

}  // namespace twinrun
