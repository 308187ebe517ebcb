#pragma once

#include <filesystem>

#include "handles.h"

namespace twinrun::opencl {

/// Builds programs for one device, and keeps their binaries on disk. A file that is damaged, or that is from another
/// source or driver, is built again; a folder that cannot be written only costs time.
class ProgramCache {
 public:
  /// `identity` names the device and its driver. With an empty `folder` nothing is kept.
  ProgramCache(cl_context context, cl_device_id device, std::string identity, std::filesystem::path folder)
      : context_(context), device_(device), identity_(std::move(identity)), folder_(std::move(folder)) {}

  Program build(const std::string& source) const;

  /// Under $TWINRUN_CACHE, which is ~/.cache/twinrun by default.
  static std::filesystem::path default_folder();

 private:
  Program load(const std::filesystem::path& file, const std::string& key) const;
  void store(const std::filesystem::path& file, const std::string& key, cl_program program) const;

  cl_context context_;
  cl_device_id device_;
  std::string identity_;
  std::filesystem::path folder_;
};

}  // namespace twinrun::opencl
