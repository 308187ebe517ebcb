#include <cstring>
#include <ctime>

#include "unlocked.h"

namespace twinrun::python {

bool Signals::poll() {
  constexpr int64_t kIntervalMs = 50;
  if (!is_main_) return false;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const int64_t now_ms = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (now_ms < next_poll_ms_) return false;
  if (std::exchange(next_poll_ms_, now_ms + kIntervalMs) == 0) return false;
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) raised_.emplace();
  return raised_.has_value();
}

namespace {

void raise(const char* name, const Error& error) {
  const char* text = error.what();
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text, std::strlen(text), "backslashreplace"));
  PyErr_SetObject(nb::module_::import_("twinrun.errors").attr(name).ptr(), message.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const FileError& error) {
    raise("FileError", error);
  } catch (const ModelError& error) {
    raise("ModelError", error);
  } catch (const UsageError& error) {
    raise("UsageError", error);
  } catch (const StoppedError& error) {
    raise("StoppedError", error);
  } catch (const Error& error) {
    raise("Error", error);
  }
}

}  // namespace
}  // namespace twinrun::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro's signature.
  using namespace twinrun::python;
  // A session in a global variable may outlive the module.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  Signals::set_main_thread(
      nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident")));
  module.attr("__version__") = TWINRUN_VERSION;
  bind_values(module);
  bind_sessions(module);
  bind_tools(module);
  bind_builder(module);
}
