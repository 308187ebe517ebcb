#include "libonnxruntime/api/loaded.h"
#include "libonnxruntime/api/memory.h"
#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"

struct OrtModelMetadata : twinrun::Metadata {};

namespace twinrun::c_api {
namespace {

template <auto Field>
void serve_text(auto& slot) {
  serve(slot, [](const OrtModelMetadata* metadata, OrtAllocator* allocator, char** out) {
    *out = copy_of(metadata->*Field, allocator).release();
  });
}

}  // namespace

void serve_metadata(Table& api) {
  using Given = const OrtModelMetadata*;
  serve(api.SessionGetModelMetadata, [](const OrtSession* session, OrtModelMetadata** out) {
    *out = new OrtModelMetadata{session->loaded->metadata()};
  });
  serve_text<&Metadata::producer_name>(api.ModelMetadataGetProducerName);
  serve_text<&Metadata::graph_name>(api.ModelMetadataGetGraphName);
  serve_text<&Metadata::domain>(api.ModelMetadataGetDomain);
  serve_text<&Metadata::description>(api.ModelMetadataGetDescription);
  serve_text<&Metadata::graph_description>(api.ModelMetadataGetGraphDescription);
  serve(api.ModelMetadataGetVersion, [](Given metadata, int64_t* out) { *out = metadata->version; });
  serve(api.ModelMetadataLookupCustomMetadataMap,
        [](Given metadata, OrtAllocator* allocator, const char* key, char** out) {
          const auto found = metadata->properties.find(key);
          *out = found != metadata->properties.end() ? copy_of(found->second, allocator).release() : nullptr;
        });
  serve(api.ModelMetadataGetCustomMetadataMapKeys,
        [](Given metadata, OrtAllocator* allocator, char*** out, int64_t* count) {
          std::vector<Allocated<char>> keys;
          keys.reserve(metadata->properties.size());
          for (const auto& [key, value] : metadata->properties) keys.push_back(copy_of(key, allocator));
          *out = allocate<char*>(allocator, keys.size()).release();
          *count = std::ssize(keys);
          std::ranges::transform(keys, *out, &Allocated<char>::release);
        });
  serve_by_delete(api.ReleaseModelMetadata);
}

}  // namespace twinrun::c_api
