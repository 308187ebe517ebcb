#include "twinrun/tune.h"

#include <algorithm>
#include <cmath>

#include "api/layers.h"
#include "api/model_access.h"
#include "api/ports.h"
#include "api/session_access.h"
#include "serializer/staged_file.h"
#include "tools/tune/calibration.h"
#include "tools/tune/layer_times.h"
#include "tools/tune/moves.h"
#include "tools/verify/examiner.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using Sample = std::vector<Value>;

/// The fitted samples must keep this share of the budget, since others may be worse.
constexpr double kMargin = 0.9;
/// Each layer's error is measured on this many samples, and its time on this many.
constexpr size_t kProbes = 6, kTimedSamples = 3;

/// Up to `most` of the numbers below `count`, spread evenly.
std::vector<size_t> spread(size_t count, size_t most) {
  std::vector<size_t> numbers(std::min(count, most));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = (2 * i + 1) * count / (2 * numbers.size());
  return numbers;
}

class Tuner {
 public:
  Tuner(const Model& model, const std::vector<Inputs>& samples, const TuneOptions& options)
      : model_(model), options_(options), fitted_(samples.size() - (samples.size() + 2) / 3) {
    for (const Inputs& sample : samples)
      check_inputs(model.inputs(), samples_.emplace_back(in_order(model.inputs(), sample)));
    for (const Node* layer : layers_of(graph_of(model))) ids_.insert(layer->sources.front().id);
    for (const size_t number : spread(fitted_, kTimedSamples)) timed_.push_back(samples_[number]);
  }

  Tuning run(const std::filesystem::path& file) {
    run_interpreter();
    measure_times();
    measure_errors();
    moves_ = moves_by_price(costs_);
    choose();
    if (tuning_.ok) write_settings(file, settings());
    list_layers();
    return tuning_;
  }

 private:
  void show(std::string_view stage, size_t done, size_t count) const {
    if (options_.progress) options_.progress(stage, static_cast<double>(done) / static_cast<double>(count));
  }

  /// With `apart`, every layer has steps of its own, and keeps its weights. What a layer clips counts as its error.
  Session compile(std::map<int, LayerPrecision> layers, bool apart = false) const {
    SessionOptions options = options_.session;
    if (apart) options.disabled_rewrites.insert(options.disabled_rewrites.end(), {"fuse-conv-pair", "fuse-narrowing"});
    return compile_session(
        model_, options,
        {.keeps_weights = apart, .precisions = Precisions{.layers = std::move(layers)}, .ignores_clipping = true});
  }

  /// As the settings file will run it.
  Session compile_with_fallback(std::map<int, LayerPrecision> layers) const {
    return compile_session(model_, options_.session, {.precisions = Precisions{.layers = std::move(layers)}});
  }

  LayerPrecision precision(int layer, Arithmetic arithmetic) const {
    return arithmetic == Arithmetic::int8 ? calibrated_.at(layer) : LayerPrecision{arithmetic};
  }

  /// After the first `count` moves.
  std::map<int, LayerPrecision> mix(size_t count) const {
    std::map<int, LayerPrecision> layers;
    for (const Move& move : std::span(moves_).first(count)) layers[move.layer] = precision(move.layer, move.to);
    return layers;
  }

