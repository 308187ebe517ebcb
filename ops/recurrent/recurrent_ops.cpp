#include "ops/common/matrix.h"
#include "ops/common/op.h"
#include "ops/recurrent/recurrent.h"
#include "ops/recurrent/recurrent_error.h"

namespace twinrun {
namespace {

using In = RecurrentInput;
using Vector = std::vector<double>;

void recurrent_shape(ShapeContext& c) {
  c.require_same_type({In::x, In::w, In::r, In::bias, In::initial_h, In::initial_c, In::peepholes});
  c.require_type(In::lengths, kIndices);
  for (int input : {In::x, In::w, In::r}) c.require_rank(input, 3);
  gate_activations(c);
  if (!(c.float_attr("clip", kInfinity) > 0)) c.fail("clip is {}; expected a number above 0", c.float_attr("clip"));
  const bool is_batch_first = c.flag_attr("layout");
  const Dims x = c.type(In::x).dims.value_or(unknown_dims(3));
  const Dim &steps = x[is_batch_first ? 1 : 0], &batch = x[is_batch_first ? 0 : 1];
  const Dim directions = direction_count(c);
  const Dim hidden = c.has_attr("hidden_size") ? c.int_attr("hidden_size") : c.dim(In::r, 2);
  const Dim rows = hidden * gate_count(cell_of(c));
  const Dims state = is_batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  c.set_dims(0, is_batch_first ? Dims{batch, steps, directions, hidden} : Dims{steps, directions, batch, hidden});
  for (int output : {1, 2}) c.set_dims(output, state);
  c.require_dims(In::w, {directions, rows, x[2]});
  c.require_dims(In::r, {directions, rows, hidden});
  c.require_dims(In::bias, {directions, rows * 2});
  c.require_dims(In::lengths, {batch});
  for (int input : {In::initial_h, In::initial_c}) c.require_dims(input, state);
  c.require_dims(In::peepholes, {directions, hidden * 3});
}

/// Row `row` of an optional input that is seen as rows of `length`; zeros if the input is left out.
Vector row_of(const ShapeContext& c, int input, int64_t row, int64_t length) {
  Vector values(length);
  for (int64_t i = 0; c.has_input(input) && i < length; ++i) values[i] = get_double(c.input(input), row * length + i);
  return values;
}

/// One gate's share of W or R, with its bias.
class GateWeights {
 public:
  GateWeights(const ShapeContext& c, int input, int64_t direction, int64_t gate)
      : hidden_(c.shape(In::r)[2]), depth_(c.shape(input)[2]) {
    const int64_t gates = gate_count(cell_of(c));
    const Vector rows = row_of(c, input, direction * gates + gate, hidden_ * depth_);
    columns_ = to_doubles(transposed(Tensor::of({hidden_, depth_}, rows), {1, 0}));
    bias_ = row_of(c, In::bias, (direction * 2 + (input == In::r ? 1 : 0)) * gates + gate, hidden_);
  }

  Vector operator()(const Vector& operand) const {
    Vector sums = bias_;
    multiply_add(operand.data(), columns_.data(), sums.data(), {1, hidden_, depth_});
    return sums;
  }

 private:
  int64_t hidden_, depth_;
  Vector columns_, bias_;
};

/// The cell of one direction.
class Recurrence {
 public:
  Recurrence(const ShapeContext& c, int64_t direction)
      : cell_(cell_of(c)),
        functions_(gate_activations(c)[direction]),
        clip_(c.float_attr("clip", kInfinity)),
        couples_gates_(c.flag_attr("input_forget")),
        resets_last_(c.flag_attr("linear_before_reset")) {
    for (int64_t gate = 0; gate < gate_count(cell_); ++gate) {
      w_.emplace_back(c, In::w, direction, gate);
      r_.emplace_back(c, In::r, direction, gate);
    }
    if (c.has_input(In::peepholes)) peepholes_ = row_of(c, In::peepholes, direction, 3 * c.shape(In::r)[2]);
  }

  void step(const Vector& x, Vector& h, Vector& memory) const {
    if (cell_ == Cell::lstm) return lstm_step(x, h, memory);
    if (cell_ == Cell::gru) return gru_step(x, h);
    h = gate_input(0, x, h);
    for (double& value : h) value = gate(0, value);
  }

 private:
  Vector gate_input(int number, const Vector& x, const Vector& h) const {
    Vector sums = w_[number](x);
    std::ranges::transform(sums, r_[number](h), sums.begin(), std::plus());
    return sums;
  }

  double gate(int function, double x) const { return activated(functions_[function], std::clamp(x, -clip_, clip_)); }

