// The three ways to run: plainly, on another thread, and with bound values.
#include <algorithm>
#include <thread>

#include "api/ports.h"
#include "libonnxruntime/api/loaded.h"
#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"
#include "libonnxruntime/api/values.h"
#include "twinrun/error.h"

struct OrtIoBinding {
  struct Bound {
    std::string name;
    twinrun::Value value;
    /// Otherwise each run gives it a new value.
    bool is_given = true;
  };

  std::shared_ptr<twinrun::c_api::Loaded> loaded;
  std::vector<Bound> inputs;
  /// ONNX Runtime's header passes the binding of a run as const.
  mutable std::vector<Bound> outputs;
};

namespace twinrun::c_api {
namespace {

using Names = const char* const*;
using Bound = OrtIoBinding::Bound;

std::vector<NamedValue> named_values(Names names, const OrtValue* const* values, size_t count, bool are_needed) {
  std::vector<NamedValue> named;
  named.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    if (names[i] == nullptr || *names[i] == 0) throw UsageError("an input or an output has no name");
    if (are_needed && values[i] == nullptr) throw UsageError(message("the input '{}' is null", names[i]));
    named.push_back({names[i], values[i] != nullptr ? values[i]->value : Value()});
  }
  return named;
}

void run_into(Loaded& loaded, const OrtRunOptions* options, std::span<const NamedValue> inputs, Names names,
              size_t count, OrtValue** outputs) {
  std::vector<NamedValue> results = named_values(names, outputs, count, /*are_needed=*/false);
  loaded.run(inputs, results, options);
  for (size_t i = 0; i < count; ++i) {
    if (outputs[i] == nullptr) outputs[i] = new OrtValue;
    outputs[i]->value = std::move(results[i].value);
  }
}

void bind(std::vector<Bound>& all, Bound bound) {
  const auto found = std::ranges::find(all, bound.name, &Bound::name);
  (found != all.end() ? *found : all.emplace_back()) = std::move(bound);
}

void run_bound(OrtSession* session, const OrtRunOptions* options, const OrtIoBinding* binding) {
  std::vector<NamedValue> inputs, outputs;
  for (const Bound& input : binding->inputs) inputs.push_back({input.name, input.value});
  for (const Bound& output : binding->outputs)
    outputs.push_back({output.name, output.is_given ? output.value : Value()});
  session->loaded->run(inputs, outputs, options);
  for (size_t i = 0; i < outputs.size(); ++i) binding->outputs[i].value = std::move(outputs[i].value);
}

void list_bound_names(const OrtIoBinding* binding, OrtAllocator* allocator, char** text, size_t** lengths,
                      size_t* count) {
  std::string joined;
  Allocated<size_t> each = allocate<size_t>(allocator, binding->outputs.size());
  for (size_t i = 0; i < binding->outputs.size(); ++i) {
    joined += binding->outputs[i].name;
    each[i] = binding->outputs[i].name.size();
  }
  *text = each ? copy_of(joined, allocator).release() : nullptr;
  *lengths = each.release();
  *count = binding->outputs.size();
}

void list_bound_values(const OrtIoBinding* binding, OrtAllocator* allocator, OrtValue*** out, size_t* count) {
  std::vector<std::unique_ptr<OrtValue>> values;
  values.reserve(binding->outputs.size());
  for (const Bound& output : binding->outputs) values.push_back(std::make_unique<OrtValue>(output.value));
  *out = allocate<OrtValue*>(allocator, values.size()).release();
  *count = values.size();
  std::ranges::transform(values, *out, &std::unique_ptr<OrtValue>::release);
}

void serve_bindings(Table& api) {
  serve(api.CreateIoBinding, [](OrtSession* session, OrtIoBinding** out) { *out = new OrtIoBinding{session->loaded}; });
  serve(api.BindInput, [](OrtIoBinding* binding, const char* name, const OrtValue* given) {
    const Loaded& loaded = *binding->loaded;
    if (std::ranges::count(loaded.inputs(), name, &Port::name) +
            std::ranges::count(loaded.stored_inputs(), name, &Port::name) ==
        0)
      throw Failure(ORT_FAIL, message("the model has no input '{}'", name));
    bind(binding->inputs, {name, given->value});
  });
  serve(api.BindOutput, [](OrtIoBinding* binding, const char* name, const OrtValue* given) {
    bind(binding->outputs, {name, given->value});
  });
  serve(api.BindOutputToDevice, [](OrtIoBinding* binding, const char* name, const OrtMemoryInfo* memory) {
    require_host(*memory);
    bind(binding->outputs, {.name = name, .is_given = false});
  });
  serve(api.RunWithBinding, [](auto... all) { run_bound(all...); });
  serve(api.GetBoundOutputNames, [](auto... all) { list_bound_names(all...); });
  serve(api.GetBoundOutputValues, [](auto... all) { list_bound_values(all...); });
  api.ClearBoundInputs = [](OrtIoBinding* binding) noexcept { binding->inputs.clear(); };
  api.ClearBoundOutputs = [](OrtIoBinding* binding) noexcept { binding->outputs.clear(); };
  accept(api.SynchronizeBoundInputs, api.SynchronizeBoundOutputs);
  serve_by_delete(api.ReleaseIoBinding);
}

}  // namespace

void serve_runs(Table& api) {
  serve(api.Run, [](OrtSession* session, const OrtRunOptions* options, Names input_names, const OrtValue* const* inputs,
                    size_t input_count, Names output_names, size_t output_count, OrtValue** outputs) {
    run_into(*session->loaded, options, named_values(input_names, inputs, input_count, /*are_needed=*/true),
             output_names, output_count, outputs);
  });
  serve(api.RunAsync, [](OrtSession* session, const OrtRunOptions* options, Names input_names,
                         const OrtValue* const* inputs, size_t input_count, Names output_names, size_t output_count,
                         OrtValue** outputs, RunAsyncCallbackFn callback, void* user_data) {
    std::thread([=, loaded = session->loaded,
                 given = named_values(input_names, inputs, input_count, /*are_needed=*/true)]() mutable {
      OrtStatus* status = nullptr;
      try {
        run_into(*loaded, options, given, output_names, output_count, outputs);
      } catch (...) {
        status = status_of_exception();
      }
      // Once it is called back, the program may end.
      given.clear();
      loaded.reset();
      callback(user_data, outputs, status == nullptr ? output_count : 0, status);
    }).detach();
  });
  serve_bindings(api);
}

}  // namespace twinrun::c_api
