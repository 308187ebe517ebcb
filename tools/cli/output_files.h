// Checks the files that a command is to write, before time is spent on what they are to hold.
#pragma once

#include "serializer/overwriting.h"
#include "tools/cli/options.h"

namespace twinrun::cli {

/// Options such as "--html", each with its file, which is empty if it was not given.
using OutputFiles = std::vector<std::pair<std::string_view, std::filesystem::path>>;

/// Refuses a file that cannot be written, that another option names too, or that the command reads.
void check_output_files(const Options& options, OutputFiles outputs, const std::vector<FileInUse>& also_read = {});

/// Refuses an --output-dir in which `run` cannot write, or would overwrite what it reads.
void check_run_outputs(const Options& options, const Model& model, const std::filesystem::path& folder,
                       bool writes_dumps);

}  // namespace twinrun::cli
