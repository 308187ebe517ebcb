#include "serializer/model_format.h"

#include <optional>

#include "runtime/core/text.h"
#include "serializer/files.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// The extensions that ONNX's Python package knows.
constexpr std::pair<std::string_view, ModelFormat> kExtensions[] = {
    {".onnx", ModelFormat::onnx},
    {".pb", ModelFormat::onnx},
    {".json", ModelFormat::onnx_json},
    {".onnxjson", ModelFormat::onnx_json},
    {".onnxtxt", ModelFormat::onnx_text},
    {".onnxtext", ModelFormat::onnx_text},
    {".textproto", ModelFormat::onnx_textproto},
    {".txtpb", ModelFormat::onnx_textproto},
    {".pbtxt", ModelFormat::onnx_textproto},
    {".prototxt", ModelFormat::onnx_textproto},
};

std::optional<ModelFormat> by_extension(const std::filesystem::path& file) {
  const std::string extension = lowercase(file.extension().string());
  for (const auto& [known, format] : kExtensions) {
    if (extension == known) return format;
  }
  return std::nullopt;
}

}  // namespace

ModelFormat format_to_read(std::string_view bytes, const std::filesystem::path& file) {
  const std::optional<ModelFormat> named = by_extension(file);
  if (named == ModelFormat::onnx_text || named == ModelFormat::onnx_textproto) return *named;
  // A binary model starts with the tag of one of its fields, and none of these characters is one.
  std::string_view text = without_byte_order_mark(bytes);
  text = text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()), 256);
  if (text.starts_with('[')) return ModelFormat::ngraph;
  if (text.starts_with('{')) return ModelFormat::onnx_json;
  if (text.starts_with('<') && text.find("opset_import") != std::string_view::npos) return ModelFormat::onnx_text;
  return text.starts_with("ir_version") ? ModelFormat::onnx_textproto : ModelFormat::onnx;
}

ModelFormat format_of_file(const std::filesystem::path& file) {
  const FileBytes head = read_head(file);
  const bool is_blank = without_byte_order_mark(head.text()).find_first_not_of(" \t\r\n") == std::string_view::npos;
  return format_to_read((is_blank ? read_file(file) : head).text(), file);
}

ModelFormat format_to_write(const std::filesystem::path& file) {
  if (const std::optional<ModelFormat> named = by_extension(file)) return *named;
  throw UsageError(
      message("cannot tell the format of '{}'; end its name in .onnx, .json, .onnxtxt or .textproto", file.string()));
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

}  // namespace twinrun
