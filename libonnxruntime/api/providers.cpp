// The one provider and the one device that there are, and the lists of pairs that describe such things.
#include <map>
#include <string_view>
#include <vector>

#include "libonnxruntime/api/memory.h"
#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"

struct OrtEpDevice {};
struct OrtHardwareDevice {};

struct OrtKeyValuePairs {
  void list_entries() {
    keys.clear();
    values.clear();
    for (const auto& [key, value] : entries) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }

  std::map<std::string, std::string, std::less<>> entries;
  std::vector<const char*> keys, values;
};

namespace twinrun::c_api {
namespace {

constexpr const char* kProvider = "CPUExecutionProvider";

void serve_pairs(Table& api) {
  using Pairs = OrtKeyValuePairs;
  api.CreateKeyValuePairs = [](Pairs** out) { *out = new (std::nothrow) Pairs; };
  serve(api.AddKeyValuePair, [](Pairs* pairs, const char* key, const char* value) {
    if (key == nullptr || *key == 0 || value == nullptr) return;
    pairs->entries[key] = value;
    pairs->list_entries();
  });
  serve(api.RemoveKeyValuePair, [](Pairs* pairs, const char* key) {
    if (key != nullptr && pairs->entries.erase(key) > 0) pairs->list_entries();
  });
  api.GetKeyValue = [](const Pairs* pairs, const char* key) {
    const auto found = pairs->entries.find(key);
    return found != pairs->entries.end() ? found->second.c_str() : nullptr;
  };
  api.GetKeyValuePairs = [](const Pairs* pairs, const char* const** keys, const char* const** values, size_t* count) {
    *keys = pairs->keys.data();
    *values = pairs->values.data();
    *count = pairs->keys.size();
  };
  serve_by_delete(api.ReleaseKeyValuePairs);
}

void serve_devices(Table& api) {
  static constexpr OrtHardwareDevice kProcessor;
  static constexpr OrtEpDevice kDevice;
  static constexpr std::array kDevices{&kDevice};
  static const OrtKeyValuePairs kNone;
  serve(api.GetEpDevices, [](const OrtEnv*, const OrtEpDevice* const** devices, size_t* count) {
    *devices = kDevices.data();
    *count = kDevices.size();
  });
  api.EpDevice_EpName = [](auto) { return kProvider; };
  api.EpDevice_EpVendor = [](auto) { return "Twinrun"; };
  api.EpDevice_EpMetadata = [](auto) { return &kNone; };
  api.EpDevice_EpOptions = [](auto) { return &kNone; };
  api.EpDevice_Device = [](auto) { return &kProcessor; };
  api.EpDevice_MemoryInfo = [](auto, auto) noexcept { return &host_memory(); };
  api.HardwareDevice_Type = [](auto) { return OrtHardwareDeviceType_CPU; };
  api.HardwareDevice_Vendor = [](auto) { return ""; };
  api.HardwareDevice_Metadata = [](auto) { return &kNone; };
  accept(api.SessionOptionsAppendExecutionProvider_V2);
}

}  // namespace

void serve_providers(Table& api) {
  serve(api.GetAvailableProviders, [](char*** names, int* count) {
    static std::array<char*, 1> only{const_cast<char*>(kProvider)};
    *names = only.data();
    *count = 1;
  });
  accept(api.ReleaseAvailableProviders);
  serve(api.SessionOptionsAppendExecutionProvider, [](OrtSessionOptions*, std::string_view name, auto...) {
    if (name != "CPU" && name != kProvider)
      throw Failure(ORT_INVALID_ARGUMENT, message("the provider '{}' is not available; Twinrun runs on the CPU", name));
  });
  serve_pairs(api);
  serve_devices(api);
}

}  // namespace twinrun::c_api
