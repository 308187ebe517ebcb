// Checks the files that a command is to write, before time is spent on what they are to hold.
#pragma once

#include "serializer/overwriting.h"
#include "tools/cli/options.h"

namespace twinrun::cli {

/// Refuses a file of --html, --csv, --junit, --trace or --output that cannot be written, that another of them names
/// too, or that the command reads.
void check_output_files(const Options& options);

/// Refuses an --output-dir in which `run` cannot write, or would overwrite what it reads.
void check_run_outputs(const Options& options, const Model& model);

}  // namespace twinrun::cli
