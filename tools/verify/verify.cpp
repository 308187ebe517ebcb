#include "tools/verify/verify.h"

#include <algorithm>
#include <unordered_map>

#include "api/internals.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {
namespace {

double rtol_for(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::c128: return 1e-10;
    case DType::f32:
    case DType::c64: return 1e-4;
    case DType::f16: return 1e-2;
    case DType::bf16: return 5e-2;
    default: return 0;
  }
}

/// For each output, the tolerance of the coarsest type that data is rounded to on the way there.
/// A float16 network is no more exact for ending in a Cast to float32.
std::vector<double> inherited_rtols(const Graph& graph) {
  std::unordered_map<const Wire*, double> rtols;  // Only for wires that depend on an input.
  for (const Wire* input : graph.inputs()) rtols[input] = 0;
  for (const Node& node : graph.nodes()) {
    std::optional<double> inherited;
    for (const Wire* input : node.inputs) {
      if (rtols.contains(input) && !node.def->reads_only_shapes)
        inherited = std::max(inherited.value_or(0), rtols[input]);
    }
    for (const Wire* output : node.outputs) {
      if (output == nullptr || !inherited) continue;
      const DType dtype = output->type.dtype;
      rtols[output] = kIndices.contains(dtype) ? 0 : std::max(*inherited, node.def->is_view ? 0 : rtol_for(dtype));
    }
  }
  std::vector<double> result;
  for (const GraphOutput& output : graph.outputs()) result.push_back(rtols[output.wire]);
  return result;
}

std::vector<Value> run_once(const Model& model, std::span<const Value> inputs, const SessionOptions& options) {
  std::vector<Value> outputs(model.outputs().size());
  Session(model, options).run(inputs, outputs);
  return outputs;
}

}  // namespace

bool Verification::ok() const { return std::ranges::all_of(outputs, &Comparison::ok); }

Verification verify(const Model& model, std::span<const Value> inputs, const VerifyOptions& options) {
  return verify_outputs(model, inputs, run_once(model, inputs, options.session), options);
}

Verification verify_outputs(const Model& model, std::span<const Value> inputs, std::span<const Value> got,
                            const VerifyOptions& options) {
  const SessionOptions reference{
      .backend = options.reference, .threads = options.session.threads, .seed = options.session.seed};
  const std::vector<Value> expected = run_once(model, inputs, reference);
  const std::vector<double> inherited = inherited_rtols(Internals::graph(model));
  Verification verification;
  for (size_t i = 0; i < got.size(); ++i) {
    const double rtol = options.tolerance.rtol.value_or(std::max(inherited[i], rtol_for(expected[i].dtype())));
    verification.outputs.push_back(compare(expected[i], got[i], {rtol, options.tolerance.atol}));
  }
  return verification;
}

}  // namespace twinrun
