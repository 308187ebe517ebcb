#pragma once

#include <functional>

#include "tools/reduce/piece.h"

namespace twinrun {

/// Whether a piece still shows the mismatch.
using PieceTest = std::function<bool(const Piece&)>;

/// Crops the values of a piece with static shapes for as long as it passes `shows`.
Piece shrink_shapes(Piece piece, const PieceTest& shows);

}  // namespace twinrun
