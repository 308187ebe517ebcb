// What operators mean. Definitions live in ops/.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/core/dtype.h"

namespace twinrun {

class ErrorContext;
class Expansion;
class ReferenceContext;
class ShapeContext;
struct Wire;

inline constexpr std::string_view kTwinrunDomain = "twinrun";
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";
inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
/// Stands for the latest version of any domain.
inline constexpr int kNewestOpset = 1'000'000;
inline constexpr int kMany = 1'000'000'000;

struct Arity {
  int least = 1;
  int most = least;
};

/// One operator, from opset `since` until its next definition. It needs `reference`, `expand` or `standard_body`.
struct OpDef {
  std::string_view name;
  std::string_view domain;  ///< Empty for ai.onnx.
  int since = 1;
  Arity inputs;
  Arity outputs;
  /// The attributes that it implements, with spaces between them. A node with any other is refused by name.
  std::string_view attributes;
  /// The element types allowed for input number `typed_input`.
  TypeSet types = kAllTypes;
  int typed_input = 0;

  /// Checks the inputs and describes the outputs: at load with symbols, and again with the sizes of each run.
  std::function<void(ShapeContext&)> shape;
  /// The oracle: plain loops, sums in float64, rounded once. It runs after `shape` has accepted the inputs.
  std::function<void(ReferenceContext&)> reference;
  /// How far a right implementation may be from `reference`, for each element. Without one, the rule follows from
  /// `expand`, and failing that is a coarse one: see runtime/graph/error_context.h.
  std::function<void(ErrorContext&)> error;
  /// Floating-point operations, given concrete inputs and outputs. Only for operators that do heavy arithmetic.
  std::function<double(const ShapeContext&)> flops;
  /// The same computation in simpler operators; returns the outputs. Without a `reference` it replaces the node at
  /// load. With one, a backend that has no kernel for the node may use it.
  std::function<std::vector<Wire*>(Expansion&)> expand;
  /// The node is replaced at load by the function body that the ONNX standard gives it.
  bool standard_body = false;

  /// The output holds input 0's elements in the same order, so it needs no memory of its own.
  bool is_view = false;
  /// Only the shapes of the inputs matter.
  bool reads_only_shapes = false;
  /// It draws random numbers, so it is never evaluated ahead of a run.
  bool is_random = false;
};

class OpRegistry {
 public:
  void add(OpDef def);
  /// The definition in force at `opset`, or null.
  const OpDef* find(std::string_view domain, std::string_view name, int opset) const;
  /// Sorted by domain, name and opset.
  std::vector<const OpDef*> all() const;

 private:
  std::map<std::pair<std::string_view, std::string_view>, std::map<int, OpDef>> defs_;
};

}  // namespace twinrun
