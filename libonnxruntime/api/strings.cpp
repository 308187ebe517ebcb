// Tensors of strings.
#include <numeric>

#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"
#include "libonnxruntime/api/values.h"
#include "twinrun/error.h"

namespace twinrun::c_api {
namespace {

auto strings_of(auto* given) { return given->value.tensor().template values<std::string>(); }

auto& string_at(auto* given, size_t index) {
  const auto strings = strings_of(given);
  if (index >= strings.size()) throw UsageError(message("there is no string {} among {}", index, strings.size()));
  return strings[index];
}

size_t total_length(std::span<const std::string> strings) {
  return std::transform_reduce(strings.begin(), strings.end(), size_t{0}, std::plus(),
                               [](const std::string& text) { return text.size(); });
}

void require_room(size_t room, size_t bytes) {
  if (room < bytes) throw Failure(ORT_FAIL, message("the text has {} bytes, but there is room for {}", bytes, room));
}

}  // namespace

void serve_strings(Table& api) {
  serve(api.FillStringTensor, [](OrtValue* given, const char* const* texts, size_t count) {
    const std::span<std::string> strings = strings_of(given);
    if (count != strings.size())
      throw UsageError(message("the tensor holds {} strings, but is given {}", strings.size(), count));
    std::copy_n(texts, count, strings.begin());
  });
  serve(api.FillStringTensorElement,
        [](OrtValue* given, const char* text, size_t index) { string_at(given, index) = text; });
  serve(api.GetResizedStringTensorElementBuffer, [](OrtValue* given, size_t index, size_t length, char** out) {
    std::string& text = string_at(given, index);
    text.resize(length);
    *out = text.data();
  });
  serve(api.GetStringTensorDataLength,
        [](const OrtValue* given, size_t* out) { *out = total_length(strings_of(given)); });
  serve(api.GetStringTensorContent,
        [](const OrtValue* given, void* joined, size_t room, size_t* offsets, size_t count) {
          const std::span<const std::string> strings = strings_of(given);
          if (count != strings.size())
            throw Failure(ORT_FAIL,
                          message("the tensor holds {} strings, but {} offsets are asked for", strings.size(), count));
          require_room(room, total_length(strings));
          for (size_t i = 0, at = 0; i < count; ++i) {
            offsets[i] = at;
            at += strings[i].copy(static_cast<char*>(joined) + at, std::string::npos);
          }
        });
  serve(api.GetStringTensorElementLength,
        [](const OrtValue* given, size_t index, size_t* out) { *out = string_at(given, index).size(); });
  serve(api.GetStringTensorElement, [](const OrtValue* given, size_t room, size_t index, void* out) {
    const std::string& text = string_at(given, index);
    require_room(room, text.size());
    text.copy(static_cast<char*>(out), text.size());
  });
}

}  // namespace twinrun::c_api
