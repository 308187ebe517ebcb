// From a protobuf message to its file, and to the file of its weights where it needs one.
#include "serializer/files.h"
#include "serializer/onnx/messages.h"
#include "serializer/onnx/model_file.h"
#include "serializer/onnx/save.h"
#include "serializer/onnx/text_forms.h"
#include "twinrun/error.h"

namespace twinrun {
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

}  // namespace

void write_model_file(onnx::ModelProto model, const std::filesystem::path& file, size_t external_above) {
  const ModelFormat format = format_to_write(file);
  const size_t largest = kLargestMessage / growth_in(format);
  const std::filesystem::path data_file = file.string() + ".data";
  std::vector<std::string> weights;
  if (model.ByteSizeLong() > std::min(external_above, largest))
    weights = take_out_weights(model, data_file.filename().string());
  if (model.ByteSizeLong() > largest) throw ModelError("it is over protobuf's limit of 2 GiB even without its weights");
  const std::string bytes =
      format == ModelFormat::onnx ? model.SerializeAsString() : print_text_form(std::move(model), format);
  if (!weights.empty()) write_file(data_file, std::vector<std::string_view>(weights.begin(), weights.end()));
  write_file(file, {bytes});
}

}  // namespace twinrun
