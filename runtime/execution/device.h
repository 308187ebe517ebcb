// Memory that the host cannot address. A tensor there has a null `data()`, and a Buffer.
#pragma once

#include <memory>
#include <optional>

#include "runtime/execution/kernel.h"

namespace twinrun {

/// Work takes effect in the order of one thread's calls, but may go on after they return.
class Device {
 public:
  virtual ~Device() = default;

  /// Gives `tensor` fresh memory of its present size.
  void allocate(Tensor& tensor) const;
  void upload(const Tensor& from, Tensor& to) const;
  /// `to` is filled when `wait` returns.
  void start_download(const Tensor& from, Tensor& to) const;
  virtual void wait() const = 0;

  virtual void start_timer() const = 0;
  /// Waits. Empty for a device without a clock.
  virtual std::optional<double> stop_timer() const = 0;

 private:
  /// The handle, whose deleter releases it.
  virtual std::shared_ptr<void> make_buffer(size_t size) const = 0;
  virtual void write(void* buffer, const void* from, size_t size) const = 0;
  virtual void read(void* buffer, void* to, size_t size) const = 0;
};

/// Of a tensor on a device; null if it is empty.
void* handle_of(const Tensor& tensor);
/// Waits for a copy in host memory.
Tensor downloaded(const Tensor& tensor);

/// Copies input 0 between plain host memory and the device.
Kernel make_copy_kernel(const Device& device, bool uploads);

}  // namespace twinrun
