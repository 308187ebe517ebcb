#include "backends/plugin_host/plugin_device.h"

#include "twinrun/error.h"

namespace twinrun::plugin_host {

std::shared_ptr<const Tensor> PluginDevice::resident(const Tensor& constant) const {
  const std::pair key(constant.data(), constant.byte_size());
  std::unique_lock lock(mutex_);
  if (const auto found = residents_.find(key); found != residents_.end()) {
    if (auto shared = found->second.lock()) return shared;
  }
  lock.unlock();
  // It holds the original, so that no other constant can come to have that address.
  const auto forget = [this, key, constant](const Tensor* placed) {
    delete placed;
    const std::scoped_lock guard(mutex_);
    if (const auto found = residents_.find(key); found != residents_.end() && found->second.expired())
      residents_.erase(found);
  };
  std::shared_ptr<const Tensor> shared(new Tensor(uploaded(constant)), forget);
  lock.lock();
  residents_[key] = shared;
  return shared;
}

void PluginDevice::check(const char* failure) const {
  if (failure != nullptr) throw ModelError(message("{}: {}", plugin_.name, failure));
}

std::shared_ptr<void> PluginDevice::make_buffer(size_t size) const {
  void* handle = nullptr;
  check(plugin_.device->allocate(backend_, size, &handle));
  return {handle, [this](void* buffer) { plugin_.device->release(backend_, buffer); }};
}

std::shared_ptr<void> PluginDevice::make_part(const std::shared_ptr<void>& whole, size_t offset) const {
  void* handle = nullptr;
  check(plugin_.device->part(backend_, whole.get(), offset, &handle));
  return {handle, [this, whole](void* part) { plugin_.device->release(backend_, part); }};
}

void PluginDevice::write(void* buffer, const void* from, size_t size) const {
  check(plugin_.device->write(backend_, buffer, from, size));
}

void PluginDevice::read(void* buffer, void* to, size_t size) const {
  check(plugin_.device->read(backend_, buffer, to, size));
}

void PluginDevice::copy(void* to, void* from, size_t size) const {
  check(plugin_.device->copy(backend_, to, from, size));
}

void PluginDevice::finish() const { check(plugin_.device->wait(backend_)); }

void PluginDevice::count_launches() const {
  if (plugin_.abi < 2 || plugin_.device->count == nullptr) return;
  int64_t launches = 0, bytes = 0;
  plugin_.device->count(backend_, &launches, &bytes);
  Traffic::of_this_thread().launches += launches;
  Traffic::of_this_thread().device_bytes += bytes;
}

void PluginDevice::start_timer() const {
  if (plugin_.device->start_timer != nullptr) check(plugin_.device->start_timer(backend_));
}

std::optional<double> PluginDevice::stop_timer() const {
  std::optional<double> ms;
  if (plugin_.device->stop_timer != nullptr) check(plugin_.device->stop_timer(backend_, &ms.emplace()));
  wait();
  return ms;
}

}  // namespace twinrun::plugin_host
