#pragma once

#include <string_view>

namespace twinrun {

inline constexpr std::string_view kTrainingDomain = "ai.onnx.preview.training";

}  // namespace twinrun
