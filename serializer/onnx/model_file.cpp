// From the bytes of a model to its protobuf message, with a diagnosis for bytes that are something else.
#include <fstream>
#include <limits>

#include "serializer/files.h"
#include "serializer/onnx/graph_reader.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr size_t kLargestMessage = std::numeric_limits<int>::max();

[[noreturn]] void refuse_bytes(std::string_view bytes) {
  const std::string start = lowercase(bytes.substr(0, 256));
  if (bytes.empty()) throw FileError("it is empty");
  if (bytes.size() > kLargestMessage)
    throw FileError("it is over ONNX's limit of 2 GiB; save its weights as external data");
  if (start.starts_with("version https://git-lfs")) {
    throw FileError("it is a Git LFS pointer, not the model; fetch that with `git lfs pull`");
  }
  if (start.find("<!doctype html") != std::string::npos || start.find("<html") != std::string::npos) {
    throw FileError("it is an HTML page, not a model; download the raw file instead");
  }
  throw FileError("it is truncated, or is not an ONNX model");
}

LoadedModel read_model(onnx::ModelProto& model, const ExternalData& external, const OpRegistry& ops,
                       const LoadOptions& options) {
  // Opsets came with version 3 of the format.
  if (model.opset_import().empty() && model.ir_version() < 3) model.add_opset_import()->set_version(1);
  if (model.opset_import().empty())
    throw ModelError("it imports no opset, so its operators have no meaning; it may be truncated");
  read_opsets(model.opset_import());
  inline_local_functions(model);
  return read_graph(*model.mutable_graph(), read_opsets(model.opset_import()), external, ops, options);
}

/// Puts `what` in front of any error of `load`, and keeps the error's class.
template <class Load>
LoadedModel naming(const std::string& what, const Load& load) {
  try {
    return load();
  } catch (const FileError& error) {
    throw FileError(message("cannot load {}: {}", what, error.what()));
  } catch (const ModelError& error) {
    throw ModelError(message("cannot load {}: {}", what, error.what()));
  }
}

}  // namespace

LoadedModel load_onnx_file(const std::filesystem::path& file, const OpRegistry& ops, const LoadOptions& options) {
  const MappedBytes mapped = map_file(file);
  return naming(message("'{}'", file.string()), [&] {
    // Parsed from a stream: reading the mapping would count the whole file towards this process's memory.
    onnx::ModelProto model;
    std::ifstream stream(file, std::ios::binary);
    if (mapped.bytes.size() > kLargestMessage || !model.ParseFromIstream(&stream) || !model.has_graph())
      refuse_bytes(mapped.text());
    return read_model(model, ExternalData::beside(file), ops, options);
  });
}

LoadedModel load_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder, const OpRegistry& ops,
                            const LoadOptions& options) {
  return naming("the model", [&] {
    onnx::ModelProto model;
    if (bytes.size() > kLargestMessage || !model.ParseFromString(bytes) || !model.has_graph()) refuse_bytes(bytes);
    return read_model(model, ExternalData::in_folder(folder), ops, options);
  });
}

}  // namespace twinrun
