#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace twinrun {

enum class ModelFormat : uint8_t { onnx, onnx_json, onnx_text, onnx_textproto, ngraph };

/// The format of a model, by its first bytes. The extension of `file`, if there is one, decides for the text forms.
ModelFormat format_to_read(std::string_view bytes, const std::filesystem::path& file = {});
/// The same, reading no more of the file than it must.
ModelFormat format_of_file(const std::filesystem::path& file);
/// The form of ONNX that the extension stands for, in any letter case. Throws UsageError for any other.
ModelFormat format_to_write(const std::filesystem::path& file);

std::string_view without_byte_order_mark(std::string_view text);

}  // namespace twinrun
