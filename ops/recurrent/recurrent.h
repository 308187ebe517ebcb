// How RNN, GRU and LSTM lay out their operands.
#pragma once

#include <vector>

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// The numbers of the inputs.
struct RecurrentInput {
  static constexpr int x = 0, w = 1, r = 2, bias = 3, lengths = 4, initial_h = 5, initial_c = 6, peepholes = 7;
};

enum class Cell : uint8_t { rnn, gru, lstm };

Cell cell_of(const NodeView& node);
/// The blocks of rows in W and R: z, r, h in a GRU, and i, o, f, c in an LSTM.
int64_t gate_count(Cell cell);
int64_t direction_count(const NodeView& node);

enum class GateFunction : uint8_t {
  relu,
  tanh,
  sigmoid,
  affine,
  leaky_relu,
  thresholded_relu,
  scaled_tanh,
  hard_sigmoid,
  elu,
  softsign,
  softplus
};

struct GateActivation {
  GateFunction function;
  double alpha = 0, beta = 0;
};

double activated(const GateActivation& f, double x);

/// The functions that the standard calls f, g and h, as many of them as the cell has, for each direction in turn.
std::vector<std::vector<GateActivation>> gate_activations(const NodeView& node);
std::vector<GateFunction> default_gate_functions(Cell cell);

struct RecurrentLayout {
  int64_t steps, batch, input, hidden, directions;
  bool is_batch_first, is_reversed;

  /// The step that a sequence of `length` steps takes after `done` others.
  int64_t step(int64_t direction, int64_t done, int64_t length) const {
    return is_reversed || direction == 1 ? length - 1 - done : done;
  }
  /// Rows of X, of Y, and of the initial and final states.
  int64_t x_row(int64_t step, int64_t item) const { return is_batch_first ? item * steps + step : step * batch + item; }
  int64_t y_row(int64_t step, int64_t direction, int64_t item) const {
    return is_batch_first ? (item * steps + step) * directions + direction
                          : (step * directions + direction) * batch + item;
  }
  int64_t state_row(int64_t direction, int64_t item) const {
    return is_batch_first ? item * directions + direction : direction * batch + item;
  }
};

RecurrentLayout recurrent_layout(const ShapeContext& c);

/// Fails unless an entry of sequence_lens lies between 0 and the number of steps.
void check_sequence_length(const NodeView& node, int64_t length, int64_t steps);

}  // namespace twinrun
