#include "serializer/value_file.h"

#include "runtime/core/text.h"
#include "serializer/files.h"
#include "serializer/npy.h"
#include "serializer/onnx/onnx.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

bool is_npy(const std::filesystem::path& file) {
  const std::string extension = lowercase(file.extension().string());
  if (extension != ".npy" && extension != ".pb") {
    throw FileError(message("'{}' is not a tensor file; expected the extension .npy or .pb", file.string()));
  }
  return extension == ".npy";
}

}  // namespace

Value read_value(const std::filesystem::path& file, const Port& port) {
  const MappedBytes contents = map_file(file);
  const bool npy = is_npy(file);
  try {
    return npy ? parse_npy(contents.text()) : parse_onnx_value(contents.text(), port);
  } catch (const Error& error) {
    throw FileError(message("cannot read '{}': {}", file.string(), error.what()));
  }
}

std::string_view extension_for(const Value& value) {
  return value.is_tensor() && npy_can_hold(value.dtype()) ? ".npy" : ".pb";
}

void write_value(const std::filesystem::path& file, const Value& value, const Port& port) {
  write_file(file, {is_npy(file) ? serialize_npy(value.tensor()) : serialize_onnx_value(value, port)});
}

}  // namespace twinrun
