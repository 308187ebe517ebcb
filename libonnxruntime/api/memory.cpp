#include "libonnxruntime/api/memory.h"

#include <cstdlib>

#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"
#include "runtime/core/storage.h"

struct OrtArenaCfg {};

namespace twinrun::c_api {
namespace {

void* allocate_aligned(OrtAllocator* /*allocator*/, size_t bytes) {
  void* memory = nullptr;
  return bytes > 0 && posix_memalign(&memory, kAlignment, bytes) == 0 ? memory : nullptr;
}

struct HostAllocator : OrtAllocator {
  explicit HostAllocator(OrtMemoryInfo where) : OrtAllocator{}, memory(std::move(where)) {
    version = ORT_API_VERSION;
    Alloc = Reserve = allocate_aligned;
    Free = [](OrtAllocator*, void* block) { std::free(block); };
    Info = [](const OrtAllocator* self) { return &static_cast<const HostAllocator*>(self)->memory; };
  }

  OrtMemoryInfo memory;
};

/// Never destroyed, since programs free memory in their own static destructors.
OrtAllocator* default_allocator() {
  static auto* const allocator = new HostAllocator({});
  return allocator;
}

OrtMemoryInfo memory_named(std::string_view name, OrtAllocatorType allocator, int id, OrtMemType use) {
  OrtMemoryInfo memory{std::string(name), allocator, id, use};
  if (name == "Cpu") {
    memory.id = 0;
  } else if (name.ends_with("Pinned")) {
    memory.access = OrtDeviceMemoryType_HOST_ACCESSIBLE;
  } else {
    memory.device = OrtMemoryInfoDeviceType_GPU;
  }
  return memory;
}

void serve_memory_infos(Table& api) {
  using Memory = const OrtMemoryInfo*;
  serve(api.CreateMemoryInfo, [](const char* name, auto allocator, int id, auto use, OrtMemoryInfo** out) {
    *out = new OrtMemoryInfo(memory_named(name, allocator, id, use));
  });
  serve(api.CreateCpuMemoryInfo, [](auto allocator, auto use, OrtMemoryInfo** out) {
    *out = new OrtMemoryInfo{.allocator = allocator, .use = use};
  });
  serve(api.CreateMemoryInfo_V2, [](const char* name, auto device, uint32_t vendor, int id, auto access,
                                    size_t /*alignment*/, auto allocator, OrtMemoryInfo** out) {
    *out = new OrtMemoryInfo{name, allocator, id, OrtMemTypeDefault, device, access, vendor};
  });
  serve(api.CompareMemoryInfo, [](Memory a, Memory b, int* out) {
    OrtMemoryInfo like_b = *a;
    like_b.allocator = b->allocator;
    *out = like_b == *b ? 0 : -1;
  });
  serve(api.MemoryInfoGetName, [](Memory memory, const char** out) { *out = memory->name.c_str(); });
  serve(api.MemoryInfoGetId, [](Memory memory, int* out) { *out = memory->id; });
  serve(api.MemoryInfoGetMemType, [](Memory memory, OrtMemType* out) { *out = memory->use; });
  serve(api.MemoryInfoGetType, [](Memory memory, OrtAllocatorType* out) { *out = memory->allocator; });
  api.MemoryInfoGetDeviceType = [](Memory memory, OrtMemoryInfoDeviceType* out) { *out = memory->device; };
  api.MemoryInfoGetDeviceMemType = [](Memory memory) noexcept { return memory->access; };
  api.MemoryInfoGetVendorId = [](Memory memory) noexcept { return memory->vendor; };
  serve_by_delete(api.ReleaseMemoryInfo);
}

void serve_allocators(Table& api) {
  serve(api.GetAllocatorWithDefaultOptions, [](OrtAllocator** out) { *out = default_allocator(); });
  serve(api.GetSharedAllocator, [](OrtEnv*, const OrtMemoryInfo* memory, OrtAllocator** out) {
    *out = memory->device == OrtMemoryInfoDeviceType_CPU ? default_allocator() : nullptr;
  });
  serve(api.CreateAllocator, [](const OrtSession*, const OrtMemoryInfo* memory, OrtAllocator** out) {
    require_host(*memory);
    *out = new HostAllocator(*memory);
  });
  api.ReleaseAllocator = [](OrtAllocator* allocator) {
    if (allocator != nullptr && allocator != default_allocator() && is_own(*allocator))
      delete static_cast<HostAllocator*>(allocator);
  };
  serve(api.AllocatorAlloc,
        [](OrtAllocator* allocator, size_t bytes, void** out) { *out = allocate_with(allocator, bytes); });
  serve(api.AllocatorFree, [](OrtAllocator* allocator, void* memory) { allocator->Free(allocator, memory); });
  serve(api.AllocatorGetInfo,
        [](const OrtAllocator* allocator, const OrtMemoryInfo** out) { *out = allocator->Info(allocator); });

  // A session plans its own memory.
  accept(api.CreateAndRegisterAllocator, api.CreateAndRegisterAllocatorV2, api.RegisterAllocator,
         api.UnregisterAllocator);
  serve(api.CreateArenaCfg, [](size_t, int, int, int, OrtArenaCfg** out) { *out = new OrtArenaCfg; });
  serve(api.CreateArenaCfgV2, [](auto, auto, size_t, OrtArenaCfg** out) { *out = new OrtArenaCfg; });
  serve_by_delete(api.ReleaseArenaCfg);
}

}  // namespace

const OrtMemoryInfo& host_memory() { return *default_allocator()->Info(default_allocator()); }

void require_host(const OrtMemoryInfo& memory) {
  if (memory.device != OrtMemoryInfoDeviceType_CPU)
    throw Failure(ORT_INVALID_ARGUMENT, message("Twinrun has only the CPU's memory, and not '{}'", memory.name));
}

bool is_own(const OrtAllocator& allocator) { return allocator.Alloc == allocate_aligned; }

void* allocate_with(OrtAllocator* allocator, size_t bytes) {
  void* memory = bytes > 0 ? allocator->Alloc(allocator, bytes) : nullptr;
  if (memory == nullptr && bytes > 0) throw Failure(ORT_FAIL, message("the allocator cannot give {} bytes", bytes));
  return memory;
}

Allocated<char> copy_of(std::string_view text, OrtAllocator* allocator) {
  Allocated<char> copy = allocate<char>(allocator, text.size() + 1);
  copy[text.copy(copy.get(), text.size())] = 0;
  return copy;
}

void serve_memory(Table& api) {
  serve_memory_infos(api);
  serve_allocators(api);
}

}  // namespace twinrun::c_api
