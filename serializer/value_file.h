// Values in .npy, .npz and ONNX .pb files, told apart by extension.
#pragma once

#include <filesystem>

#include "twinrun/model.h"

namespace twinrun {

/// A .pb file does not say which message it holds, so `port` does. Its name picks an array of a .npz.
Value read_value(const std::filesystem::path& file, const Port& port = {});

/// By its extension.
bool is_value_file(const std::filesystem::path& file);
/// Whether the file holds values by name.
bool is_archive(const std::filesystem::path& file);
std::vector<std::string> names_in_archive(const std::filesystem::path& file);

/// ".npy" for what NumPy can hold, and otherwise ".pb".
std::string_view extension_for(const Value& value);
void write_value(const std::filesystem::path& file, const Value& value, const Port& port = {});

}  // namespace twinrun
