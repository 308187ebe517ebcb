#include <cstring>

#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"
#include "libonnxruntime/api/types.h"
#include "libonnxruntime/api/values.h"
#include "runtime/core/dtype.h"
#include "runtime/core/storage.h"
#include "twinrun/error.h"

namespace twinrun::c_api {
namespace {

Shape shape_of(const int64_t* sizes, size_t rank) {
  Shape shape(sizes, sizes + rank);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    throw UsageError(message("a tensor cannot have the shape {}", shape));
  return shape;
}

OrtValue borrowing(const OrtMemoryInfo& memory, void* data, size_t bytes, const int64_t* sizes, size_t rank,
                   ONNXTensorElementDataType element) {
  require_host(memory);
  const DType dtype = dtype_of_element(element);
  if (dtype == DType::string) throw UsageError("a tensor of strings cannot lie in the caller's memory");
  const Tensor tensor = Tensor::borrow(dtype, shape_of(sizes, rank), data);
  if (tensor.byte_size() > bytes)
    throw UsageError(message("{}{} needs {} bytes, but is given {}", dtype, tensor.shape(), tensor.byte_size(), bytes));
  return {tensor, memory};
}

void* address_of(Tensor& tensor, std::span<const int64_t> position) {
  if (tensor.dtype() == DType::string || bit_width(tensor.dtype()) < 8)
    throw UsageError(message("an element of {} has no address", tensor.dtype()));
  const auto is_inside = [](int64_t index, int64_t size) { return index >= 0 && index < size; };
  if (!std::ranges::equal(position, tensor.shape(), is_inside))
    throw UsageError(message("{} is no position in {}", Shape(position.begin(), position.end()), tensor.shape()));
  int64_t offset = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) offset = offset * tensor.shape()[axis] + position[axis];
  return static_cast<std::byte*>(tensor.data()) + offset * byte_width(tensor.dtype());
}

void serve_creation(Table& api) {
  serve(api.CreateTensorAsOrtValue,
        [](OrtAllocator* allocator, const int64_t* sizes, size_t rank, auto element, OrtValue** out) {
          const OrtMemoryInfo& memory = *allocator->Info(allocator);
          require_host(memory);
          *out = new OrtValue{allocate_tensor(allocator, dtype_of_element(element), shape_of(sizes, rank)), memory};
        });
  serve(api.CreateTensorWithDataAsOrtValue,
        [](const OrtMemoryInfo* memory, void* data, size_t bytes, const int64_t* sizes, size_t rank, auto element,
           OrtValue** out) { *out = new OrtValue(borrowing(*memory, data, bytes, sizes, rank, element)); });
  serve(api.CreateTensorWithDataAndDeleterAsOrtValue,
        [](OrtAllocator* deleter, void* data, size_t bytes, const int64_t* sizes, size_t rank, auto element,
           OrtValue** out) {
          auto made = std::make_unique<OrtValue>(borrowing(*deleter->Info(deleter), data, bytes, sizes, rank, element));
          TensorStorage::adopt(made->value.tensor(), data, std::shared_ptr<void>(data, Deallocation{deleter}));
          *out = made.release();
        });
  serve(api.CopyTensors, [](const OrtEnv*, const OrtValue* const* from, OrtValue* const* to, auto, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      const Tensor& source = required(from[i]).value.tensor();
      Tensor& target = required(to[i]).value.tensor();
      if (source.dtype() != target.dtype() || source.size() != target.size())
        throw UsageError(message("the tensors of pair {} differ in type or size", i));
      copy_contents(target, source);
    }
  });
  serve_by_delete(api.ReleaseValue);
}

}  // namespace

Tensor allocate_tensor(OrtAllocator* allocator, DType dtype, Shape shape) {
  if (dtype == DType::string || is_own(*allocator)) return TensorStorage::uninitialized(dtype, std::move(shape));
  Tensor tensor = Tensor::borrow(dtype, std::move(shape), nullptr);
  if (void* data = allocate_with(allocator, tensor.byte_size()))
    TensorStorage::adopt(tensor, data, std::shared_ptr<void>(data, Deallocation{allocator}));
  return tensor;
}

void serve_tensors(Table& api) {
  using Given = const OrtValue*;
  serve_creation(api);
  serve(api.IsTensor, [](Given given, int* out) { *out = static_cast<int>(given->value.is_tensor()); });
  serve(api.IsSparseTensor, [](Given, int* out) { *out = 0; });
  serve(api.HasValue, [](Given given, int* out) { *out = static_cast<int>(given->value.kind() != Value::Kind::none); });
  serve(api.GetValueType, [](Given given, ONNXType* out) { *out = onnx_type_of(given->value.kind()); });
  serve(api.GetTypeInfo, [](Given given, OrtTypeInfo** out) {
    *out = given->value.kind() == Value::Kind::none ? nullptr : new OrtTypeInfo(type_of(given->value));
  });
  serve(api.GetTensorTypeAndShape, [](Given given, OrtTensorTypeAndShapeInfo** out) {
    const Tensor& tensor = given->value.tensor();
    *out = new OrtTensorTypeAndShapeInfo{element_type_of(tensor.dtype()), true, tensor.shape(),
                                         std::vector<std::string>(tensor.rank())};
  });
  serve(api.GetTensorElementTypeAndShapeDataReference,
        [](Given given, auto* element, const int64_t** sizes, size_t* rank) {
          const Tensor& tensor = given->value.tensor();
          *element = element_type_of(tensor.dtype());
          *sizes = tensor.rank() > 0 ? tensor.shape().data() : nullptr;
          *rank = tensor.rank();
        });
  serve(api.GetTensorMutableData, [](OrtValue* given, void** out) { *out = given->value.tensor().data(); });
  serve(api.GetTensorData, [](Given given, const void** out) { *out = given->value.tensor().data(); });
  serve(api.GetTensorSizeInBytes, [](Given given, size_t* out) {
    if (given->value.tensor().dtype() == DType::string) throw UsageError("a tensor of strings has no size in bytes");
    *out = given->value.tensor().byte_size();
  });
  serve(api.GetTensorMemoryInfo, [](Given given, const OrtMemoryInfo** out) { *out = &given->memory; });
  serve(api.TensorAt, [](OrtValue* given, const int64_t* position, size_t rank, void** out) {
    *out = address_of(given->value.tensor(), {position, rank});
  });
}

}  // namespace twinrun::c_api
