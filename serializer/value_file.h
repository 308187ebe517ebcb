// Values in .npy and ONNX .pb files, told apart by extension.
#pragma once

#include <filesystem>

#include "twinrun/model.h"

namespace twinrun {

/// A .pb file does not say which message it holds, so `port` does.
Value read_value(const std::filesystem::path& file, const Port& port = {});

/// ".npy" for what NumPy can hold, and otherwise ".pb".
std::string_view extension_for(const Value& value);
void write_value(const std::filesystem::path& file, const Value& value, const Port& port = {});

}  // namespace twinrun
