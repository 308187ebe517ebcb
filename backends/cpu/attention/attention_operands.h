// Where the operands of a FusedAttention lie, head by head.
#pragma once

#include <functional>

#include "backends/cpu/attention/masked_keys.h"
#include "backends/cpu/gemm/matrix_stack.h"
#include "backends/cpu/layout/strided_loop.h"

namespace twinrun::cpu {

/// What holds for all shapes.
struct AttentionSettings {
  explicit AttentionSettings(const KernelRequest& request);

  Shape perm_q, perm_k, perm_v, perm_y;
  DType key_type, value_type;
  Layout key_layout, value_layout;
  int64_t group;
  /// A `softcap` of 0 is none.
  float alpha, softcap;
  bool has_mask, has_ends, has_firsts;
  bool zeroes_nan, zeroes_blind_rows, skips_unseen_keys, is_reproducible;
};

/// One head of the queries. What the node lacks is null.
struct AttentionHead {
  const float* q;
  const std::byte *k, *v;
  const float* mask;
  const int64_t *ends, *firsts;
  float* y;
};

class AttentionOperands {
 public:
  /// `settings` must outlive this.
  AttentionOperands(const AttentionSettings& settings, const std::function<Shape(int input)>& shape_of,
                    const Shape& result);

  /// False for empty keys, for a mask that is broadcast along them, and for lengths that differ.
  bool is_regular() const;

  int64_t keys() const { return k.columns(); }
  int64_t queries() const { return y.rows(); }
  int64_t head_count() const { return heads_.size(); }
  AttentionHead head(const RunContext& r, int64_t index) const;
  KeyRange visible_keys(const AttentionHead& head, int64_t query) const;
  /// The others take no part, whatever they hold.
  KeyRange read_keys(const AttentionHead& head) const;

  const AttentionSettings& settings;
  MatrixStack q, k, v, y, mask;

 private:
  WideStridedLoop line_up_heads();

  MatrixStack ends_, firsts_;
  WideStridedLoop heads_;
};

}  // namespace twinrun::cpu
