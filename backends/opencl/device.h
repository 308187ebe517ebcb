#pragma once

#include <mutex>
#include <unordered_map>

#include "../gpu/generator.h"
#include "device_list.h"
#include "program_cache.h"

namespace twinrun::opencl {

/// One in-order queue, which all threads share. It lasts as long as the process.
class Device {
 public:
  Device(const ListedDevice& listed, const std::filesystem::path& cache_folder);

  // As TwinrunDevice.
  void* allocate(size_t size);
  static void* part(void* buffer, size_t offset);
  static void release(void* buffer);
  void write(void* buffer, const void* from, size_t size);
  void read(void* buffer, void* to, size_t size);
  void copy(void* to, void* from, size_t size);
  void wait();
  void start_timer();
  double stop_timer();
  std::pair<int64_t, int64_t> count();

  const gpu::Hardware& hardware() const { return hardware_; }
  void start(const gpu::Launch& launch, const plugin::Call& call);

 private:
  /// What belongs to one thread's work.
  struct Lane {
    /// An int in host memory, which kernels write only to fail a run.
    Memory fault;
    bool may_have_fault = false;
    Event start;
    int64_t launches = 0, bytes = 0;
  };
  Lane& lane() const;
  Memory make_memory(cl_mem_flags flags, size_t size, void* first_bytes = nullptr) const;
  gpu::Fault take_fault();
  cl_kernel kernel_of(const std::string& source);
  Event mark();

  gpu::Hardware hardware_;
  cl_context context_;
  cl_command_queue queue_;
  ProgramCache programs_;

  std::mutex kernels_mutex_;
  std::unordered_map<std::string, Owned<cl_kernel, clReleaseKernel>> kernels_;
};

}  // namespace twinrun::opencl
