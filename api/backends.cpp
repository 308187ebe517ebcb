#include <mutex>

#include "api/internals.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/interpreter/interpreter.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

struct BackendList {
  std::mutex mutex;
  std::vector<std::shared_ptr<const Backend>> backends{make_cpu_backend(), make_interpreter_backend()};
};

BackendList& backend_list() {
  static BackendList list;
  return list;
}

}  // namespace

std::vector<BackendInfo> backends() {
  const std::scoped_lock lock(backend_list().mutex);
  std::vector<BackendInfo> infos;
  for (const auto& backend : backend_list().backends) infos.push_back(backend->info());
  return infos;
}

std::shared_ptr<const Backend> find_backend(std::string_view name) {
  const std::scoped_lock lock(backend_list().mutex);
  std::vector<std::string> names;
  for (const auto& backend : backend_list().backends) {
    if (names.emplace_back(backend->info().name) == lowercase(name)) return backend;
  }
  throw UsageError(message("there is no backend '{}'; use one of {}", name, join(names)));
}

void add_backend(std::shared_ptr<const Backend> backend) {
  const std::scoped_lock lock(backend_list().mutex);
  backend_list().backends.push_back(std::move(backend));
}

}  // namespace twinrun
