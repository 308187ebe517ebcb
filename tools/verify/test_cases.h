// Folders in ONNX's test layout: model.onnx, and test_data_set_N/ with input_N and output_N files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "twinrun/verify.h"

namespace twinrun {

struct TestCase {
  std::string name;  ///< The path from the folder that was searched.
  std::filesystem::path folder;
};

/// Sorted by name. Throws FileError if there is none.
std::vector<TestCase> find_test_cases(const std::filesystem::path& root);

/// The folder's test_data_set_N folders, in order. Throws FileError if there is none.
std::vector<std::filesystem::path> data_sets_of(const std::filesystem::path& folder);

/// Throws FileError if writing a case to `folder` would replace another.
void require_no_test_case(const std::filesystem::path& folder);
void write_test_case(const std::filesystem::path& folder, const Model& model, std::span<const Value> inputs,
                     std::span<const Value> outputs, const ToleranceOverride& tolerance);

/// Returns what is wrong, or nothing. Every data set runs on one compiled model.
std::string run_test_case(const std::filesystem::path& folder, const SessionOptions& options,
                          const ToleranceOverride& tolerance);

}  // namespace twinrun
