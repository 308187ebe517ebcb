#include <algorithm>
#include <set>

#include "api/session_access.h"
#include "runtime/core/log.h"
#include "runtime/core/stopwatch.h"
#include "tools/fuzz/guards.h"
#include "tools/fuzz/motifs.h"
#include "tools/fuzz/peer_fuzz.h"
#include "tools/reduce/reduce.h"
#include "tools/verify/test_cases.h"
#include "twinrun/error.h"

namespace twinrun {
namespace fuzzing {
namespace {

Piece draw_piece(Sketch& sketch) {
  static const std::vector<Motif> motifs = [] {
    std::vector<Motif> all;
    for (const auto family : {elementwise_motifs, image_motifs, matmul_motifs, row_motifs, movement_motifs,
                              structure_motifs, quantized_motifs, decoder_motifs})
      std::ranges::copy(family(), std::back_inserter(all));
    return all;
  }();
  for (int64_t left = sketch.dice().between(1, 5); left > 0; --left) {
    try {
      sketch.dice().pick(motifs)(sketch);
    } catch (const ModelError& error) {
      log_debug("a motif is left unfinished: {}", error.what());
    }
  }
  return sketch.finish();
}

/// Gives the input axes of some sizes a symbol, and returns a second set of inputs in which those are shorter.
std::vector<Value> make_dynamic(Piece& piece, Dice& dice) {
  std::map<int64_t, std::optional<std::pair<Dim, int64_t>>> symbols;
  const double share = dice.pick({0.1, 0.5});
  std::vector<Value> second;
  for (Piece::Leaf& leaf : piece.leaves) {
    if (leaf.is_constant) continue;
    Shape shape = leaf.value.tensor().shape();
    leaf.dims = to_dims(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = shape[axis];
      auto& symbol = symbols.try_emplace(size).first->second;
      if (!symbol && dice.chance(axis == 0 ? 0.6 : share)) {
        symbol.emplace(Dim::symbol(message("n{}", size)), dice.chance(0.5) ? size : dice.between(0, size));
      }
      if (!symbol) continue;
      (*leaf.dims)[axis] = dice.chance(0.9) ? symbol->first : Dim::symbol();
      shape[axis] = symbol->second;
    }
    second.emplace_back(cropped(leaf.value.tensor(), shape));
  }
  return second;
}

bool has_matmul(const Diagnosis& diagnosis) {
  return std::ranges::any_of(diagnosis.examination.verification.steps, [](const StepReport& step) {
    return step.op.ends_with("Conv") || step.op.ends_with("MatMul") || step.op == "FusedGroup";
  });
}

/// A random graph can magnify a lower precision's rounding at will, so its outputs cannot be held to the promise.
bool only_breaks_promise(const Trial& trial, const Diagnosis& diagnosis) {
  const Verification& verification = diagnosis.examination.verification;
  return trial.options.session.precision != Precision::f32 && diagnosis.symptom == Symptom::wrong_output &&
         !verification.first_wrong &&
         std::ranges::count(verification.outputs, Verdict::unrepeatable, &OutputReport::verdict) == 0;
}

class Fuzzer {
 public:
  explicit Fuzzer(const FuzzOptions& options) : options_(options) {
    // An empty model has the options checked, so that a misspelt one does not pass as a graph that cannot be run.
    const Session session(assemble({}), options.session);
    const Backend& backend = first_backend_of(session);
    for (const Precision precision : {Precision::i16, Precision::f16, Precision::bf16}) {
      if (backend.computes_in(arithmetic_of(precision))) lower_precisions_.push_back(precision);
    }
    for (const RewritePass& pass : backend.rewrites({})) {
      for (const Rewrite& rewrite : pass) report_.rewrites[rewrite.name] = 0;
    }
    for (const std::string& algorithm : backend.algorithms()) report_.kernels[*algorithms_.insert(algorithm).first] = 0;
  }

  FuzzReport run() {
    const Stopwatch clock;
    for (; report_.graphs < options_.count && (options_.seconds == 0 || clock.ms() < 1000 * options_.seconds);
         ++report_.graphs) {
      number_ = options_.first + report_.graphs;
      log_info("graph {}", number_);
      if (options_.progress) options_.progress(number_);
      Dice dice(options_.seed, number_);
      int attempts = 0;
      while (!try_graph(dice)) {
        if (++attempts == kMostAttempts)
          throw UsageError(message("no random graph can be run with these options: {}", refusal_));
      }
      for (const std::string& name : std::exchange(rewrites_, {})) ++report_.rewrites[name];
      for (const std::string& name : std::exchange(kernels_, {})) ++report_.kernels[name];
    }
    return report_;
  }

