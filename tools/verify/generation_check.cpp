#include "tools/verify/generation_check.h"

#include "api/independent_dims.h"
#include "api/session_access.h"

namespace twinrun {

NamedRuns verify_generation(const Model& model, const DecoderPorts& ports, const Prompt& prompt, int64_t tokens,
                            const VerifyOptions& options, const Examiner::Progress& progress) {
  StatefulSession session(model, ports.bindings, options.session);
  Generation generation(session, ports, prompt);
  NamedRuns runs;
  // Inputs whose axes of one name differ have a plan of their own.
  std::map<bool, Examiner> examiners;
  for (int64_t token = 0; token <= tokens && (runs.empty() || runs.back().second.ok()); ++token) {
    const std::string name = token == 0 ? "the prompt" : message("token {}", token);
    progress(name, static_cast<double>(token) / static_cast<double>(tokens + 1));
    generation.step([&](StatefulSession& own, const Inputs& inputs) {
      WholeRun whole;
      std::vector<Value> outputs = run_and_keep(own, inputs, whole);
      const bool has_conflict = !symbol_conflict(model.inputs(), whole.inputs).empty();
      if (!examiners.contains(has_conflict))
        examiners.try_emplace(has_conflict, model_for_inputs(model, whole.inputs), options,
                              CompileHooks{.feedback = whole.feedback});
      runs.emplace_back(name, examiners.at(has_conflict).judge(whole.inputs, whole.outputs).verification);
      return outputs;
    });
  }
  return runs;
}

}  // namespace twinrun
