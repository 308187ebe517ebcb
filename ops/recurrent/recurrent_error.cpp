#include "ops/recurrent/recurrent_error.h"

#include <array>
#include <optional>

#include "ops/common/error_rules.h"
#include "ops/common/matmul_error.h"
#include "ops/common/op.h"
#include "ops/recurrent/recurrent.h"

namespace twinrun {
namespace {

using In = RecurrentInput;
using BallRow = std::vector<Ball>;

/// Errors from different gates and time steps are independent.
Ball joined(const Ball& a, const Ball& b) {
  const Ball sum = a + b;
  return std::isfinite(sum.mid) ? Ball{sum.mid, in_quadrature(a.radius, b.radius)} : sum;
}

/// One direction, for the whole batch.
class BoundedRecurrence {
 public:
  BoundedRecurrence(const ErrorContext& c, int64_t direction)
      : c_(c),
        layout_(recurrent_layout(c)),
        cell_(cell_of(c)),
        hidden_(layout_.hidden),
        width_(gate_count(cell_) * hidden_),
        direction_(direction),
        functions_(gate_activations(c)[direction]),
        clip_(c.float_attr("clip", kInfinity)),
        couples_gates_(c.flag_attr("input_forget")),
        resets_last_(c.flag_attr("linear_before_reset")),
        rounding_(c.rounding()),
        roundings_(sum_roundings(static_cast<double>(layout_.input + hidden_))),
        bias_(part_of(In::bias, direction * 2 * width_, 2 * width_)),
        peepholes_(part_of(In::peepholes, direction * 3 * hidden_, 3 * hidden_)),
        from_input_(products(part_of(In::x, 0, c.input(In::x).size()), layout_.steps * layout_.batch, In::w)) {}

  /// Zeros, if the input is left out.
  BallRow part_of(int input, int64_t first, int64_t count) const {
    BallRow part(count);
    if (!c_.has_input(input)) return part;
    const Balls all(c_.bounded(input));
    for (int64_t i = 0; i < count; ++i) part[i] = all[first + i];
    return part;
  }

  /// For each of `count` rows, the sums of all gates over W or R.
  BallRow products(const BallRow& rows, int64_t count, int weights) const {
    const int64_t depth = c_.shape(weights)[2];
    const Factor left{.lines = count,
                      .is_exact = std::ranges::all_of(rows, [](const Ball& x) { return x.radius == 0; }),
                      .spread = {.sums = 2, .has_jumps = c_.bounded(In::x).spread.has_jumps},
                      .read = [&](int64_t, int64_t first, Panel& panel) {
                        for (int64_t i = 0; i < panel.width * depth; ++i)
                          panel.set(i % depth * panel.width + i / depth, rows[first * depth + i]);
                      }};
    const Factor right = strided_factor(c_.bounded(weights), width_, depth, {direction_ * width_ * depth}, depth, 1);
    BallRow sums(count * width_);
    bound_matmuls(left, right, 1, depth, rounding_,
                  [&](const RowOfSums& row) { row.copy_to(&sums[row.row * width_ + row.first]); });
    return sums;
  }

