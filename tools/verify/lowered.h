// Values that a plan holds in another type than the model has them in.
#pragma once

#include <optional>

#include "runtime/core/minifloat.h"
#include "runtime/execution/plan.h"
#include "runtime/graph/error_context.h"

namespace twinrun {

/// As a Cast would leave it.
Bounded retyped(const OpRegistry& ops, Bounded value, DType dtype);

/// Whether the node reads or writes in float32 what the model has in 16 bits.
bool is_widened(const Node& node);

/// How a matmul or convolution is computed, by what the user has asked for. An int8 one has the scales of the settings
/// file, not those that the backend has put in its plan.
LayerPrecision precision_of(const Node& product, const Precisions& precisions);

/// Translates between a wire of a plan and its origin in the model.
class Encoding {
 public:
  /// Nothing, if the wire has no origin, or holds it in a way that the user has not asked for.
  static std::optional<Encoding> of(const Wire& wire, const Precisions& precisions);

  bool is_lowered() const;
  Bounded encode(const OpRegistry& ops, Bounded value) const;
  Value decode(const OpRegistry& ops, const Value& held) const;

 private:
  explicit Encoding(const Wire& wire) : wire_(&wire) {}

  const Wire* wire_;
  /// For bytes: their scales, their zero points and the axis of both.
  std::vector<Bounded> parameters_;
  Attributes attributes_;
};

/// The relative RMS error that the outputs of a plan must keep; 0 if it has no lowered layer.
/// `max_error` is that of the settings file, or 0.
double promised_error(const Plan& plan, double max_error);

}  // namespace twinrun
