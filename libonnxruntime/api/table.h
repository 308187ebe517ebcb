// ONNX Runtime's table of functions. Each file fills its own slots, and the rest refuse.
#pragma once

#include <onnxruntime_c_api.h>

#include <array>

namespace twinrun::c_api {

static_assert(ORT_API_VERSION == 24, "the slots below follow those of this version");

struct Table : OrtApi {
  using Unserved = OrtStatus* (*)() noexcept;

  // NOLINTBEGIN(readability-identifier-naming)
  // Version 25
  OrtStatus* (*RunOptionsEnableProfiling)(OrtRunOptions*, const char*) noexcept;
  OrtStatus* (*RunOptionsDisableProfiling)(OrtRunOptions*) noexcept;
  Unserved KernelInfoGetAttributeArray_string, SetPerSessionThreadPoolCallbacks;
  // Version 27
  OrtStatus* (*GetMemPatternEnabled)(const OrtSessionOptions*, int*) noexcept;
  OrtStatus* (*GetSessionExecutionMode)(const OrtSessionOptions*, ExecutionMode*) noexcept;
  Unserved SessionReleaseCapturedGraph;
  // Versions 28 to 30
  void* (*GetExperimentalFunction)(const char*) noexcept;
  Unserved KernelContext_GetSyncStream, SessionOptionsSetWeightlessSourceModelBuffer,
      KernelContext_GetPreallocatedOutput;
  // NOLINTEND(readability-identifier-naming)
  /// These are known only by their numbers.
  std::array<Unserved, 64> later;
};

void serve_statuses(Table& api);
void serve_environments(Table& api);
void serve_providers(Table& api);
void serve_memory(Table& api);
void serve_types(Table& api);
void serve_tensors(Table& api);
void serve_strings(Table& api);
void serve_containers(Table& api);
void serve_options(Table& api);
void serve_sessions(Table& api);
void serve_metadata(Table& api);
void serve_runs(Table& api);

}  // namespace twinrun::c_api
