#include "libonnxruntime/api/status.h"

#include "libonnxruntime/api/table.h"
#include "twinrun/error.h"

namespace twinrun::c_api {
namespace {

/// A null status would mean success.
OrtStatus* out_of_memory() {
  static OrtStatus status{ORT_FAIL, "out of memory"};
  return &status;
}

}  // namespace

OrtStatus* make_status(OrtErrorCode code, const char* text) noexcept {
  try {
    return new OrtStatus{code, text != nullptr ? text : ""};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

OrtStatus* status_of_exception() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return make_status(failure.code, failure.what());
  } catch (const UsageError& error) {
    return make_status(ORT_INVALID_ARGUMENT, error.what());
  } catch (const Error& error) {
    return make_status(ORT_FAIL, error.what());
  } catch (const std::exception& error) {
    return make_status(ORT_RUNTIME_EXCEPTION, error.what());
  } catch (...) {
    return make_status(ORT_FAIL, "a callback has thrown an unknown exception");
  }
}

void serve_statuses(Table& api) {
  api.CreateStatus = make_status;
  api.GetErrorCode = [](const OrtStatus* status) noexcept { return status != nullptr ? status->code : ORT_OK; };
  api.GetErrorMessage = [](const OrtStatus* status) noexcept {
    return status != nullptr ? status->message.c_str() : "";
  };
  api.ReleaseStatus = [](OrtStatus* status) {
    if (status != out_of_memory()) delete status;
  };
}

}  // namespace twinrun::c_api
