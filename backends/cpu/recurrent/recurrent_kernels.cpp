// RNN, GRU and LSTM: one GEMM of the inputs of all steps, then for each step one of the state and the gates.
#include "backends/cpu/elementwise/elementwise_simd.h"
#include "backends/cpu/gemm/driver.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/recurrent/gates_simd.h"
#include "ops/recurrent/recurrent.h"
#include "runtime/core/elements.h"

namespace twinrun::cpu {
namespace {

using In = RecurrentInput;

/// A step is a GEMV, which does fewer than the usual number in the time of one simple operation.
constexpr int64_t kStepMultiplyAdds = 4;

/// y = bias + x × weightsᵀ.
class PackedLayer {
 public:
  PackedLayer() = default;
  /// `weights` is [columns, k]. `bias` may be null.
  PackedLayer(const float* weights, const float* bias, int64_t columns, int64_t k)
      : weights_(columns == 0 ? nullptr
                              : std::make_shared<const PackedMatrix>(PanelLayout(*kernel_, k, columns),
                                                                     simd::MatrixView{weights, 1, k})),
        bias_(bias, bias != nullptr ? bias + columns : nullptr) {}

  /// With few rows, threads split the panels, so each keeps its share of the weights in its own cache from step to
  /// step.
  void apply(const float* x, int64_t rows, float* y, int64_t y_stride) const {
    multiply({.kernel = *kernel_,
              .m = rows,
              .a = {as_words(x), weights_->rows},
              .panels = *weights_,
              .b = weights_->data(),
              .epilogue = {.bias = bias_.empty() ? nullptr : bias_.data(), .result = {y, y_stride}}});
  }

 private:
  const MicroKernel* kernel_ = &float32_micro_kernel();
  std::shared_ptr<const PackedMatrix> weights_;
  std::vector<float> bias_;
};

struct DirectionWeights {
  PackedLayer input, state;
  /// The last gate of a GRU that resets its state first, which `state` then lacks.
  PackedLayer reset_state;
};
using Weights = std::vector<DirectionWeights>;

bool resets_first(const NodeView& node) { return cell_of(node) == Cell::gru && !node.flag_attr("linear_before_reset"); }

Weights packed_weights(const Tensor& w, const Tensor& r, const Tensor* bias, bool splits_last_gate) {
  const int64_t sums = w.shape()[1], input = w.shape()[2], hidden = r.shape()[2];
  const int64_t early = splits_last_gate ? sums - hidden : sums;
  Weights weights;
  for (int64_t direction = 0; direction < w.shape()[0]; ++direction) {
    const auto bias_from = [&](int64_t first) {
      return bias != nullptr ? bias->values<float>().data() + direction * 2 * sums + first : nullptr;
    };
    const float* state = r.values<float>().data() + direction * sums * hidden;
    weights.push_back({{w.values<float>().data() + direction * sums * input, bias_from(0), sums, input},
                       {state, bias_from(sums), early, hidden},
                       {state + early * hidden, bias_from(sums + early), sums - early, hidden}});
  }
  return weights;
}

/// What all runs with one shape have in common.
struct Recurrence {
  explicit Recurrence(const PrepareContext& c)
      : node(c.node()),
        layout(recurrent_layout(c)),
        cell(cell_of(c)),
        has_reset_pass(resets_first(c)),
        sums(gate_count(cell) * layout.hidden) {
    for (const std::vector<GateActivation>& functions : gate_activations(c)) {
      rnn_functions.push_back({functions[0].function == GateFunction::relu ? simd::Unary::relu : simd::Unary::tanh});
    }
  }

  bool has_input(int input) const { return node.node().input(input) != nullptr; }
  bool has_output(int output) const { return node.node().output(output) != nullptr; }

  /// In floats. Each direction has the inputs' sums for all steps, and for one step the state's sums and three states.
  int64_t input_sums_size() const { return element_count(Shape{layout.steps, layout.batch, sums}); }
  int64_t direction_size() const { return input_sums_size() + layout.batch * (sums + 3 * layout.hidden); }

