// Picks a precision for each layer of a float32 model, under a budget of error.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "twinrun/session.h"

#pragma GCC visibility push(default)
namespace twinrun {

struct TuneOptions {
  /// For each sample and output: the RMS of the difference from the interpreter, over the RMS of its values.
  double max_error = 0.01;
  /// Its precision and settings file are ignored.
  SessionOptions session;
  /// Stored in the settings, for the message when they are given to another model.
  std::string model_name;
  /// Told each stage, and how much of it is done, from 0 to 1.
  std::function<void(std::string_view stage, double share)> progress;
};

struct TunedLayer {
  struct Cost {
    double ms = 0;
    /// At the model's outputs, with only this layer lowered.
    double error = 0;
  };

  std::string name, op;
  /// "f32", "i16", "bf16" or "int8".
  std::string precision;
  /// For a layer that stays in f32: why.
  std::string reason;
  /// By precision, for those that the layer can have.
  std::map<std::string, Cost> costs;
};

struct Tuning {
  /// False if even float32 is beyond the budget. No file is written then.
  bool ok = false;
  /// Over this backend in float32.
  double speedup = 1;
  /// The worst of the samples that were held back, and of those that the choice was fitted on.
  double relative_rms_error = 0, fitted_error = 0;
  size_t held_back_samples = 0, fitted_samples = 0;
  /// How many choices the held-back samples turned down before this one.
  int rejections = 0;
  std::vector<TunedLayer> layers;
  std::vector<std::string> notices;
};

/// Writes `settings_file`, for `SessionOptions::config`. The last third of the samples is held back to confirm the
/// choice, so keep samples that resemble each other together. Throws UsageError for fewer than two.
Tuning tune(const Model& model, const std::vector<Inputs>& samples, const std::filesystem::path& settings_file,
            const TuneOptions& options = {});

}  // namespace twinrun
#pragma GCC visibility pop
