#pragma once

#include <map>
#include <mutex>

#include "runtime/execution/device.h"
#include "twinrun/plugin.h"

namespace twinrun::plugin_host {

class PluginDevice final : public Device {
 public:
  PluginDevice(const TwinrunPlugin& plugin, void* backend) : plugin_(plugin), backend_(backend) {}

  /// A constant's copy on the device, which all kernels that read it share.
  std::shared_ptr<const Tensor> resident(const Tensor& constant) const;

  /// Adds the kernels that the thread has started to its Traffic.
  void count_launches() const;

  bool has_parts() const override { return plugin_.abi >= 2 && plugin_.device->part != nullptr; }
  void start_timer() const override;
  std::optional<double> stop_timer() const override;

 private:
  std::shared_ptr<void> make_buffer(size_t size) const override;
  std::shared_ptr<void> make_part(const std::shared_ptr<void>& whole, size_t offset) const override;
  void write(void* buffer, const void* from, size_t size) const override;
  void read(void* buffer, void* to, size_t size) const override;
  void copy(void* to, void* from, size_t size) const override;
  void finish() const override;
  void check(const char* failure) const;

  const TwinrunPlugin& plugin_;
  void* backend_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<const void*, size_t>, std::weak_ptr<const Tensor>> residents_;
};

}  // namespace twinrun::plugin_host