  void gru_step(const Vector& x, Vector& h) const {
    const Vector update = gate_input(0, x, h), reset = gate_input(1, x, h), from_input = w_[2](x);
    const auto after_reset = [&](Vector values) {
      for (size_t i = 0; i < values.size(); ++i) values[i] *= gate(0, reset[i]);
      return values;
    };
    const Vector from_state = resets_last_ ? after_reset(r_[2](h)) : r_[2](after_reset(h));
    for (size_t i = 0; i < h.size(); ++i) {
      const double z = gate(0, update[i]);
      // 1 - z would cancel where a sigmoid is nearly 1.
      const double rest = functions_[0].function == GateFunction::sigmoid ? gate(0, -update[i]) : 1 - z;
      h[i] = rest * gate(1, from_input[i] + from_state[i]) + z * h[i];
    }
  }

  /// As in ONNX Runtime, `clip` bounds the gates' sums but not the memory.
  void lstm_step(const Vector& x, Vector& h, Vector& memory) const {
    const Vector input = gate_input(0, x, h), output = gate_input(1, x, h), forget = gate_input(2, x, h),
                 candidate = gate_input(3, x, h);
    for (size_t i = 0; i < h.size(); ++i) {
      const auto peep = [&](size_t number) {
        return peepholes_.empty() ? 0 : peepholes_[number * h.size() + i] * memory[i];
      };
      const double admitted = gate(0, input[i] + peep(0));
      const double kept = couples_gates_ ? 1 - admitted : gate(0, forget[i] + peep(2));
      memory[i] = kept * memory[i] + admitted * gate(1, candidate[i]);
      h[i] = gate(0, output[i] + peep(1)) * activated(functions_[2], memory[i]);
    }
  }

  Cell cell_;
  std::vector<GateActivation> functions_;
  double clip_;
  bool couples_gates_, resets_last_;
  std::vector<GateWeights> w_, r_;
  Vector peepholes_;
};

void store_row(ReferenceContext& c, int output, int64_t row, const Vector& values) {
  if (!c.has_output(output)) return;
  for (int64_t i = 0; i < std::ssize(values); ++i)
    set_double(c.output(output), row * std::ssize(values) + i, values[i]);
}

/// Past the end of a sequence Y stays zero, and so does the final state of a sequence without steps.
void recurrent_reference(ReferenceContext& c) {
  const RecurrentLayout layout = recurrent_layout(c);
  if (layout.hidden == 0 || layout.batch == 0) return;
  for (int64_t direction = 0; direction < layout.directions; ++direction) {
    const Recurrence recurrence(c, direction);
    for (int64_t item = 0; item < layout.batch; ++item) {
      const int64_t length = c.has_input(In::lengths) ? get_int(c.input(In::lengths), item) : layout.steps;
      check_sequence_length(c, length, layout.steps);
      if (length == 0) continue;
      const int64_t row = layout.state_row(direction, item);
      Vector h = row_of(c, In::initial_h, row, layout.hidden), memory = row_of(c, In::initial_c, row, layout.hidden);
      for (int64_t done = 0; done < length; ++done) {
        const int64_t step = layout.step(direction, done, length);
        recurrence.step(row_of(c, In::x, layout.x_row(step, item), layout.input), h, memory);
        store_row(c, 0, layout.y_row(step, direction, item), h);
      }
      store_row(c, 1, row, h);
      store_row(c, 2, row, memory);
    }
  }
}

double recurrent_flops(const ShapeContext& c) {
  const int64_t weights = element_count(c.shape(In::w)) + element_count(c.shape(In::r));
  return 2.0 * static_cast<double>(element_count(c.shape(In::x), 0, 2)) * static_cast<double>(weights);
}

}  // namespace

// Before opset 7, `output_sequence` only says whether Y may be left out.
void add_recurrent_ops(OpRegistry& ops) {
  const auto add = [&](OpDef def) {
    def.types = kFloats;
    def.shape = recurrent_shape;
    def.reference = recurrent_reference;
    def.error = recurrent_error;
    def.flops = recurrent_flops;
    ops.add(std::move(def));
  };
  add({.name = "RNN",
       .inputs = {3, 6},
       .outputs = {0, 2},
       .attributes = "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence"});
  add({.name = "GRU",
       .inputs = {3, 6},
       .outputs = {0, 2},
       .attributes = "activation_alpha activation_beta activations clip direction hidden_size layout "
                     "linear_before_reset output_sequence"});
  add({.name = "LSTM",
       .inputs = {3, 8},
       .outputs = {0, 3},
       .attributes = "activation_alpha activation_beta activations clip direction hidden_size input_forget layout "
                     "output_sequence"});
}

}  // namespace twinrun
