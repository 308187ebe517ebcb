#pragma once

#include <mutex>
#include <unordered_map>

#include "device_list.h"
#include "program_cache.h"

namespace twinrun::opencl {

/// Every kernel runs in groups of this many work items.
inline constexpr int64_t kGroupSize = 64;

/// One in-order queue, which all threads share. So a buffer can be used again as soon as it is released.
/// It lasts as long as the process.
class Device {
 public:
  Device(const ListedDevice& listed, const std::filesystem::path& cache_folder);

  // As TwinrunDevice.
  void* allocate(size_t size);
  void release(void* buffer);
  void write(void* buffer, const void* from, size_t size);
  void read(void* buffer, void* to, size_t size);
  void wait();
  void start_timer();
  double stop_timer();

  bool is_gpu() const { return is_gpu_; }
  cl_command_queue* queue() { return &queue_; }

  /// Memory for the rest of a scope; null for a size of 0.
  std::shared_ptr<void> temporary(size_t size);
  /// An int that a kernel sets if it meets an index out of range. The calling thread's next `wait` then fails.
  void* index_flag();

  /// One argument of a kernel: a buffer as `void*`, or a value as the device lays it out.
  struct Argument {
    template <class T>
    Argument(const T& value) : bytes(reinterpret_cast<const char*>(&value), sizeof(T)) {}  // NOLINT(bugprone-sizeof-*)
    std::string bytes;
  };
  /// Starts the kernel `run` of a program for `count` work items, and for a few more that fill the last group.
  void launch(const std::string& source, int64_t count, const std::vector<Argument>& arguments);

 private:
  /// What belongs to one thread's work.
  struct Lane {
    std::shared_ptr<void> index_flag;
    Event start;
  };
  Lane& lane() const;
  Event mark();
  void free_idle_buffers();

  bool is_gpu_;
  size_t most_idle_bytes_;
  cl_context context_;
  cl_command_queue queue_;
  ProgramCache programs_;

  std::mutex kernels_mutex_, buffers_mutex_;
  std::unordered_map<std::string, Owned<cl_kernel, clReleaseKernel>> kernels_;
  std::multimap<size_t, cl_mem> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace twinrun::opencl
