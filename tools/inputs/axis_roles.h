// Guesses what an input's axis counts, from its name, its input's name and the axes beside it.
#pragma once

#include <initializer_list>
#include <string_view>

#include "twinrun/model.h"

namespace twinrun {

/// `past` counts the tokens in a KV cache, and `total` those and the new ones. `sequence` is also any other axis.
enum class AxisRole : uint8_t { sequence, image, audio, past, total, channels, batch };

/// For a port that has a shape.
AxisRole role_of(const Port& port, size_t axis);

/// Whether `name` holds one of `words`, in any letter case.
bool mentions(std::string_view name, std::initializer_list<std::string_view> words);

}  // namespace twinrun
