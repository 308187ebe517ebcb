#include "serializer/value_file.h"

#include "runtime/core/text.h"
#include "serializer/files.h"
#include "serializer/npy.h"
#include "serializer/npz.h"
#include "serializer/onnx/onnx.h"
#include "serializer/wrong_files.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

std::string extension_of(const std::filesystem::path& file) { return lowercase(file.extension().string()); }

template <class Parse>
auto parsed(const std::filesystem::path& file, const Parse& parse) {
  const MappedBytes contents = map_file(file);
  try {
    return parse(contents.text());
  } catch (const StoppedError&) {
    throw;
  } catch (const Error& error) {
    throw FileError(message("cannot read '{}': {}", file.string(), diagnosis(contents.text(), error.what())));
  }
}

}  // namespace

Value read_value(const std::filesystem::path& file, const Port& port) {
  const std::string extension = extension_of(file);
  if (extension != ".npy" && extension != ".npz" && extension != ".pb")
    throw FileError(message("'{}' is not a tensor file; expected the extension .npy, .npz or .pb", file.string()));
  return parsed(file, [&](std::string_view bytes) -> Value {
    if (extension == ".pb") return parse_onnx_value(bytes, port);
    return extension == ".npy" ? parse_npy(bytes) : parse_npz(bytes, port.name);
  });
}

bool is_archive(const std::filesystem::path& file) { return extension_of(file) == ".npz"; }

std::vector<std::string> names_in_archive(const std::filesystem::path& file) { return parsed(file, names_in_npz); }

std::string_view extension_for(const Value& value) {
  return value.is_tensor() && npy_can_hold(value.dtype()) ? ".npy" : ".pb";
}

void write_value(const std::filesystem::path& file, const Value& value, const Port& port) {
  write_file(file, {extension_of(file) == ".npy" ? serialize_npy(value.tensor()) : serialize_onnx_value(value, port)});
}

}  // namespace twinrun
