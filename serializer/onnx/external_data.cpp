#include "serializer/onnx/external_data.h"

#include <algorithm>

#include "runtime/core/dtype.h"
#include "runtime/core/own_pages.h"
#include "runtime/core/shape.h"
#include "runtime/core/text.h"
#include "runtime/core/watch.h"
#include "twinrun/error.h"

namespace twinrun {
namespace fs = std::filesystem;
namespace {

/// A process may have only so many mappings, so small tensors go to the heap.
constexpr size_t kLeastMappedBytes = size_t{64} << 10;

bool leaves_folder(const fs::path& relative) {
  return relative.empty() || relative.is_absolute() || *relative.begin() == "..";
}

/// Weights that were read count as memory for as long as they live.
struct ChargedBytes {
  explicit ChargedBytes(size_t size) : charge(size) {}
  MemoryCharge charge;
  FileBytes contents;
};

}  // namespace

ExternalData ExternalData::in_folder(const fs::path& folder, bool maps) {
  ExternalData data;
  data.folder_ = folder;
  data.maps_ = maps;
  if (!folder.empty()) data.allowed_folders_.push_back(fs::weakly_canonical(fs::absolute(folder)));
  return data;
}

ExternalData ExternalData::beside(const fs::path& model_file, bool maps) {
  ExternalData data = in_folder(fs::absolute(model_file).parent_path(), maps);
  data.allowed_folders_.push_back(fs::weakly_canonical(fs::absolute(model_file)).parent_path());
  return data;
}

ExternalData ExternalData::in_memory(std::vector<Tensor> tensors) {
  ExternalData data;
  data.tensors_ = std::move(tensors);
  return data;
}

std::vector<fs::path> ExternalData::unchanged_files() const {
  std::vector<fs::path> files;
  files.reserve(stamps_.size());
  for (const auto& [file, stamp] : stamps_) require_unchanged(files.emplace_back(file), stamp);
  return files;
}

fs::path ExternalData::resolve(const std::string& location) const {
  if (folder_.empty())
    throw FileError(message("its data is in '{}', but the model was loaded without a folder", location));
  const std::string outside = message("its data is in '{}', which is outside the model's folder", location);
  if (leaves_folder(fs::path(location).lexically_normal())) throw FileError(outside);
  std::error_code error;
  fs::path file = fs::canonical(folder_ / location, error);
  if (error) {
    throw FileError(message("its data is in '{}', which must lie beside the model: {}", location, error.message()));
  }
  const auto excludes_file = [&](const fs::path& folder) { return leaves_folder(file.lexically_relative(folder)); };
  if (std::ranges::all_of(allowed_folders_, excludes_file)) throw FileError(outside);
  return file;
}

Tensor ExternalData::read(const ExternalLocation& location, DType dtype, Shape shape) const {
  if (!tensors_.empty()) return tensors_.at(location.offset);
  const fs::path file = resolve(location.file);
  const size_t needed = storage_bytes(dtype, shape),
               available = stamps_.try_emplace(file, stamp_of(file)).first->second.size;
  if (location.length && *location.length != needed) {
    throw ModelError(message("it needs {} bytes, but is given {} in '{}'", needed, *location.length, location.file));
  }
  if (location.offset > available || needed > available - location.offset) {
    throw FileError(message("it needs {} bytes at offset {} of '{}', which is truncated at {} bytes", needed,
                            location.offset, location.file, available));
  }
  check_limits();
  if (needed < kLeastMappedBytes)
    return Tensor::borrow(dtype, std::move(shape), read_file(file, location.offset, needed).bytes.data()).clone();
  if (maps_ && location.offset % std::max<size_t>(1, byte_width(dtype)) == 0) {
    FileBytes mapped = map_file(file, location.offset, needed);
    return Tensor::borrow(dtype, std::move(shape), mapped.bytes.data(), std::move(mapped.owner));
  }
  const auto copy = std::make_shared<ChargedBytes>(needed);
  copy->contents = read_file(file, location.offset, needed);
  return in_own_pages(dtype, std::move(shape), copy->contents.bytes.data(), copy);
}

}  // namespace twinrun
