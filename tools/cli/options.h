// Everything that the command line can say.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/inputs/inputs.h"
#include "twinrun/verify.h"

namespace twinrun::cli {

enum ExitStatus : uint8_t { kFine = 0, kDiffers = 1, kBadUsage = 2 };

/// Those of `bench-op`, as they were typed.
struct OpArguments {
  std::string name, shapes, algorithm;
  std::vector<std::string> attributes, dtypes, layouts, constants, values, ranges, normals;
  size_t outputs = 0;
  bool cold = false;
};

struct BenchOptions {
  bool zoo = false;
  std::vector<std::string> filters;
  std::filesystem::path zoo_dir;
  int concurrency = 1;
  bool verify = false;
  std::filesystem::path baseline, trace;
};

struct ExecOptions {
  std::vector<std::string> command;
  bool verify = false;
  std::filesystem::path record, report;
};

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
  OpArguments op;
  BenchOptions bench;
  ExecOptions exec;

  /// Its session and its folder are those of the other options.
  FuzzOptions fuzz;
  double max_error = 0;
  std::filesystem::path output_file, output_dir, csv, html, junit;
  std::vector<std::string> dumps;
  std::string reference = "interpreter";
  ToleranceOverride tolerance;
  std::map<std::string, ToleranceOverride> output_tolerances;
  bool steps = false, blame = true;
  int seeds = 1;
  int runs = 0;
  bool profile = false;
  bool plan = false;
  size_t external_above = SIZE_MAX;
};

/// The command line's inputs, once for each entry of the lists that --shape and --dim give.
std::vector<InputSources> input_variants(const Options& options);

/// Its status may be any that its program has.
ExitStatus exec_command(const Options& options);
ExitStatus run_command(const Options& options);
ExitStatus verify_command(const Options& options);
ExitStatus reduce_command(const Options& options);
ExitStatus fuzz_command(const Options& options);
ExitStatus test_command(const Options& options);
ExitStatus bench_command(const Options& options);
ExitStatus bench_op_command(const Options& options);
ExitStatus tune_command(const Options& options);
ExitStatus inspect_command(const Options& options);
ExitStatus convert_command(const Options& options);
ExitStatus backends_command(const Options& options);

}  // namespace twinrun::cli
