#include "backends/cpu/attention/attention_operands.h"

#include "backends/common/fused/fused.h"
#include "runtime/core/minifloat.h"
#include "runtime/core/permutation.h"

namespace twinrun::cpu {
namespace {

Layout layout_of_keys(const KernelRequest& request, int input, const Shape& permutation) {
  // Keys of 16 bits are widened row by row.
  const bool has_dense_rows = outermost_axis(request.stored_layout(input)) != request.type(input).rank() - 1;
  return has_dense_rows || !is_half(request.type(input).dtype) ? layout_for_matrices(request, input, permutation)
                                                               : Layout::plain;
}

/// From [batch, queries] to a column for each sequence.
MatrixStack as_columns(const Shape& shape) {
  return {{shape[0], 1, shape[1], 1}, {shape[0] > 1 ? shape[1] : 0, 0, shape[1] > 1 ? 1 : 0, 0}};
}

}  // namespace

AttentionSettings::AttentionSettings(const KernelRequest& request)
    : perm_q(request.ints_attr("perm_q")),
      perm_k(request.ints_attr("perm_k")),
      perm_v(request.ints_attr("perm_v")),
      perm_y(inverse_of(request.ints_attr("perm_result"))),
      key_type(request.type(1).dtype),
      value_type(request.type(2).dtype),
      key_layout(layout_of_keys(request, 1, perm_k)),
      value_layout(layout_of_keys(request, 2, perm_v)),
      group(request.int_attr("group", 1)),
      alpha(static_cast<float>(request.float_attr("alpha", 1))),
      softcap(static_cast<float>(request.float_attr("softcap", 0))),
      has_mask(request.has_input(kAttentionMask)),
      has_ends(request.has_input(kAttentionEnds)),
      has_firsts(request.has_input(kAttentionFirsts)),
      zeroes_nan(request.flag_attr("zeroes_nan")),
      zeroes_blind_rows(request.flag_attr("zeroes_blind_rows")),
      skips_unseen_keys(request.flag_attr("skips_unseen_keys")),
      is_reproducible(request.is_reproducible()) {}

AttentionOperands::AttentionOperands(const AttentionSettings& settings, const std::function<Shape(int)>& shape_of,
                                     const Shape& result)
    : settings(settings),
      q(permuted(shape_of(0), settings.perm_q)),
      k(permuted(shape_of(1), settings.perm_k, settings.key_layout)),
      v(permuted(shape_of(2), settings.perm_v, settings.value_layout)),
      y(permuted(result, settings.perm_y)),
      mask(settings.has_mask ? permuted(shape_of(kAttentionMask), {}) : MatrixStack{}),
      ends_(settings.has_ends ? as_columns(shape_of(kAttentionEnds)) : MatrixStack{}),
      firsts_(settings.has_firsts ? as_columns(shape_of(kAttentionFirsts)) : MatrixStack{}),
      heads_(line_up_heads()) {}

WideStridedLoop AttentionOperands::line_up_heads() {
  const size_t rank = y.shape.size();
  Shape shape = batch_of(y.shape);
  std::vector<Shape> strides;
  for (MatrixStack* operand : {&y, &q, &k, &v, &mask, &ends_, &firsts_}) {
    if (operand->shape.empty()) {
      strides.emplace_back(rank, 0);
      continue;
    }
    operand->broadcast_to_rank(rank);
    Shape& own = strides.emplace_back(operand->strides);
    if (settings.group == 1) continue;
    // The heads of a group get an axis of their own, along which the keys and values stay.
    const bool is_shared = operand == &k || operand == &v;
    own[2] = is_shared ? 0 : own[1];
    own[1] *= is_shared ? 1 : settings.group;
  }
  if (settings.group > 1) shape = {shape[0], shape[1] / settings.group, settings.group};
  return {shape, strides};
}

bool AttentionOperands::is_regular() const {
  return k.rows() > 0 && keys() > 0 && v.rows() == keys() && q.rows() == y.rows() &&
         (!settings.has_mask || mask.columns() == keys());
}

AttentionHead AttentionOperands::head(const RunContext& r, int64_t index) const {
  const WideStridedLoop::Offsets at = heads_.offsets_of(index);
  return {.q = r.in(0) + at[1],
          .k = r.in<std::byte>(1) + at[2] * static_cast<int64_t>(byte_width(settings.key_type)),
          .v = r.in<std::byte>(2) + at[3] * static_cast<int64_t>(byte_width(settings.value_type)),
          .mask = settings.has_mask ? r.in(kAttentionMask) + at[4] : nullptr,
          .ends = settings.has_ends ? r.in<int64_t>(kAttentionEnds) + at[5] : nullptr,
          .firsts = settings.has_firsts ? r.in<int64_t>(kAttentionFirsts) + at[6] : nullptr,
          .y = r.out() + at[0]};
}

KeyRange AttentionOperands::visible_keys(const AttentionHead& head, int64_t query) const {
  const auto bound = [&](const int64_t* bounds, const MatrixStack& stack, int64_t fallback) {
    return bounds != nullptr ? std::clamp<int64_t>(bounds[query * stack.row_stride()], 0, keys()) : fallback;
  };
  return {bound(head.firsts, firsts_, 0), bound(head.ends, ends_, keys())};
}

KeyRange AttentionOperands::read_keys(const AttentionHead& head) const {
  if (!settings.skips_unseen_keys) return {0, keys()};
  KeyRange all{keys(), 0};
  for (int64_t query = 0; query < queries(); ++query) all.include(visible_keys(head, query));
  return {std::min(all.first, all.end), all.end};
}

}  // namespace twinrun::cpu
