// Where memory lies, and who allocates it.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>
#include <string_view>

struct OrtMemoryInfo {
  std::string name = "Cpu";
  OrtAllocatorType allocator = OrtDeviceAllocator;
  int id = 0;
  OrtMemType use = OrtMemTypeDefault;
  OrtMemoryInfoDeviceType device = OrtMemoryInfoDeviceType_CPU;
  OrtDeviceMemoryType access = OrtDeviceMemoryType_DEFAULT;
  uint32_t vendor = 0;

  bool operator==(const OrtMemoryInfo&) const = default;
};

namespace twinrun::c_api {

const OrtMemoryInfo& host_memory();
void require_host(const OrtMemoryInfo& memory);

bool is_own(const OrtAllocator& allocator);

struct Deallocation {
  OrtAllocator* allocator;
  void operator()(void* memory) const { allocator->Free(allocator, memory); }
};

/// The caller frees it with the same allocator, once it is released to them.
template <class T>
using Allocated = std::unique_ptr<T[], Deallocation>;  // NOLINT(modernize-avoid-c-arrays)

void* allocate_with(OrtAllocator* allocator, size_t bytes);

template <class T>
Allocated<T> allocate(OrtAllocator* allocator, size_t count) {
  return {static_cast<T*>(allocate_with(allocator, count * sizeof(T))), {allocator}};
}

/// With a final zero.
Allocated<char> copy_of(std::string_view text, OrtAllocator* allocator);

}  // namespace twinrun::c_api
