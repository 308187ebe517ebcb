// Environments. Nothing is logged, and nothing is sent anywhere.
#include "libonnxruntime/api/environment.h"

#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"

struct OrtThreadingOptions {
  int threads = 0;
};

namespace twinrun::c_api {
namespace {

/// While one reference lives, later creations change nothing.
OrtEnv* reference_environment(const OrtThreadingOptions* threading = nullptr) {
  static OrtEnv environment;
  if (environment.references++ == 0) environment.shared_threads = threading != nullptr ? threading->threads : 0;
  return &environment;
}

}  // namespace

void serve_environments(Table& api) {
  serve(api.CreateEnv, [](auto, auto, OrtEnv** out) { *out = reference_environment(); });
  serve(api.CreateEnvWithCustomLogger, [](auto, auto, auto, auto, OrtEnv** out) { *out = reference_environment(); });
  serve(api.CreateEnvWithGlobalThreadPools, [](auto, auto, const OrtThreadingOptions* threading, OrtEnv** out) {
    *out = reference_environment(threading);
  });
  serve(api.CreateEnvWithCustomLoggerAndGlobalThreadPools,
        [](auto, auto, auto, auto, const OrtThreadingOptions* threading, OrtEnv** out) {
          *out = reference_environment(threading);
        });
  serve(api.CreateEnvWithOptions, [](const OrtEnvCreationOptions* options, OrtEnv** out) {
    *out = reference_environment(required(options).threading_options);
  });
  api.ReleaseEnv = [](OrtEnv* environment) {
    if (environment != nullptr) --environment->references;
  };
  accept(api.EnableTelemetryEvents, api.DisableTelemetryEvents, api.SetLanguageProjection,
         api.UpdateEnvWithCustomLogLevel);

  serve(api.CreateThreadingOptions, [](OrtThreadingOptions** out) { *out = new OrtThreadingOptions; });
  serve(api.SetGlobalIntraOpNumThreads,
        [](OrtThreadingOptions* options, int threads) { required(options).threads = threads; });
  accept(api.SetGlobalInterOpNumThreads, api.SetGlobalSpinControl, api.SetGlobalDenormalAsZero,
         api.SetGlobalIntraOpThreadAffinity, api.SetGlobalCustomCreateThreadFn, api.SetGlobalCustomJoinThreadFn,
         api.SetGlobalCustomThreadCreationOptions);
  serve_by_delete(api.ReleaseThreadingOptions);
}

}  // namespace twinrun::c_api
