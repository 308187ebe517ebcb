// Folders in ONNX's test layout: model.onnx, and test_data_set_N/ with input_N and output_N files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/verify/verify.h"

namespace twinrun {

struct TestCase {
  std::string name;  ///< The path from the folder that was searched.
  std::filesystem::path folder;
};

/// Sorted by name. Throws FileError if there is none.
std::vector<TestCase> find_test_cases(const std::filesystem::path& root);

/// Returns what is wrong, or nothing. Every data set runs on one compiled model.
std::string run_test_case(const std::filesystem::path& folder, const SessionOptions& options,
                          const ToleranceOverride& tolerance);

}  // namespace twinrun