  NodeView node;
  RecurrentLayout layout;
  Cell cell;
  bool has_reset_pass;
  int64_t sums;
  std::vector<simd::UnaryFunction> rnn_functions;
};

/// Takes some sequences of the batch through all their steps in one direction.
class Sweep {
 public:
  Sweep(const Recurrence& recurrence, const RunContext& r, int64_t direction)
      : rec_(recurrence),
        r_(r),
        direction_(direction),
        hidden_(rec_.layout.hidden),
        input_sums_(r.scratch<float>() + direction * rec_.direction_size()),
        state_sums_(input_sums_ + rec_.input_sums_size()),
        h_(state_sums_ + rec_.layout.batch * rec_.sums),
        memory_(h_ + rec_.layout.batch * hidden_),
        reset_h_(memory_ + rec_.layout.batch * hidden_) {}

  void project_inputs(const DirectionWeights& weights) const {
    weights.input.apply(r_.in(In::x), rec_.layout.steps * rec_.layout.batch, input_sums_, rec_.sums);
  }

  void run(const DirectionWeights& weights, int64_t begin, int64_t end) const {
    int64_t longest = 0;
    for (int64_t item = begin; item < end; ++item) {
      longest = std::max(longest, length(item));
      start(item);
    }
    float* sums = state_sums_ + begin * rec_.sums;
    for (int64_t done = 0; done < longest; ++done) {
      const auto for_each_running = [&](const auto& body) {
        for (int64_t item = begin; item < end; ++item) {
          if (done < length(item)) body(item, rec_.layout.step(direction_, done, length(item)));
        }
      };
      weights.state.apply(h_ + begin * hidden_, end - begin, sums, rec_.sums);
      if (rec_.has_reset_pass) {
        for_each_running([&](int64_t item, int64_t step) {
          simd::gru_reset(gate_sums(item, step), h_ + item * hidden_, reset_h_ + item * hidden_);
        });
        weights.reset_state.apply(reset_h_ + begin * hidden_, end - begin, sums + 2 * hidden_, rec_.sums);
      }
      for_each_running([&](int64_t item, int64_t step) { advance(item, step); });
    }
    for (int64_t item = begin; item < end; ++item) finish(item);
  }

 private:
  int64_t length(int64_t item) const {
    return rec_.has_input(In::lengths) ? get_int(r_.input(In::lengths), item) : rec_.layout.steps;
  }

  simd::GateSums gate_sums(int64_t item, int64_t step) const {
    return {input_sums_ + rec_.layout.x_row(step, item) * rec_.sums, state_sums_ + item * rec_.sums, hidden_};
  }

  float* y_row(int64_t item, int64_t step) const {
    return r_.out() + rec_.layout.y_row(step, direction_, item) * hidden_;
  }

  /// A sequence without steps ends with a state of zeros.
  void start(int64_t item) const {
    for (float* states : {h_, memory_, reset_h_}) std::fill_n(states + item * hidden_, hidden_, 0);
    for (const auto& [input, states] : {std::pair(In::initial_h, h_), std::pair(In::initial_c, memory_)}) {
      if (!rec_.has_input(input) || length(item) == 0) continue;
      std::copy_n(r_.in(input) + rec_.layout.state_row(direction_, item) * hidden_, hidden_, states + item * hidden_);
    }
  }

  void advance(int64_t item, int64_t step) const {
    const simd::GateSums sums = gate_sums(item, step);
    float* h = h_ + item * hidden_;
    if (rec_.cell == Cell::lstm) {
      simd::lstm_step(sums, h, memory_ + item * hidden_);
    } else if (rec_.cell == Cell::gru) {
      simd::gru_step(sums, !rec_.has_reset_pass, h);
    } else {
      simd::combine(simd::Binary::add, sums.from_input, 1, sums.from_state, 1, h, hidden_);
      simd::apply(rec_.rnn_functions[direction_], h, h, hidden_);
    }
    if (rec_.has_output(0)) std::copy_n(h, hidden_, y_row(item, step));
  }

