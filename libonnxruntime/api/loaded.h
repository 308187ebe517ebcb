// What stands behind an OrtSession.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "libonnxruntime/api/execution.h"
#include "libonnxruntime/api/options.h"
#include "libonnxruntime/api/profile.h"

namespace twinrun::c_api {

struct NamedValue {
  std::string_view name;
  Value value;
};

class Loaded {
 public:
  Loaded(const ModelSource& source, const OrtSessionOptions& settings, int threads);
  /// Writes a profile that has not been ended.
  ~Loaded();
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;

  const std::vector<Port>& inputs() const { return plain_->session.inputs(); }
  const std::vector<Port>& outputs() const { return plain_->session.outputs(); }
  const std::vector<Port>& stored_inputs() const { return stored_inputs_; }
  const Metadata& metadata() const { return metadata_; }
  Profile* profile() const { return profile_.get(); }

  /// An output that holds a tensor is written in place. Any other is replaced.
  void run(std::span<const NamedValue> inputs, std::span<NamedValue> outputs, const OrtRunOptions* options);

 private:
  /// The model, compiled for runs that replace these stored inputs.
  struct Plan {
    Plan(std::vector<std::string> names, Model source, bool keeps_model, const SessionOptions& options);

    std::vector<std::string> overridden;
    /// Kept only while something may need it.
    std::atomic<std::shared_ptr<const Model>> model;
    Session session;
  };

  std::shared_ptr<Plan> plan_for(std::span<const NamedValue> inputs);
  void run_profiled(const Session& session, std::span<const Value> inputs, std::span<Value> outputs,
                    const OrtRunOptions* options) const;

  SessionOptions options_;
  std::unique_ptr<Profile> profile_;
  std::unique_ptr<Watcher> watcher_;
  Metadata metadata_;
  std::vector<Port> stored_inputs_;
  Inputs unread_inputs_;
  std::shared_ptr<Plan> plain_;
  std::atomic<std::shared_ptr<Plan>> overriding_;
};

}  // namespace twinrun::c_api

/// A run on another thread shares it.
struct OrtSession {
  std::shared_ptr<twinrun::c_api::Loaded> loaded;
};
