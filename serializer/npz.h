// NumPy's .npz: a zip archive of .npy files, stored or deflated.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

std::vector<std::string> names_in_npz(std::string_view bytes);
/// The array of that name, or else the only one.
Tensor parse_npz(std::string_view bytes, std::string_view name);

/// The same, reading only the part of the file that they need.
std::vector<std::string> names_in_npz_file(const std::filesystem::path& file);
Tensor read_npz_file(const std::filesystem::path& file, std::string_view name);

}  // namespace twinrun
