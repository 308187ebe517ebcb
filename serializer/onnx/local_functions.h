// The functions that a model defines for itself.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/graph/op_registry.h"
#include "serializer/onnx/schemas.h"

namespace twinrun {

struct LocalFunction {
  const onnx::FunctionProto* proto;
  /// Its nodes keep the meaning of its own opsets, which need not be the model's.
  Opsets opsets;

  /// The body for one call, with its attributes filled in. Every name in it starts with `prefix`, so that none can
  /// be mistaken for one of the caller's.
  onnx::FunctionProto body_for(const onnx::NodeProto& call, const std::string& prefix) const;
};

class LocalFunctions {
 public:
  /// Refuses calls that recurse, or that would fill memory once they are inlined. `model` outlives this.
  LocalFunctions(const onnx::ModelProto& model, const Opsets& opsets, const OpRegistry& ops);

  /// The function that `node` calls, or null. An operator of the same name comes first.
  const LocalFunction* find(const onnx::NodeProto& node, const Opsets& opsets) const;
  /// Those that the model's graph calls, directly or not.
  std::vector<const LocalFunction*> called() const;

 private:
  struct Extent {
    int64_t nodes = 0;
    int depth = 0;
  };
  Extent measure(const NodeProtos& nodes, const Opsets& opsets, int depth);
  Extent measure(const LocalFunction& function, int depth);

  const OpRegistry& ops_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, LocalFunction> functions_;
  /// Empty for a function that is still being measured.
  std::map<const LocalFunction*, std::optional<Extent>> extents_;
};

}  // namespace twinrun
