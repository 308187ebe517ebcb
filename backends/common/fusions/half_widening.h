#pragma once

#include "runtime/graph/rewriter.h"

namespace twinrun {

/// What a backend decides of it.
struct Widening {
  /// The float32 form of a constant that a node reads.
  Tensor (*constant)(const Node& reader, const Wire& stored);
  /// May be null. The node's result in float32, if a kernel takes its weights as they are; otherwise null.
  Wire* (*product)(Patch&) = nullptr;
};
Rewrite half_widening(const Widening& widening);

bool holds_halves(const Wire* wire);
/// The float32 value that a rewrite has rounded to `wire`, to be read in its place. Null for any other wire.
Wire* unrounded(Wire* wire);
/// A value in 16 bits, in float32.
Wire* widened(Patch& p, Wire* wire, const Widening& widening);
/// Whether a rewrite has added this Cast. The model's own keep their rounding.
bool is_added_cast(const Node& node);

/// Says that `retyped` holds the value of `wire` in another type, so that verification can follow it step by step.
inline Wire* with_origin_of(const Wire* wire, Wire* retyped) {
  retyped->origin = wire->origin;
  return retyped;
}

}  // namespace twinrun
