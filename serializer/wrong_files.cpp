#include "serializer/wrong_files.h"

#include <re2/re2.h>

#include <utility>

namespace twinrun {
namespace {

constexpr size_t kLookedAt = 512;

/// A pattern for a file's first bytes, and the message.
constexpr std::pair<const char*, const char*> kKinds[] = {
    {R"($)", "it is empty; the download or the export may have failed"},
    {R"(version https://git-lfs)", "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"},
    {R"((?is)(\xEF\xBB\xBF)?\s*(<[!?].*)?<(!doctype html|html))", "it is an HTML page; download the raw file instead"},
    {R"(\xFF\xFE|\xFE\xFF)", "it is UTF-16 text; save it as UTF-8"},
    {R"((\xEF\xBB\xBF)?\s*(```|//|/\*))", "it starts with a comment or a Markdown fence; remove that"},
    {R"((?s)PK\x03\x04.*data\.pkl|\x80[\x02-\x05]\x8A\x0A)",
     "it is a PyTorch checkpoint; export it with torch.onnx.export"},
    {R"(\x1F\x8B)", "it is compressed with gzip; unpack it first"},
    {R"((?s).{4}\x00{4}\{".*"(dtype":|format":))",
     "it is in the safetensors format, which holds no graph; export the model to ONNX"},
    {R"(GGUF)", "it is in the GGUF format; export the model to ONNX"},
    {R"((?s).{4}TFL3)", "it is a TensorFlow Lite model; convert it to ONNX"},
    {R"((?s).{4}ORTM)", "it is in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
};

}  // namespace

std::string diagnosis(std::string_view bytes, std::string_view reason) {
  for (const auto& [pattern, text] : kKinds) {
    std::string_view start = bytes.substr(0, kLookedAt);
    if (RE2::Consume(&start, RE2(pattern, RE2::Latin1))) return text;
  }
  return std::string(reason);
}

}  // namespace twinrun
