// From the bytes of a model to its protobuf message.
#include "serializer/onnx/model_file.h"

#include <fstream>

#include "serializer/files.h"
#include "serializer/onnx/graph_reader.h"
#include "serializer/onnx/messages.h"
#include "serializer/onnx/save.h"
#include "serializer/onnx/tensor_proto.h"
#include "serializer/onnx/text_forms.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

Metadata metadata_of(const onnx::ModelProto& model) {
  Metadata metadata{model.producer_name(),      model.domain(),       model.doc_string(), model.graph().name(),
                    model.graph().doc_string(), model.model_version()};
  for (const auto& entry : model.metadata_props()) metadata.properties[entry.key()] = entry.value();
  return metadata;
}

LoadedModel read_model(onnx::ModelProto& model, const ExternalData& external, const OpRegistry& ops,
                       const LoadOptions& options) {
  // Opsets came with version 3 of the format.
  if (model.opset_import().empty() && model.ir_version() < 3) model.add_opset_import()->set_version(1);
  if (model.opset_import().empty())
    throw ModelError("it imports no opset, so its operators have no meaning; it may be truncated");
  LoadedModel loaded = read_graph(model, external, ops, options);
  loaded.metadata = metadata_of(model);
  return loaded;
}

/// `file` holds `bytes`, or is empty.
onnx::ModelProto parse_model(std::string_view bytes, const std::filesystem::path& file) {
  if (bytes.size() > kLargestMessage)
    throw FileError("it is over ONNX's limit of 2 GiB; save its weights as external data");
  const ModelFormat format = format_to_read(bytes, file);
  onnx::ModelProto model;
  bool is_parsed = true;
  if (format != ModelFormat::onnx) {
    model = parse_text_form(bytes, format);
  } else if (file.empty()) {
    is_parsed = model.ParseFromString(bytes);
  } else {
    // Parsed from a stream: reading the mapping would count the whole file towards this process's memory.
    std::ifstream stream(file, std::ios::binary);
    is_parsed = model.ParseFromIstream(&stream);
  }
  if (is_parsed && model.has_graph()) return model;
  if (bytes.starts_with("PK\x03\x04")) throw FileError("it is a zip archive; unpack it first");
  throw FileError("it is truncated, nests subgraphs too deeply, or is not an ONNX model");
}

}  // namespace

LoadedModel load_onnx_file(const std::filesystem::path& file, const OpRegistry& ops, const LoadOptions& options) {
  onnx::ModelProto model = parse_model(map_file(file).text(), file);
  return read_model(model, ExternalData::beside(file), ops, options);
}

LoadedModel load_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder, const OpRegistry& ops,
                            const LoadOptions& options) {
  onnx::ModelProto model = parse_model(bytes, {});
  return read_model(model, ExternalData::in_folder(folder), ops, options);
}

onnx::ModelProto read_whole_model(const std::filesystem::path& file) {
  onnx::ModelProto model = parse_model(map_file(file).text(), file);
  const ExternalData external = ExternalData::beside(file);
  for_each<onnx::TensorProto>(model, [&](onnx::TensorProto& proto) {
    if (proto.data_location() != onnx::TensorProto::EXTERNAL) return;
    const Tensor tensor = take_tensor(proto, external);
    proto.clear_data_location();
    proto.clear_external_data();
    proto.clear_dims();
    proto.clear_string_data();
    write_tensor(tensor, proto);
  });
  return model;
}

}  // namespace twinrun
