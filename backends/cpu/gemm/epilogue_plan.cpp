#include "backends/cpu/gemm/epilogue_plan.h"

#include "backends/cpu/elementwise/unary_function.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {

EpiloguePlan::EpiloguePlan(const PrepareContext& c, Layout layout, int64_t columns, int bias,
                           const std::vector<int>& addends)
    : bias_(bias),
      epilogue_{.addend = {.stride = columns}, .result = {.stride = columns, .dtype = c.output_type(0).dtype}} {
  const auto is_row = [&](const std::optional<Shape>& shape) {
    return layout == Layout::plain && shape && element_count(*shape) == columns &&
           (shape->empty() || shape->back() == columns);
  };
  // The order of the additions must not depend on the batch: a row that the model fixes comes first, and then the rest
  // as they are given.
  const auto fixed_row =
      std::ranges::find_if(addends, [&](int input) { return is_row(c.node().input(input)->type.shape()); });
  if (bias_ < 0 && fixed_row != addends.end()) bias_ = *fixed_row;
  for (int input : addends) {
    if (input == bias_) continue;
    const bool is_in_turn = addend_ < 0 && !passes_.has_additions();
    if (is_in_turn && bias_ < 0 && is_row(c.shape(input))) {
      bias_ = input;
    } else if (is_in_turn && element_count(c.shape(input)) == element_count(c.output_shape())) {
      addend_ = input;
      if (c.may_overwrite(input)) overwritable_ = input;
    } else {
      passes_.add_input(c, input, layout);
    }
  }
  set_activation(fused_activation_of(c.node()));
}

void EpiloguePlan::set_activation(const std::optional<simd::UnaryFunction>& activation) {
  if (!activation || passes_.has_additions()) {
    passes_.set_activation(activation);
  } else if (activation->kind == simd::Unary::relu) {
    epilogue_.low = 0;
  } else if (activation->kind == simd::Unary::clip) {
    epilogue_.low = activation->alpha;
    epilogue_.high = activation->beta;
  } else {
    epilogue_.activation = activation;
  }
}

Epilogue EpiloguePlan::for_run(const RunContext& r) const {
  Epilogue epilogue = epilogue_;
  if (bias_ >= 0) epilogue.bias = r.in(bias_);
  if (addend_ >= 0) epilogue.addend.data = r.in(addend_);
  epilogue.result.data = r.out<void>();
  return epilogue;
}

}  // namespace twinrun::cpu
