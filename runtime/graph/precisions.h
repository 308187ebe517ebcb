// Which layers of a float32 model may be computed in a narrower type.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace twinrun {

/// From the finest to the coarsest.
enum class Arithmetic : uint8_t { f32, i16, f16, bf16, int8 };

inline std::string to_text(Arithmetic arithmetic) {
  return std::array{"f32", "i16", "f16", "bf16", "int8"}.at(static_cast<size_t>(arithmetic));
}

struct LayerPrecision {
  Arithmetic arithmetic = Arithmetic::f32;
  /// For int8: the data becomes unsigned bytes, with a scale for each channel and this zero point.
  std::vector<float> scales;
  int zero_point = 0;
};

struct Precisions {
  /// For the layers that are not listed, wherever the backend expects it to be faster.
  Arithmetic preferred = Arithmetic::f32;
  /// By the id of the layer's source node.
  std::map<int, LayerPrecision> layers;
  /// The relative RMS error at the outputs that those were chosen to stay under.
  double max_error = 0;
};

}  // namespace twinrun