  /// Takes one item's `h` and `memory` on by a time step. `from_state` is its row of `products` over R.
  void step(int64_t x_row, const Ball* from_state, std::span<Ball> h, std::span<Ball> memory) const {
    const Ball* from_input = &from_input_[x_row * width_];
    const auto sum = [&](int64_t gate, int64_t i) { return gate_sum(from_input, from_state, gate * hidden_ + i); };
    BallRow after_reset;
    if (cell_ == Cell::gru && !resets_last_) {
      BallRow reset(hidden_);
      for (int64_t i = 0; i < hidden_; ++i) reset[i] = times(gate(0, sum(1, i)), h[i]);
      after_reset = products(reset, 1, In::r);
    }
    for (int64_t i = 0; i < hidden_; ++i) {
      if (cell_ == Cell::rnn) {
        h[i] = gate(0, sum(0, i));
      } else if (cell_ == Cell::gru) {
        const int64_t at = 2 * hidden_ + i;
        const Ball update = gate(0, sum(0, i));
        const Ball candidate =
            gate(1, resets_last_ ? plus(biased(from_input, at, 0), times(gate(0, sum(1, i)), biased(from_state, at, 1)))
                                 : gate_sum(from_input, after_reset.data(), at));
        h[i] = plus(times(plus(Ball{1}, -update), candidate), times(update, h[i]));
        // Implementations also compute candidate + update × (h - candidate).
        h[i] = h[i] + Ball{0, std::isfinite(candidate.mid) ? 2 * rounding_.unit * std::abs(candidate.mid) : 0};
      } else {
        const auto peeped = [&](int64_t number, int64_t which) {
          return c_.has_input(In::peepholes) ? plus(sum(which, i), times(peepholes_[number * hidden_ + i], memory[i]))
                                             : sum(which, i);
        };
        const Ball admitted = gate(0, peeped(0, 0));
        const Ball kept = couples_gates_ ? plus(Ball{1}, -admitted) : gate(0, peeped(2, 2));
        memory[i] = plus(times(kept, memory[i]), times(admitted, gate(1, sum(3, i))));
        h[i] = times(gate(0, peeped(1, 1)), gate(2, memory[i], /*clips=*/false));
      }
    }
  }

 private:
  Ball plus(const Ball& a, const Ball& b) const { return in_range(rounding_.round(a + b)); }
  Ball times(const Ball& a, const Ball& b) const { return in_range(rounding_.round(a * b)); }
  Ball in_range(const Ball& x) const {
    return std::isfinite(x.mid) && x.magnitude() > rounding_.largest ? Ball{x.mid, kOpen} : x;
  }

  Ball biased(const Ball* sums, int64_t at, int64_t half) const {
    return rounding_.round(with_addend(sums[at], bias_[half * width_ + at], roundings_, rounding_) +
                           Ball{0, 2 * rounding_.unit * std::abs(bias_[half * width_ + at].mid)});
  }

  /// One running sum may hold both products.
  Ball gate_sum(const Ball* from_input, const Ball* from_state, int64_t at) const {
    const Ball a = biased(from_input, at, 0), b = biased(from_state, at, 1);
    const double shared = roundings_ * rounding_.working_unit * std::max(std::abs(a.mid), std::abs(b.mid));
    return in_range(joined(joined(a, b), Ball{0, shared < kOpen ? shared : 0}));
  }

  Ball gate(int function, const Ball& x, bool clips = true) const {
    const GateActivation& f = functions_[function];
    const double scale = std::max({1.0, std::abs(f.alpha), std::abs(f.beta)}), limit = clips ? clip_ : kInfinity;
    return rounding_.apply([&](double v) { return activated(f, std::clamp(v, -limit, limit)); }, x,
                           {.relative = kSaturating.relative, .absolute = kSaturating.absolute * scale});
  }

  const ErrorContext& c_;
  RecurrentLayout layout_;
  Cell cell_;
  int64_t hidden_, width_, direction_;
  std::vector<GateActivation> functions_;
  double clip_;
  bool couples_gates_, resets_last_;
  Rounding rounding_;
  double roundings_;
  BallRow bias_, peepholes_, from_input_;
};

std::vector<int64_t> lengths_of(const ErrorContext& c, const RecurrentLayout& layout) {
  if (!c.has_input(In::lengths)) return std::vector(layout.batch, layout.steps);
  const std::vector<int64_t> lengths = c.ints(In::lengths);
  for (const int64_t length : lengths) check_sequence_length(c, length, layout.steps);
  return lengths;
}

/// Y as the backend gave it, if that can be read as such.
std::optional<Balls> observed_states(const ErrorContext& c) {
  const Value* y = c.setting().observed;
  if (y == nullptr || !c.has_output(0) || !y->is_tensor() || y->dtype() != c.dtype(0) ||
      y->tensor().shape() != c.output_shape())
    return std::nullopt;
  const Rounding rounding = c.rounding();
  // Between its time steps, the backend may hold a state in a wider type than Y has.
  if (rounding.unit > rounding.working_unit) return std::nullopt;
  return Balls({*y});
}

class Unrolling {
 public:
  explicit Unrolling(ErrorContext& c)
      : c_(c),
        layout_(recurrent_layout(c)),
        hidden_(layout_.hidden),
        lengths_(lengths_of(c, layout_)),
        observed_(observed_states(c)) {
    for (int i = 0; i < c.output_count(); ++i) {
      if (!c.has_output(i)) continue;
      BallWriter& writer = writers_[i].emplace(c.dtype(0), c.output_shape(i));
      for (int64_t at = 0; at < writer.values().size(); ++at) writer.set(at, {});
    }
  }

