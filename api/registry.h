// The operators and the backends of this process.
#pragma once

#include <memory>
#include <string_view>

#include "runtime/core/text.h"
#include "runtime/execution/backend.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/error.h"

namespace twinrun {

/// Every operator that Twinrun has.
const OpRegistry& operators();
/// The same, for a plug-in to add to.
OpRegistry& extensible_operators();

/// Throws UsageError for an unknown name, or a backend that cannot run with these options. Letter case does not matter.
std::shared_ptr<const Backend> find_backend(std::string_view name, const BackendOptions& options = {});
inline std::shared_ptr<const Backend> first_backend(const SessionOptions& options) {
  return find_backend(options.backend.substr(0, options.backend.find(',')), options.backend_options);
}
/// Each of the comma-separated list, in its order.
inline std::vector<std::shared_ptr<const Backend>> listed_backends(const SessionOptions& options) {
  std::vector<std::shared_ptr<const Backend>> backends;
  for (const std::string& name : split(options.backend, ','))
    backends.push_back(find_backend(name, options.backend_options));
  if (backends.empty()) throw UsageError("no backend is named");
  return backends;
}
/// Makes another backend available to this process, under its own name.
void add_backend(std::shared_ptr<const Backend> backend);

}  // namespace twinrun