 private:
  static constexpr int kMostAttempts = 1000;

  /// False if the graph turns out not to be valid, so that another must be drawn.
  bool try_graph(Dice& dice) {
    Sketch sketch(dice);
    Piece piece = draw_piece(sketch);
    if (piece.nodes.empty()) return false;
    const std::vector<Value> second = dice.chance(0.4) ? make_dynamic(piece, dice) : std::vector<Value>{};
    std::optional<Trial> trial;
    try {
      trial = {assemble(piece), piece.inputs(), {.session = options_.session}};
    } catch (const ModelError& error) {
      refusal_ = error.what();
      return false;
    }
    if (dice.chance(0.7)) trial->hooks.instrument = add_guards;

    std::optional<Examiner> examiner;
    const Diagnosis first = check(*trial, examiner, "");
    if (first.symptom != Symptom::none) return first.is_mismatch();
    if (!second.empty()) {
      Trial resized = *trial;
      resized.inputs = second;
      if (check(resized, examiner, "").is_mismatch()) return true;
    }
    if (const std::string flag = dice.chance(0.3) ? vary_options(trial->options.session, first, dice) : "";
        !flag.empty()) {
      examiner.reset();
      check(*trial, examiner, flag);
    }
    return true;
  }

  /// Asks for a lower precision, forces another algorithm for one step, or leaves out a rewrite that applied. Returns
  /// that as a flag.
  std::string vary_options(SessionOptions& session, const Diagnosis& first, Dice& dice) const {
    if (!lower_precisions_.empty() && has_matmul(first) && dice.chance(0.6)) {
      session.precision = dice.pick(lower_precisions_);
      return message("--precision {}", arithmetic_of(session.precision));
    }
    const auto family = [](const std::string& name) { return name.substr(0, name.find('.')); };
    std::vector<std::pair<std::string, std::string>> rivals;
    for (const StepReport& step : first.examination.verification.steps) {
      for (const std::string& name : algorithms_) {
        if (name != step.kernel && family(name) == family(step.kernel)) rivals.emplace_back(step.op, name);
      }
    }
    if (!rivals.empty() && dice.chance(0.7)) {
      const auto [op, algorithm] = dice.pick(rivals);
      session.kernels.emplace(op, algorithm);
      return message("--kernel {}={}", op, algorithm);
    }
    if (rewrites_.empty()) return {};
    return "--disable-rewrite " +
           session.disabled_rewrites.emplace_back(dice.pick(std::vector(rewrites_.begin(), rewrites_.end())));
  }

  Diagnosis check(const Trial& trial, std::optional<Examiner>& examiner, const std::string& flag) {
    if (!options_.last_graph.empty()) write_test_case(options_.last_graph, trial.model, trial.inputs, {}, {});
    Diagnosis diagnosis = diagnose(trial, examiner);
    if (only_breaks_promise(trial, diagnosis)) diagnosis.symptom = Symptom::none;
    // A backend that lacks an operator has no fault in it.
    if (diagnosis.symptom == Symptom::error && diagnosis.message.find("and fallback is off (") != std::string::npos)
      diagnosis.symptom = Symptom::not_applicable;
    if (diagnosis.symptom == Symptom::not_applicable) {
      refusal_ = diagnosis.message;
      return diagnosis;
    }
    for (const StepReport& step : diagnosis.examination.verification.steps) kernels_.insert(step.kernel);
    if (examiner) {
      for (const AppliedRewrite& rewrite : compiled_graph_of(examiner->session()).rewrites)
        rewrites_.insert(rewrite.name);
    }
    if (diagnosis.is_mismatch()) save(trial, report_.mismatches.emplace_back(number_, diagnosis.message, flag));
    return diagnosis;
  }

  void save(const Trial& trial, FuzzMismatch& mismatch) const {
    if (options_.folder.empty()) return;
    const std::filesystem::path folder = options_.folder / message("seed-{}-graph-{}", options_.seed, number_);
    try {
      reduce_trial(trial, folder);
      mismatch.folder = folder;
    } catch (const Error& error) {
      mismatch.message += message("; it was not saved: {}", error.what());
    }
  }

  const FuzzOptions& options_;
  std::set<std::string> algorithms_;
  std::vector<Precision> lower_precisions_;
  FuzzReport report_;
  int64_t number_ = 0;
  /// What the present graph has reached.
  std::set<std::string> rewrites_, kernels_;
  std::string refusal_;
};

}  // namespace
}  // namespace fuzzing

FuzzReport fuzz(const FuzzOptions& options) {
  return lowercase(options.reference) == "interpreter" ? fuzzing::Fuzzer(options).run()
                                                       : fuzzing::fuzz_against_peer(options);
}

}  // namespace twinrun
