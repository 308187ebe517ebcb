// Which layers of a float32 model may be computed in a narrower type.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace twinrun {

enum class Arithmetic : uint8_t { f32, bf16, int8 };

inline std::string to_text(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::f32 ? "f32" : arithmetic == Arithmetic::bf16 ? "bf16" : "int8";
}

struct LayerPrecision {
  Arithmetic arithmetic = Arithmetic::f32;
  /// For int8: the data becomes unsigned bytes, with a scale for each channel and this zero point.
  std::vector<float> scales;
  int zero_point = 0;
};

struct Precisions {
  /// For the layers that are not listed, wherever the backend expects it to be faster.
  bool prefers_bf16 = false;
  /// By the id of the layer's source node.
  std::map<int, LayerPrecision> layers;
  /// The relative RMS error at the outputs that those were chosen to stay under.
  double max_error = 0;
};

}  // namespace twinrun
