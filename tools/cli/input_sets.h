// What `verify` and `reduce` try: a model, and each set of inputs that the command line stands for.
#pragma once

#include "tools/cli/options.h"

namespace twinrun::cli {

struct NamedInputs {
  /// Such as "test_data_set_0, batch=4, seed 2"; empty for the only one.
  std::string name;
  InputSources sources;
};

/// The path that was given, or the model in that folder.
std::filesystem::path model_file(const Options& options);
/// Every combination of input folder, listed shape and seed.
std::vector<NamedInputs> input_sets(const Options& options, const Model& model, int seeds);
/// `model`, or the same with `independent_dims` if one of the sets gives axes of one name two sizes.
Model model_for_sets(const Model& model, const std::vector<NamedInputs>& sets);
VerifyOptions verify_options(const ComparisonOptions& options);

}  // namespace twinrun::cli
