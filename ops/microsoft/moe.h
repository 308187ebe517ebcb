// MoE and QMoE, a mixture of experts: each token goes through the feed-forward layers of its best experts.
#pragma once

#include <optional>

#include "runtime/graph/expansion.h"
#include "runtime/graph/shape_context.h"

namespace twinrun::moe {

/// Only QMoE has the last.
enum Input : uint8_t { kTokens = 0, kLogits = 1, kRouterWeights = 14 };

enum class Activation : uint8_t { relu, gelu, silu, swiglu, identity };
/// Where the first layer's result has the gate, and the linear part that the activated gate multiplies.
enum class Fusion : uint8_t { none, interleaved, concatenated };

/// One layer of all the experts. Each has a row-major matrix [rows, columns], whatever shape the input declares.
struct Layer {
  /// The numbers of its inputs. Those that the operator lacks lie past the last.
  int weights, scales, bias, zero_points;
  int64_t rows = 0, columns = 0;
  /// For QMoE: the bits of a weight, and the scales in a row.
  int64_t bits = 0, blocks = 1;
  /// With one scale for a row, an expert's zero points may be packed together and not row by row.
  bool packs_zero_points_by_row = true;
};

struct Mixture {
  int64_t experts, chosen;
  Activation activation;
  Fusion fusion;
  Layer up, down;
  /// The linear part, if it has a layer of its own.
  std::optional<Layer> linear;
  /// Whether the weights of a token's chosen experts are made to add up to 1.
  bool normalizes;
};

/// Checks the node. Throws NotYetKnown unless the shapes of the weights and the size of a token are known.
Mixture mixture_of(const ShapeContext& c);

/// Sorts the tokens by expert, so that each expert's layer is one GEMM with constant weights.
std::vector<Wire*> expand_mixture(Expansion& e);

}  // namespace twinrun::moe
