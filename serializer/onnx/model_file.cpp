// From the bytes of a model to its protobuf message.
#include "serializer/onnx/model_file.h"

#include <fstream>
#include <set>

#include "runtime/core/dtype.h"
#include "serializer/files.h"
#include "serializer/onnx/graph_reader.h"
#include "serializer/onnx/messages.h"
#include "serializer/onnx/model_edits.h"
#include "serializer/onnx/save.h"
#include "serializer/onnx/tensor_proto.h"
#include "serializer/onnx/text_forms.h"
#include "twinrun/error.h"

namespace twinrun {

struct ModelSource {
  /// The serialized message, whose weights are positions in `weights`.
  std::string skeleton;
  std::vector<Tensor> weights;
};

namespace {

/// Smaller tensors stay in the skeleton, where ONNX's own code can read them.
constexpr size_t kLeastSharedBytes = 1024;

Metadata metadata_of(const onnx::ModelProto& model) {
  Metadata metadata{model.producer_name(),      model.domain(),       model.doc_string(), model.graph().name(),
                    model.graph().doc_string(), model.model_version()};
  for (const auto& entry : model.metadata_props()) metadata.properties[entry.key()] = entry.value();
  return metadata;
}

/// Types inside a graph do not tell a map's keys.
void note_key_types(const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& declared,
                    std::vector<Port>& ports) {
  for (const onnx::ValueInfoProto& value : declared) {
    const onnx::TypeProto& type = value.type();
    const onnx::TypeProto& item = type.has_sequence_type() ? type.sequence_type().elem_type() : type;
    if (!item.has_map_type()) continue;
    for (Port& port : ports) {
      if (port.name == value.name()) port.key_dtype = dtype_from_number(item.map_type().key_type());
    }
  }
}

LoadedModel read_model(onnx::ModelProto& model, const ExternalData& external, const OpRegistry& ops,
                       const LoadOptions& options) {
  // Opsets came with version 3 of the format.
  if (model.opset_import().empty() && model.ir_version() < 3) model.add_opset_import()->set_version(1);
  if (model.opset_import().empty())
    throw ModelError("it imports no opset, so its operators have no meaning; it may be truncated");
  LoadedModel loaded = read_graph(model, external, ops, options);
  note_key_types(model.graph().input(), loaded.inputs);
  note_key_types(model.graph().output(), loaded.outputs);
  loaded.metadata = metadata_of(model);
  return loaded;
}

/// Leaves `model` as the skeleton.
std::shared_ptr<const ModelSource> take_source(onnx::ModelProto& model, const ExternalData& external) {
  auto source = std::make_shared<ModelSource>();
  for_each<onnx::TensorProto>(model, [&](onnx::TensorProto& proto) {
    const bool is_external = proto.data_location() == onnx::TensorProto::EXTERNAL;
    if (proto.data_type() == onnx::TensorProto::STRING || (!is_external && proto.ByteSizeLong() < kLeastSharedBytes))
      return;
    onnx::TensorProto reference;
    reference.set_name(proto.name());
    reference.set_data_type(proto.data_type());
    *reference.mutable_dims() = proto.dims();
    reference.set_data_location(onnx::TensorProto::EXTERNAL);
    onnx::StringStringEntryProto& position = *reference.add_external_data();
    position.set_key("offset");
    position.set_value(to_text(source->weights.size()));
    source->weights.push_back(take_tensor(proto, external));
    proto.Swap(&reference);
  });
  source->skeleton = model.SerializeAsString();
  return source;
}

LoadedModel load_parsed(onnx::ModelProto model, const ExternalData& external, const OpRegistry& ops,
                        const LoadOptions& options) {
  apply_edits(options.edits, model);
  LoadedModel loaded = options.reloadable ? reload_onnx(take_source(model, external), ops, options)
                                          : read_model(model, external, ops, options);
  loaded.files.external_data = external.unchanged_files();
  return loaded;
}

void require_parsable_size(size_t size) {
  if (size > kLargestMessage) throw FileError("it is over ONNX's limit of 2 GiB; save its weights as external data");
}

/// `bytes` start the file.
onnx::ModelProto require_parsed(onnx::ModelProto model, bool is_parsed, std::string_view bytes) {
  if (is_parsed && model.has_graph()) return model;
  if (bytes.starts_with("PK\x03\x04")) throw FileError("it is a zip archive; unpack it first");
  throw FileError("it is truncated, nests subgraphs too deeply, or is not an ONNX model");
}

onnx::ModelProto parse_bytes(std::string_view bytes, ModelFormat format) {
  require_parsable_size(bytes.size());
  if (format != ModelFormat::onnx) return require_parsed(parse_text_form(bytes, format), true, bytes);
  onnx::ModelProto model;
  const bool is_parsed = model.ParseFromString(bytes);
  return require_parsed(std::move(model), is_parsed, bytes);
}

onnx::ModelProto parse_file(const std::filesystem::path& file) {
  require_parsable_size(size_of_file(file));
  if (const ModelFormat format = format_of_file(file); format != ModelFormat::onnx)
    return parse_bytes(read_file(file).text(), format);
  // From a stream, so that the file and the message are never both in memory.
  onnx::ModelProto model;
  std::ifstream stream(file, std::ios::binary);
  const bool is_parsed = model.ParseFromIstream(&stream);
  return require_parsed(std::move(model), is_parsed, read_head(file).text());
}

}  // namespace

LoadedModel load_onnx_file(const std::filesystem::path& file, const OpRegistry& ops, const LoadOptions& options) {
  return load_parsed(parse_file(file), ExternalData::beside(file, options.map_weights), ops, options);
}

LoadedModel load_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder, const OpRegistry& ops,
                            const LoadOptions& options) {
  return load_parsed(parse_bytes(bytes, format_to_read(bytes)), ExternalData::in_folder(folder, options.map_weights),
                     ops, options);
}

LoadedModel reload_onnx(std::shared_ptr<const ModelSource> source, const OpRegistry& ops, const LoadOptions& options) {
  onnx::ModelProto model = parse_bytes(source->skeleton, ModelFormat::onnx);
  LoadedModel loaded = read_model(model, ExternalData::in_memory(source->weights), ops, options);
  if (options.reloadable) loaded.source = std::move(source);
  return loaded;
}

std::vector<std::filesystem::path> external_data_files(const std::filesystem::path& file) {
  onnx::ModelProto model = parse_file(file);
  const ExternalData external = ExternalData::beside(file);
  std::set<std::filesystem::path> files;
  for_each<onnx::TensorProto>(model, [&](const onnx::TensorProto& proto) {
    for (const auto& entry : proto.external_data()) {
      if (entry.key() != "location" || proto.data_location() != onnx::TensorProto::EXTERNAL) continue;
      files.insert(external.resolve(entry.value()));
    }
  });
  return {files.begin(), files.end()};
}

onnx::ModelProto read_whole_model(const std::filesystem::path& file, ModelFiles& files) {
  onnx::ModelProto model = parse_file(file);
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
  files.external_data = external.unchanged_files();
  return model;
}

}  // namespace twinrun
