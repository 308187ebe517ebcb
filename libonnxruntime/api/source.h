#pragma once

#include <filesystem>
#include <span>

#include "twinrun/model.h"

namespace twinrun::c_api {

/// What a session was loaded from: a file, or else bytes.
struct ModelSource {
  std::filesystem::path file;
  std::span<const std::byte> bytes;
};

/// With the source's own nodes, unless it has been edited. The file's name need not tell a format.
void save_model(const ModelSource& source, const ModelEdits& edits, const Model& model,
                const std::filesystem::path& file);

}  // namespace twinrun::c_api
