// A specimen is one random, valid node with values for its inputs, for a peer runtime to run too.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/fuzz/dice.h"
#include "twinrun/attribute.h"

namespace twinrun::fuzzing {

/// Nothing for an optional input that is left out.
using Operand = std::optional<Tensor>;

struct Specimen {
  /// A standard operator, or "domain::Name".
  std::string op;
  int opset = 21;
  std::vector<Operand> inputs;
  AttributeValues attributes;
  /// Undefined for one that is left out.
  std::vector<DType> outputs{DType::f32};
  /// Both relative and absolute, for floats. The values are of the order of 1.
  double tolerance = 1e-4;
  /// Where the standard has minus infinity for a masked score, ONNX Runtime has the lowest finite number.
  bool peer_masks_with_lowest = false;
  /// Otherwise the inputs after the first are all initializers, or none is.
  bool may_mix_initializers = true;
  bool may_have_initializers = true;

  void set(const std::string& name, AttributeValue value) { attributes.insert_or_assign(name, std::move(value)); }
  /// Half the time, the attribute is left at its default instead. Returns whether it was set.
  bool set_at_times(Dice& d, const std::string& name, AttributeValue value);
  /// Draws an attribute that is 0 by default, and may be written out as that.
  bool draw_flag(Dice& d, const std::string& name);
};

/// A list holds a kind several times to have it drawn more often.
struct SpecimenKind {
  std::string op;
  void (*draw)(Dice&, Specimen&);
};

std::vector<SpecimenKind> attention_specimens();
std::vector<SpecimenKind> contrib_specimens();
std::vector<SpecimenKind> layer_specimens();
std::vector<SpecimenKind> quantized_specimens();

/// The operator, its attributes, and the types of its inputs.
std::string describe(const Specimen& specimen);

/// From -1 to 1.
Tensor reals(Dice& d, const Shape& shape, DType dtype = DType::f32);
/// From the whole range of uint8 or int8.
Tensor bytes(Dice& d, DType dtype, const Shape& shape = {});
/// Of seven bits, since a peer's products of bytes may saturate at 16 bits on processors without VNNI.
Tensor weight_bytes(Dice& d, DType dtype, const Shape& shape = {});
/// From half of `most` to `most`.
Tensor scales(Dice& d, double most, const Shape& shape = {});
DType byte_type(Dice& d);
Operand given_if(bool is_given, Tensor tensor);
/// Left out half the time.
Operand at_times(Dice& d, Tensor tensor);

}  // namespace twinrun::fuzzing
