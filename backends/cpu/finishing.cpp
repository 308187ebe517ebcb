#include "backends/cpu/finishing.h"
#include "backends/cpu/unary_function.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {

Finishing::Finishing(const PrepareContext& c, Layout layout, int64_t columns, int bias, const std::vector<int>& addends)
    : bias_(bias), finish_{.addend_stride = columns} {
  for (int input : addends) {
    const Shape shape = c.shape(input);
    const int64_t count = element_count(shape);
    if (bias_ < 0 && layout == Layout::plain && count == columns && (shape.empty() || shape.back() == columns)) {
      bias_ = input;
    } else if (addend_ < 0 && count == element_count(c.output_shape())) {
      addend_ = input;
      if (c.may_overwrite(input)) overwritable_ = input;
    } else {
      epilogue_.add_input(c, input, layout);
    }
  }
  set_activation(fused_activation_of(c.node()));
}

void Finishing::set_activation(const std::optional<simd::UnaryFunction>& activation) {
  if (!activation || epilogue_.has_additions()) {
    epilogue_.set_activation(activation);
  } else if (activation->kind == simd::Unary::relu) {
    finish_.low = 0;
  } else if (activation->kind == simd::Unary::clip) {
    finish_.low = activation->alpha;
    finish_.high = activation->beta;
  } else {
    activation_ = activation;
  }
}

simd::Finish Finishing::in_kernel(const RunContext& r) const {
  simd::Finish finish = finish_;
  if (bias_ >= 0) finish.bias = r.in(bias_);
  if (addend_ >= 0) finish.addend = r.in(addend_);
  return finish;
}

}  // namespace twinrun::cpu