  void run() {
    for (int64_t direction = 0; direction < layout_.directions; ++direction) run(direction);
    for (int i = 0; i < c_.output_count(); ++i) {
      if (const std::optional<BallWriter>& writer = writers_[i]) c_.set(i, *writer);
      ++c_.bound(i).spread.sums;
    }
  }

 private:
  void run(int64_t direction) {
    const BoundedRecurrence recurrence(c_, direction);
    const int64_t batch = layout_.batch, width = gate_count(cell_of(c_)) * hidden_;
    BallRow h, memory;
    for (int64_t item = 0; item < batch; ++item) {
      const int64_t first = layout_.state_row(direction, item) * hidden_;
      std::ranges::copy(recurrence.part_of(In::initial_h, first, hidden_), std::back_inserter(h));
      std::ranges::copy(recurrence.part_of(In::initial_c, first, hidden_), std::back_inserter(memory));
    }
    // Known states need not wait for each other, so their products are made in one go.
    const BallRow known = observed_ ? known_states(direction, h) : BallRow{};
    BallRow from_state = observed_ ? recurrence.products(known, layout_.steps * batch, In::r) : BallRow{};
    for (int64_t done = 0; done < layout_.steps; ++done) {
      if (!observed_) from_state = recurrence.products(h, batch, In::r);
      for (int64_t item = 0; item < batch; ++item) {
        if (done >= lengths_[item]) continue;
        const int64_t step = layout_.step(direction, done, lengths_[item]), row = (observed_ ? done * batch : 0) + item;
        const std::span own_h = std::span(h).subspan(item * hidden_, hidden_),
                        own_memory = std::span(memory).subspan(item * hidden_, hidden_);
        if (observed_) std::copy_n(known.begin() + row * hidden_, hidden_, own_h.begin());
        recurrence.step(layout_.x_row(step, item), &from_state[row * width], own_h, own_memory);
        write(0, layout_.y_row(step, direction, item), own_h);
        if (done + 1 < lengths_[item]) continue;
        write(1, layout_.state_row(direction, item), own_h);
        write(2, layout_.state_row(direction, item), own_memory);
      }
    }
  }

  /// The state that each item had before each of its steps.
  BallRow known_states(int64_t direction, BallRow states) const {
    states.resize(layout_.steps * layout_.batch * hidden_);
    for (int64_t row = layout_.batch; observed_ && row < layout_.steps * layout_.batch; ++row) {
      const int64_t item = row % layout_.batch, done = row / layout_.batch;
      if (done >= lengths_[item]) continue;
      const int64_t source = layout_.y_row(layout_.step(direction, done - 1, lengths_[item]), direction, item);
      for (int64_t i = 0; i < hidden_; ++i) states[row * hidden_ + i] = (*observed_)[source * hidden_ + i];
    }
    return states;
  }

  void write(int output, int64_t row, std::span<const Ball> values) {
    std::optional<BallWriter>& writer = writers_[output];
    for (int64_t i = 0; writer && i < hidden_; ++i) writer->set(row * hidden_ + i, values[i]);
  }

  ErrorContext& c_;
  RecurrentLayout layout_;
  int64_t hidden_;
  std::vector<int64_t> lengths_;
  std::optional<Balls> observed_;
  std::array<std::optional<BallWriter>, 3> writers_;
};

}  // namespace

void recurrent_error(ErrorContext& c) {
  if (c.has_input(In::lengths) && !c.bounded(In::lengths).is_exact()) return c.give_up();
  if (const RecurrentLayout layout = recurrent_layout(c); layout.hidden == 0 || layout.batch == 0) return;
  Unrolling(c).run();
}

}  // namespace twinrun