  /// Of the worst output.
  double error_of(const Session& session, size_t sample) const {
    const std::vector<Value> outputs = run_afresh(session, samples_[sample]);
    double worst = 0;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Comparison comparison = compare(expected_[sample][i], outputs[i], {});
      worst = std::max(worst, comparison.mismatch.empty() && comparison.non_finite_failures == 0
                                  ? comparison.relative_rms_error
                                  : HUGE_VAL);
    }
    return worst;
  }

  double worst_error(const Session& session, size_t first, size_t end) const {
    double worst = 0;
    for (size_t sample = first; sample < end; ++sample) worst = std::max(worst, error_of(session, sample));
    return worst;
  }

  void run_interpreter() {
    const Session interpreter(
        model_, {.backend = "interpreter", .threads = options_.session.threads, .seed = options_.session.seed});
    for (const Sample& sample : samples_) {
      show("running the interpreter", expected_.size(), samples_.size());
      expected_.push_back(run_afresh(interpreter, sample));
    }
  }

  void measure_times() {
    show("calibrating", 0, 1);
    std::map<Arithmetic, Session> sessions{{Arithmetic::f32, compile({}, /*apart=*/true)}};
    calibrated_ = calibrate(sessions.at(Arithmetic::f32), ids_, std::span(samples_).first(fitted_));
    show("timing each layer", 0, 1);
    for (const Arithmetic arithmetic : {Arithmetic::i16, Arithmetic::bf16, Arithmetic::int8}) {
      std::map<int, LayerPrecision> layers;
      for (const int id : ids_) {
        if (arithmetic != Arithmetic::int8 || calibrated_.contains(id)) layers[id] = precision(id, arithmetic);
      }
      const Session& session = sessions.emplace(arithmetic, compile(layers, /*apart=*/true)).first->second;
      std::ranges::copy(session.notices(), std::back_inserter(tuning_.notices));
    }
    for (const auto& [arithmetic, times] : time_layers(sessions, ids_, timed_)) {
      for (const auto& [id, ms] : times) {
        if (arithmetic == Arithmetic::f32 || costs_.contains(id)) costs_[id][arithmetic].ms = ms;
      }
    }
  }

  void measure_errors() {
    const std::vector<size_t> probes = spread(fitted_, kProbes);
    for (size_t done = 0; auto& [id, options] : costs_) {
      show("measuring each layer's error", done++, costs_.size());
      for (auto& [arithmetic, cost] : options) {
        if (arithmetic == Arithmetic::f32) continue;
        const Session session = compile({{id, precision(id, arithmetic)}});
        for (const size_t sample : probes)
          cost.error = std::hypot(cost.error, error_of(session, sample) / std::sqrt(probes.size()));
      }
    }
  }

  /// The most moves, below `limit`, that keep the fitted samples within `budget`; by bisection.
  size_t fit(double budget, size_t limit) const {
    size_t good = 0;
    for (size_t bad = limit; bad - good > 1;) {
      show("choosing", limit - (bad - good), limit);
      const size_t middle = bad == limit && good == 0 ? limit - 1 : (good + bad) / 2;
      (worst_error(compile(mix(middle)), 0, fitted_) <= budget ? good : bad) = middle;
    }
    return good;
  }

  void choose() {
    tuning_.fitted_samples = fitted_;
    tuning_.held_back_samples = samples_.size() - fitted_;
    count_ = fit(kMargin * options_.max_error, moves_.size() + 1);
    for (const Session exact = compile({});;) {
      show("confirming", 0, 1);
      const Session session = compile_with_fallback(mix(count_));
      tuning_.fitted_error = worst_error(session, 0, fitted_);
      tuning_.relative_rms_error = worst_error(session, fitted_, samples_.size());
      tuning_.ok = std::max(tuning_.fitted_error, tuning_.relative_rms_error) <= options_.max_error;
      // Unseen samples show what the runs cost that start again in float32.
      tuning_.speedup =
          count_ > 0 && tuning_.ok ? speed_ratio(exact, session, std::span(samples_).subspan(fitted_)) : 1;
      if (count_ == 0 || (tuning_.ok && tuning_.speedup > 1)) return;
      if (tuning_.ok) {
        // Those, or conversions between layers, have cost more than the layers gained.
        moves_.clear();
        count_ = 0;
        continue;
      }
      ++tuning_.rejections;
      count_ = fit(kMargin * tuning_.fitted_error * options_.max_error / tuning_.relative_rms_error, count_);
    }
  }

  Settings settings() const {
    Settings settings{options_.model_name, fingerprint_of(graph_of(model_)), {}, options_.max_error};
    std::map<int, LayerPrecision> chosen = mix(count_);
    for (const Node* layer : layers_of(graph_of(model_)))
      settings.layers.emplace_back(layer->output()->name, chosen[layer->sources.front().id]);
    return settings;
  }

  void list_layers() {
    std::map<int, LayerPrecision> chosen = mix(count_);
    for (const Node* node : layers_of(graph_of(model_))) {
      const SourceNode& source = node->sources.front();
      TunedLayer& layer = tuning_.layers.emplace_back(source.name, source.op, to_text(chosen[source.id].arithmetic));
      const auto& options = costs_[source.id];
      if (chosen[source.id].arithmetic == Arithmetic::f32) {
        const bool could_gain = std::ranges::count(moves_, source.id, &Move::layer) > 0;
        layer.reason = options.size() < 2 ? "no narrower kernel" : could_gain ? "too much error" : "no faster";
      }
      for (const auto& [arithmetic, cost] : options) {
        if (options.size() > 1) layer.costs[to_text(arithmetic)] = cost;
      }
    }
  }

  const Model& model_;
  const TuneOptions& options_;
  /// The first samples are fitted on.
  size_t fitted_;
  std::vector<Sample> samples_, timed_, expected_;
  std::set<int> ids_;
  std::map<int, LayerPrecision> calibrated_;
  LayerCosts costs_;
  std::vector<Move> moves_;
  /// How many of the moves are made.
  size_t count_ = 0;
  Tuning tuning_;
};

}  // namespace

Tuning tune(const Model& model, const std::vector<Inputs>& samples, const std::filesystem::path& settings_file,
            const TuneOptions& options) {
  if (!(options.max_error > 0) || !std::isfinite(options.max_error))
    throw UsageError(message("the error budget is {}; it must be positive", options.max_error));
  if (samples.size() < 2)
    throw UsageError(message(
        "tuning needs two samples or more, to confirm on some that it has not fitted on; it has {}", samples.size()));
  std::vector<FileInUse> sources = files_of(model).in_use();
  sources.push_back({options.session.config, "the settings file in use"});
  require_not_in_use("the settings", settings_file, sources);
  destination_of(settings_file);
  return Tuner(model, samples, options).run(settings_file);
}

}  // namespace twinrun