  void finish(int64_t item) const {
    for (int64_t step = length(item); rec_.has_output(0) && step < rec_.layout.steps; ++step) {
      std::fill_n(y_row(item, step), hidden_, 0);
    }
    for (const auto& [output, states] : {std::pair(1, h_), std::pair(2, memory_)}) {
      if (!rec_.has_output(output)) continue;
      std::copy_n(states + item * hidden_, hidden_, r_.out(output) + rec_.layout.state_row(direction_, item) * hidden_);
    }
  }

  const Recurrence& rec_;
  const RunContext& r_;
  int64_t direction_, hidden_;
  float *input_sums_, *state_sums_, *h_, *memory_, *reset_h_;
};

void run_recurrence(const Recurrence& rec, const Weights& weights, const RunContext& r) {
  const RecurrentLayout& layout = rec.layout;
  for (int64_t item = 0; rec.has_input(In::lengths) && item < layout.batch; ++item) {
    check_sequence_length(rec.node, get_int(r.input(In::lengths), item), layout.steps);
  }
  for (int64_t direction = 0; direction < layout.directions; ++direction) {
    Sweep(rec, r, direction).project_inputs(weights[direction]);
  }
  const auto sweep = [&](int64_t begin, int64_t end) {
    for (int64_t direction = begin / layout.batch; direction * layout.batch < end; ++direction) {
      const int64_t first = direction * layout.batch;
      Sweep(rec, r, direction)
          .run(weights[direction], std::max<int64_t>(begin - first, 0), std::min(end - first, layout.batch));
    }
  };
  // Threads with sequences of their own never wait for each other. With too few sequences they share each large step.
  const int64_t sequences = layout.directions * layout.batch, step_work = rec.sums * layout.hidden / kStepMultiplyAdds;
  if (sequences < thread_count() && step_work > sequences * kWorkPerThread) return sweep(0, sequences);
  parallel_for(sequences, layout.steps * step_work, sweep);
}

/// Null unless the weights are constants. The shape rule has checked them against each other.
std::shared_ptr<const Weights> constant_weights(const KernelRequest& request) {
  const Tensor *w = request.constant(In::w), *r = request.constant(In::r), *bias = request.constant(In::bias);
  if (w == nullptr || r == nullptr || (bias == nullptr && request.has_input(In::bias))) return nullptr;
  return std::make_shared<const Weights>(packed_weights(*w, *r, bias, resets_first(request)));
}

bool has_usual_functions(const NodeView& node) {
  const std::vector<GateFunction> usual = default_gate_functions(cell_of(node));
  return std::ranges::all_of(gate_activations(node), [&](const std::vector<GateActivation>& given) {
    return std::ranges::equal(given, usual, {}, &GateActivation::function) ||
           (cell_of(node) == Cell::rnn && given[0].function == GateFunction::relu);
  });
}

Offer make_recurrent(const KernelRequest& request) {
  if (request.has_attr("clip") || request.flag_attr("input_forget") || request.has_input(In::peepholes)) {
    return refuse("takes no clip, input_forget or peepholes");
  }
  if (!has_usual_functions(request)) return refuse("takes only the default activations, and Relu in an RNN");
  const std::shared_ptr<const Weights> packed = constant_weights(request);
  const auto prepare = [packed](const PrepareContext& c) -> Prepared {
    const Recurrence rec(c);
    const auto run = [rec, packed](const RunContext& r) {
      if (packed) return run_recurrence(rec, *packed, r);
      const Tensor* bias = rec.has_input(In::bias) ? &r.input(In::bias) : nullptr;
      run_recurrence(rec, packed_weights(r.input(In::w), r.input(In::r), bias, rec.has_reset_pass), r);
    };
    return {.run = run, .scratch_bytes = storage_bytes(DType::f32, {rec.layout.directions, rec.direction_size()})};
  };
  return Kernel{.prepare = prepare, .packed_inputs = packed ? std::vector{In::w, In::r} : std::vector<int>{}};
}

}  // namespace

void add_recurrent_kernels(KernelTable& table) {
  table.add({"RNN", "GRU", "LSTM"}, {"recurrent.highway", kFloat32, make_recurrent});
}

}  // namespace twinrun::cpu
