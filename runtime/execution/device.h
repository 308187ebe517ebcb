// Memory that the host cannot address. A tensor there has a null `data()`, and a Buffer.
#pragma once

#include <memory>
#include <optional>

#include "runtime/execution/kernel.h"

namespace twinrun {

/// What one thread has asked of devices so far.
struct Traffic {
  /// Known only to a backend that counts them. The bytes are those that its kernels read and write.
  int64_t launches = 0, device_bytes = 0;
  int64_t uploads = 0, uploaded_bytes = 0, downloads = 0, downloaded_bytes = 0;
  int64_t waits = 0, allocations = 0;

  static Traffic& of_this_thread();
};

/// Work takes effect in the order of one thread's calls, but may go on after they return.
class Device {
 public:
  virtual ~Device() = default;

  /// The handle, whose deleter releases it.
  std::shared_ptr<void> allocate(size_t size) const;
  /// Gives `tensor` fresh memory of its present size.
  void allocate(Tensor& tensor) const;
  /// Whether it can name a part of a buffer and copy within itself, as an arena and bound ports need.
  virtual bool has_parts() const = 0;
  /// Gives `tensor` the memory at this place in an arena.
  void place(Tensor& tensor, const std::shared_ptr<void>& arena, size_t offset) const;

  /// Starts a copy between tensors that have memory, of which at least one lies here. A download is there after `wait`.
  void transfer(const Tensor& from, Tensor& to) const;
  Tensor uploaded(const Tensor& tensor) const;
  void wait() const;

  virtual void start_timer() const = 0;
  /// Waits. Empty for a device without a clock.
  virtual std::optional<double> stop_timer() const = 0;

 private:
  virtual std::shared_ptr<void> make_buffer(size_t size) const = 0;
  virtual std::shared_ptr<void> make_part(const std::shared_ptr<void>& whole, size_t offset) const = 0;
  virtual void write(void* buffer, const void* from, size_t size) const = 0;
  virtual void read(void* buffer, void* to, size_t size) const = 0;
  virtual void copy(void* to, void* from, size_t size) const = 0;
  virtual void finish() const = 0;
};

/// Null for a value in host memory, and for an empty tensor.
const Device* device_of(const Value& value);
const Device* device_of(const Tensor& tensor);
/// Of a tensor on a device; null if it is empty.
void* handle_of(const Tensor& tensor);
/// Waits for a copy in host memory.
Tensor downloaded(const Tensor& tensor);

/// Copies input 0 between plain host memory and the device. Where a caller has bound the port, it copies on the device.
Kernel make_copy_kernel(const Device& device, bool uploads);

}  // namespace twinrun
