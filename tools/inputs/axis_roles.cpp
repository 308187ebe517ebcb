#include "tools/inputs/axis_roles.h"

#include <algorithm>

#include "runtime/core/dtype.h"
#include "runtime/core/text.h"

namespace twinrun {
namespace {

bool counts_colours(const Dimension& d) { return d.size == 1 || d.size == 3 || d.size == 4; }

/// The axis of the channels, if the shape looks like that of an image or of a batch of them.
std::optional<size_t> colour_axis(const std::vector<Dimension>& shape) {
  constexpr int64_t kLeastSide = 16;
  const auto are_sides = [&](size_t first) {
    return std::all_of(&shape[first], &shape[first] + 2,
                       [](const Dimension& d) { return d.size < 0 || d.size >= kLeastSide; });
  };
  const auto are_free = [&](size_t first) { return shape[first].size < 0 && shape[first + 1].size < 0; };
  if (shape.size() == 3 && shape[0].size == 3 && are_free(1)) return 0;
  if (shape.size() != 4) return std::nullopt;
  if (counts_colours(shape[1]) && are_sides(2)) return 1;
  if (counts_colours(shape[3]) && are_sides(1)) return 3;
  return shape[1].size < 0 && are_free(2) ? std::optional<size_t>(1) : std::nullopt;
}

bool counts_samples(const Port& port, size_t axis) {
  const std::vector<Dimension>& shape = *port.shape;
  const bool has_few_channels = shape.size() < 3 || (shape.size() == 3 && shape[1].size <= 2);
  return is_float(port.dtype) && axis + 1 == shape.size() && has_few_channels &&
         (mentions(shape[axis].symbol, {"sample"}) ||
          mentions(port.name, {"audio", "wav", "pcm", "signal", "input_values"}));
}

}  // namespace

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  const std::string text = lowercase(name);
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != std::string::npos; });
}

AxisRole role_of(const Port& port, size_t axis) {
  const std::vector<Dimension>& shape = *port.shape;
  const std::string& symbol = shape[axis].symbol;
  if (mentions(symbol, {"batch"})) return AxisRole::batch;
  if (mentions(symbol, {"total", "+"})) return AxisRole::total;
  if (mentions(symbol, {"past", "cache"})) return AxisRole::past;
  if (mentions(symbol, {"height", "width"})) return AxisRole::image;
  if (mentions(symbol, {"channel"})) return shape.size() > 3 ? AxisRole::channels : AxisRole::batch;
  if (counts_samples(port, axis)) return AxisRole::audio;
  if (mentions(symbol, {"seq", "len", "time", "frame", "token"})) return AxisRole::sequence;
  if (axis == 0) return AxisRole::batch;
  const std::optional<size_t> colours = mentions(port.name, {"past", "cache"}) ? std::nullopt : colour_axis(shape);
  return !colours ? AxisRole::sequence : axis == *colours ? AxisRole::channels : AxisRole::image;
}

}  // namespace twinrun
