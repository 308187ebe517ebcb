#include "serializer/onnx/model_edits.h"

#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"
#include "runtime/core/text.h"
#include "serializer/onnx/messages.h"
#include "serializer/onnx/tensor_proto.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

void fix_sizes(const ModelEdits& edits, onnx::ValueInfoProto& input) {
  if (!input.type().tensor_type().has_shape()) return;
  for (auto& dim : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
    std::optional<int64_t> size;
    if (const auto named = edits.dims.find(dim.dim_param()); named != edits.dims.end()) size = named->second;
    for (const auto& [denotation, given] : edits.denoted_dims) {
      if (lowercase(denotation) != lowercase(dim.denotation())) continue;
      const int64_t other = size.value_or(dim.has_dim_value() ? dim.dim_value() : given);
      if (other != given)
        throw ModelError(message("the {} of '{}' is to be {}, but is {}", denotation, input.name(), given, other));
      size = given;
    }
    if (size && *size < 0) throw UsageError(message("the size {} is given for '{}'", *size, input.name()));
    if (size) dim.set_dim_value(*size);
  }
}

void replace(onnx::TensorProto& proto, const Tensor& tensor) {
  const DType dtype = dtype_from_number(proto.data_type());
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (tensor.dtype() != dtype || tensor.shape() != shape) {
    throw ModelError(message("the initializer '{}' is {}{}, but is given {}{}", proto.name(), dtype, shape,
                             tensor.dtype(), tensor.shape()));
  }
  onnx::TensorProto replacement;
  replacement.set_name(proto.name());
  write_tensor(tensor, replacement);
  proto.Swap(&replacement);
}

void read_from_memory(const ModelEdits& edits, onnx::TensorProto& proto) {
  if (proto.data_location() != onnx::TensorProto::EXTERNAL) return;
  const ExternalLocation location = location_of(proto);
  const auto is_named = [&](const auto& entry) {
    return std::filesystem::path(entry.first).lexically_normal() ==
           std::filesystem::path(location.file).lexically_normal();
  };
  const auto file = std::ranges::find_if(edits.external_files, is_named);
  if (file == edits.external_files.end()) return;
  const std::string& bytes = file->second;
  const size_t length = location.length.value_or(
      storage_bytes(dtype_from_number(proto.data_type()), Shape(proto.dims().begin(), proto.dims().end())));
  if (location.offset > bytes.size() || length > bytes.size() - location.offset) {
    throw FileError(message("tensor '{}' needs {} bytes at offset {} of '{}', which is given {} bytes", proto.name(),
                            length, location.offset, location.file, bytes.size()));
  }
  proto.clear_data_location();
  proto.clear_external_data();
  proto.set_raw_data(bytes.substr(location.offset, length));
}

}  // namespace

void apply_edits(const ModelEdits& edits, onnx::ModelProto& model) {
  for (auto& input : *model.mutable_graph()->mutable_input()) fix_sizes(edits, input);
  for (auto& proto : *model.mutable_graph()->mutable_initializer()) {
    if (const auto given = edits.initializers.find(proto.name()); given != edits.initializers.end())
      replace(proto, given->second);
  }
  if (!edits.external_files.empty())
    for_each<onnx::TensorProto>(model, [&](onnx::TensorProto& proto) { read_from_memory(edits, proto); });
}

}  // namespace twinrun
