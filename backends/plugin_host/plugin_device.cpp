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
  const auto forget = [this, key, constant](const Tensor* copy) {
    delete copy;
    const std::scoped_lock guard(mutex_);
    if (const auto found = residents_.find(key); found != residents_.end() && found->second.expired())
      residents_.erase(found);
  };
  Tensor copy = constant;
  upload(constant, copy);
  std::shared_ptr<const Tensor> shared(new Tensor(copy), forget);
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

void PluginDevice::write(void* buffer, const void* from, size_t size) const {
  check(plugin_.device->write(backend_, buffer, from, size));
}

void PluginDevice::read(void* buffer, void* to, size_t size) const {
  check(plugin_.device->read(backend_, buffer, to, size));
}

void PluginDevice::wait() const { check(plugin_.device->wait(backend_)); }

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
