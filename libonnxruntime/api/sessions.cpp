// Creates sessions, and describes their ports.
#include "libonnxruntime/api/environment.h"
#include "libonnxruntime/api/loaded.h"
#include "libonnxruntime/api/memory.h"
#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"
#include "libonnxruntime/api/types.h"
#include "twinrun/error.h"

struct OrtPrepackedWeightsContainer {};

namespace twinrun::c_api {
namespace {

OrtSession* create_session(const OrtEnv& environment, const ModelSource& source, const OrtSessionOptions* options) {
  if (options == nullptr) return create_session(environment, source, std::make_unique<OrtSessionOptions>().get());
  const Limits limits{.cancelled = [&] { return options->cancels_loading->load(); }};
  const LimitScope scope(limits);
  try {
    const int threads = options->has_own_threads ? options->threads : environment.shared_threads.load();
    return new OrtSession{std::make_shared<Loaded>(source, *options, threads)};
  } catch (const StoppedError& error) {
    throw Failure(ORT_MODEL_LOAD_CANCELED, error.what());
  }
}

ModelSource source_in_memory(const void* bytes, size_t size) {
  if (bytes == nullptr || size == 0) throw UsageError("the model has no bytes");
  return {.bytes = {static_cast<const std::byte*>(bytes), size}};
}

void serve_session_creation(Table& api) {
  using Options = const OrtSessionOptions*;
  serve(api.CreateSession, [](const OrtEnv* environment, const char* file, Options options, OrtSession** out) {
    *out = create_session(*environment, {&required(file)}, options);
  });
  serve(api.CreateSessionFromArray,
        [](const OrtEnv* environment, const void* bytes, size_t size, Options options, OrtSession** out) {
          *out = create_session(*environment, source_in_memory(bytes, size), options);
        });
  serve(api.CreateSessionWithPrepackedWeightsContainer,
        [](const OrtEnv* environment, const char* file, Options options, auto, OrtSession** out) {
          *out = create_session(*environment, {&required(file)}, options);
        });
  serve(api.CreateSessionFromArrayWithPrepackedWeightsContainer,
        [](const OrtEnv* environment, const void* bytes, size_t size, Options options, auto, OrtSession** out) {
          *out = create_session(*environment, source_in_memory(bytes, size), options);
        });
  serve(api.CreatePrepackedWeightsContainer,
        [](OrtPrepackedWeightsContainer** out) { *out = new OrtPrepackedWeightsContainer; });
  serve_by_delete(api.ReleaseSession, api.ReleasePrepackedWeightsContainer);
}

template <auto Ports>
const Port& port_at(const OrtSession* session, size_t index) {
  const std::vector<Port>& ports = (*session->loaded.*Ports)();
  if (index >= ports.size()) throw Failure(ORT_FAIL, message("there is no port {} among {}", index, ports.size()));
  return ports[index];
}

template <auto Ports>
void serve_ports(auto& count, auto& name, auto& type) {
  serve(count, [](const OrtSession* session, size_t* out) { *out = (*session->loaded.*Ports)().size(); });
  serve(name, [](const OrtSession* session, size_t index, OrtAllocator* allocator, char** out) {
    *out = copy_of(port_at<Ports>(session, index).name, allocator).release();
  });
  serve(type, [](const OrtSession* session, size_t index, OrtTypeInfo** out) {
    *out = new OrtTypeInfo(type_of(port_at<Ports>(session, index)));
  });
}

template <auto Ports>
void serve_places(auto& places) {
  serve(places, [](const OrtSession* session, const OrtMemoryInfo** out, size_t count) {
    if (const size_t ports = (*session->loaded.*Ports)().size(); count != ports)
      throw UsageError(message("there are {} ports, and not {}", ports, count));
    std::fill_n(out, count, &host_memory());
  });
}

}  // namespace

void serve_sessions(Table& api) {
  serve_session_creation(api);
  serve_ports<&Loaded::inputs>(api.SessionGetInputCount, api.SessionGetInputName, api.SessionGetInputTypeInfo);
  serve_ports<&Loaded::outputs>(api.SessionGetOutputCount, api.SessionGetOutputName, api.SessionGetOutputTypeInfo);
  serve_ports<&Loaded::stored_inputs>(api.SessionGetOverridableInitializerCount,
                                      api.SessionGetOverridableInitializerName,
                                      api.SessionGetOverridableInitializerTypeInfo);
  serve_places<&Loaded::inputs>(api.SessionGetMemoryInfoForInputs);
  serve_places<&Loaded::outputs>(api.SessionGetMemoryInfoForOutputs);
  serve(api.SessionEndProfiling, [](OrtSession* session, OrtAllocator* allocator, char** out) {
    Profile* profile = session->loaded->profile();
    *out = copy_of(profile != nullptr ? profile->finish() : "", allocator).release();
  });
  serve(api.SessionGetProfilingStartTimeNs, [](const OrtSession* session, uint64_t* out) {
    const Profile* profile = session->loaded->profile();
    *out = profile != nullptr ? profile->start_ns() : 0;
  });
  accept(api.SetEpDynamicOptions);
}

}  // namespace twinrun::c_api
