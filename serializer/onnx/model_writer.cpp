// From a protobuf message to its file, and to the file of its weights where it needs one.
#include "serializer/files.h"
#include "serializer/onnx/messages.h"
#include "serializer/onnx/model_file.h"
#include "serializer/onnx/save.h"
#include "serializer/onnx/text_forms.h"
#include "serializer/staged_file.h"
#include "twinrun/error.h"

namespace twinrun {
namespace fs = std::filesystem;
namespace {

/// Smaller tensors stay in the model, where other tools' shape inference can read them.
constexpr size_t kLeastExternalBytes = 1024;
constexpr size_t kAlignment = 64;

/// The most bytes of text that a byte of weights can take, rounded up.
size_t growth_in(ModelFormat format) {
  switch (format) {
    case ModelFormat::onnx: return 1;
    case ModelFormat::onnx_json: return 2;
    default: return 6;
  }
}

/// Points the large tensors at `location`, and returns the pieces of that file.
std::vector<std::string> take_out_weights(onnx::ModelProto& model, const std::string& location) {
  std::vector<std::string> pieces;
  size_t offset = 0;
  for_each<onnx::TensorProto>(model, [&](onnx::TensorProto& tensor) {
    const size_t length = tensor.raw_data().size();
    if (length < kLeastExternalBytes) return;
    offset += pieces.emplace_back((kAlignment - offset % kAlignment) % kAlignment, '\0').size();
    pieces.push_back(std::move(*tensor.mutable_raw_data()));
    tensor.clear_raw_data();
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] :
         {std::pair{"location", location}, {"offset", to_text(offset)}, {"length", to_text(length)}}) {
      onnx::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    offset += length;
  });
  return pieces;
}

std::string serialize(onnx::ModelProto model, ModelFormat format) {
  return format == ModelFormat::onnx ? model.SerializeAsString() : print_text_form(std::move(model), format);
}

onnx::ModelProto with_weights_in(onnx::ModelProto model, const std::string& location) {
  for_each<onnx::TensorProto>(model, [&](onnx::TensorProto& tensor) {
    for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
      if (entry.key() == "location") entry.set_value(location);
    }
  });
  return model;
}

/// A model looks for its weights beside the name that it is opened by, so all its names must share one folder.
void require_folder(const fs::path& folder, const fs::path& file) {
  const Destination destination = destination_of(file);
  if (destination.is_stream || destination.path.parent_path() == folder) return;
  throw UsageError(
      message("'{}' is a link into another folder, which would part the model from its weights; write to "
              "'{}' itself, or to a new name",
              file.string(), destination.path.string()));
}

/// Two files cannot be replaced in one step. So the new model first takes over with a spare copy of its weights, and
/// only then are the old weights replaced. All is staged before that, so a full disk changes nothing.
void write_with_weights(const onnx::ModelProto& model, const std::vector<std::string_view>& weights,
                        const fs::path& file, const fs::path& data_file, ModelFormat format) {
  const fs::path folder = fs::canonical(fs::absolute(file).parent_path());
  require_folder(folder, file);
  require_folder(folder, data_file);
  const std::string bytes = serialize(model, format);
  StagedFile final_weights(data_file, weights, file), final_model(file, {bytes});
  if (!fs::exists(file) || destination_of(file).is_stream || destination_of(data_file).is_stream) {
    final_weights.commit();
    return final_model.commit();
  }
  const fs::path spare = unused_name(data_file);
  const std::string interim_bytes = serialize(with_weights_in(model, spare.filename()), format);
  StagedFile spare_weights(data_file, weights, file), interim_model(file, {interim_bytes});
  spare_weights.commit_as(spare);
  std::error_code ignored;
  try {
    interim_model.commit();
  } catch (const FileError&) {
    fs::remove(spare, ignored);
    throw;
  }
  final_weights.commit();
  final_model.commit();
  fs::remove(spare, ignored);
}

}  // namespace

void write_model_file(onnx::ModelProto model, const fs::path& file, size_t external_above, const ModelFiles& sources) {
  const ModelFormat format = format_to_write(file);
  // To name the source as the output is to ask for it to be replaced, with its weights.
  const bool is_in_place = destination_of(file).path == sources.model;
  if (!is_in_place) require_not_in_use("the new model", file, sources.in_use());
  const size_t largest = kLargestMessage / growth_in(format);
  const fs::path data_file = file.string() + ".data";
  std::vector<std::string> weights;
  if (model.ByteSizeLong() > std::min(external_above, largest))
    weights = take_out_weights(model, data_file.filename().string());
  if (model.ByteSizeLong() > largest) throw ModelError("it is over protobuf's limit of 2 GiB even without its weights");
  if (weights.empty()) return write_file(file, {serialize(std::move(model), format)});
  require_not_in_use("the new weights", data_file, is_in_place ? ModelFiles{file}.in_use() : sources.in_use());
  write_with_weights(model, {weights.begin(), weights.end()}, file, data_file, format);
}

}  // namespace twinrun
