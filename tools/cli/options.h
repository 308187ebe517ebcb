// What several commands take from the command line. A command's own options are beside it, in commands/.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/inputs/inputs.h"
#include "twinrun/verify.h"

namespace twinrun::cli {

enum ExitStatus : uint8_t { kFine = 0, kDiffers = 1, kBadUsage = 2 };

struct Options {
  /// Models, or folders for `test`.
  std::vector<std::filesystem::path> paths;
  bool json = false;
  LoadOptions load;
  Limits limits;
  /// Its backend is the first of `backends`.
  SessionOptions session;
  std::vector<std::string> backends;
  std::vector<std::filesystem::path> plugins;
  InputSources inputs;
  /// The second and later entries of the lists that --shape and --dim give.
  std::vector<InputSources> further_inputs;
};

/// Those of `verify` and `reduce`.
struct ComparisonOptions : Options {
  std::string reference = "interpreter";
  ToleranceOverride tolerance;
  std::map<std::string, ToleranceOverride> output_tolerances;
  int seeds = 1;
};

/// The command line's inputs, once for each entry of the lists that --shape and --dim give.
std::vector<InputSources> input_variants(const Options& options);

}  // namespace twinrun::cli
