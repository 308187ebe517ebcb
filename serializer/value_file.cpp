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

template <class Read>
auto naming(const std::filesystem::path& file, const Read& read) {
  const FileBytes head = read_head(file);
  try {
    return read();
  } catch (const StoppedError&) {
    throw;
  } catch (const Error& error) {
    throw FileError(message("cannot read '{}': {}", file.string(), diagnosis(head.text(), error.what())));
  }
}

}  // namespace

Value read_value(const std::filesystem::path& file, const Port& port) {
  const std::string extension = extension_of(file);
  if (!is_value_file(file))
    throw FileError(message("'{}' is not a tensor file; expected the extension .npy, .npz or .pb", file.string()));
  return naming(file, [&]() -> Value {
    if (extension == ".pb") return parse_onnx_value(read_file(file).text(), port);
    return extension == ".npy" ? parse_npy(read_file(file).text()) : read_npz_file(file, port.name);
  });
}

bool is_value_file(const std::filesystem::path& file) {
  const std::string extension = extension_of(file);
  return extension == ".npy" || extension == ".npz" || extension == ".pb";
}

bool is_archive(const std::filesystem::path& file) { return extension_of(file) == ".npz"; }

std::vector<std::string> names_in_archive(const std::filesystem::path& file) {
  return naming(file, [&] { return names_in_npz_file(file); });
}

std::string_view extension_for(const Value& value) {
  return value.is_tensor() && npy_can_hold(value.dtype()) ? ".npy" : ".pb";
}

void write_value(const std::filesystem::path& file, const Value& value, const Port& port) {
  write_file(file, {extension_of(file) == ".npy" ? serialize_npy(value.tensor()) : serialize_onnx_value(value, port)});
}

}  // namespace twinrun
