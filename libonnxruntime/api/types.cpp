#include "libonnxruntime/api/types.h"

#include <algorithm>

#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"
#include "runtime/core/shape.h"

namespace twinrun::c_api {
namespace {

/// ONNX Runtime numbers the types as ONNX does, until these.
constexpr std::array kLastTypes{DType::u2, DType::i2, DType::f8e8m0};
constexpr int kFirstOfLastTypes = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2;

std::shared_ptr<const OrtTypeInfo> shared_type_of(const Port& port) {
  return std::make_shared<const OrtTypeInfo>(type_of(port));
}

Port port_of(const Value& value) {
  Port port{.kind = value.kind(), .dtype = value.dtype()};
  if (value.is_tensor()) {
    port.shape.emplace();
    for (const int64_t size : value.tensor().shape()) port.shape->push_back({size});
  }
  const Value& inner = value.kind() == Value::Kind::sequence && !value.items().empty() ? value.items()[0] : value;
  if (inner.kind() == Value::Kind::map) port.key_dtype = inner.map_keys().dtype();
  return port;
}

template <ONNXType Kind, auto Part, class Info>
void cast(const OrtTypeInfo* type, const Info** out) {
  *out = type->kind == Kind ? &(type->*Part) : nullptr;
}

void serve_shapes(Table& api) {
  using Info = OrtTensorTypeAndShapeInfo;
  serve(api.CreateTensorTypeAndShapeInfo, [](Info** out) { *out = new Info; });
  serve(api.SetTensorElementType, [](Info* info, auto element) { info->element = element; });
  serve(api.GetTensorElementType, [](const Info* info, auto* out) { *out = info->element; });
  serve(api.SetDimensions, [](Info* info, const int64_t* sizes, size_t count) {
    if (std::any_of(sizes, sizes + count, [](int64_t size) { return size < -1; }))
      throw Failure(ORT_INVALID_ARGUMENT, "a size is -1 where it is not known, and never less");
    info->sizes.assign(sizes, sizes + count);
    info->symbols.resize(count);
    info->has_shape = true;
  });
  serve(api.SetSymbolicDimensions, [](Info* info, const char** symbols, size_t count) {
    info->symbols.assign(symbols, symbols + count);
    info->sizes.resize(std::max(count, info->sizes.size()), -1);
    info->symbols.resize(info->sizes.size());
    info->has_shape = true;
  });
  serve(api.GetDimensionsCount, [](const Info* info, size_t* out) { *out = info->sizes.size(); });
  serve(api.GetDimensions, [](const Info* info, int64_t* sizes, size_t count) {
    std::copy_n(info->sizes.begin(), std::min(count, info->sizes.size()), sizes);
  });
  serve(api.GetSymbolicDimensions, [](const Info* info, const char** symbols, size_t count) {
    for (size_t i = 0; i < std::min(count, info->symbols.size()); ++i) symbols[i] = info->symbols[i].c_str();
  });
  serve(api.GetTensorShapeElementCount, [](const Info* info, size_t* out) {
    *out = std::ranges::count(info->sizes, -1) > 0 ? -1 : element_count(info->sizes);
  });
  api.TensorTypeAndShape_HasShape = [](const Info* info) noexcept { return info->has_shape; };
}

}  // namespace

ONNXTensorElementDataType element_type_of(DType dtype) {
  const auto last = std::ranges::find(kLastTypes, dtype);
  return static_cast<ONNXTensorElementDataType>(
      last == kLastTypes.end() ? static_cast<int>(dtype) : kFirstOfLastTypes + last - kLastTypes.begin());
}

DType dtype_of_element(ONNXTensorElementDataType element) {
  const int number = element;
  if (number <= 0 || number >= kFirstOfLastTypes + std::ssize(kLastTypes))
    throw Failure(ORT_NOT_IMPLEMENTED, message("there is no element type {}", number));
  return number < kFirstOfLastTypes ? static_cast<DType>(number) : kLastTypes.at(number - kFirstOfLastTypes);
}

ONNXType onnx_type_of(Value::Kind kind) {
  constexpr std::array kTypes{ONNX_TYPE_UNKNOWN, ONNX_TYPE_TENSOR, ONNX_TYPE_SEQUENCE, ONNX_TYPE_MAP};
  return kTypes.at(static_cast<size_t>(kind));
}

OrtTypeInfo type_of(const Port& port) {
  OrtTypeInfo type{.kind = port.optional ? ONNX_TYPE_OPTIONAL : onnx_type_of(port.kind)};
  Port inner = port;
  if (port.optional) {
    inner.optional = false;
    type.optional.content = shared_type_of(inner);
  } else if (port.kind == Value::Kind::sequence) {
    inner.kind = port.key_dtype == DType::undefined ? Value::Kind::tensor : Value::Kind::map;
    type.sequence.item = shared_type_of(inner);
  } else if (port.kind == Value::Kind::map) {
    type.map = {element_type_of(port.key_dtype), shared_type_of({.dtype = port.dtype})};
  } else {
    type.tensor = {.element = element_type_of(port.dtype), .has_shape = port.shape.has_value()};
    for (const auto& [size, symbol] : port.shape.value_or(std::vector<Dimension>())) {
      type.tensor.sizes.push_back(size);
      type.tensor.symbols.push_back(symbol);
    }
  }
  return type;
}

OrtTypeInfo type_of(const Value& value) { return type_of(port_of(value)); }

void serve_types(Table& api) {
  serve_shapes(api);
  serve(api.GetOnnxTypeFromTypeInfo, [](const OrtTypeInfo* type, ONNXType* out) { *out = type->kind; });
  serve(api.GetDenotationFromTypeInfo, [](const OrtTypeInfo*, const char** text, size_t* length) {
    *text = "";
    *length = 0;
  });
  serve(api.CastTypeInfoToTensorInfo, [](auto... all) { cast<ONNX_TYPE_TENSOR, &OrtTypeInfo::tensor>(all...); });
  serve(api.CastTypeInfoToSequenceTypeInfo,
        [](auto... all) { cast<ONNX_TYPE_SEQUENCE, &OrtTypeInfo::sequence>(all...); });
  serve(api.CastTypeInfoToMapTypeInfo, [](auto... all) { cast<ONNX_TYPE_MAP, &OrtTypeInfo::map>(all...); });
  serve(api.CastTypeInfoToOptionalTypeInfo,
        [](auto... all) { cast<ONNX_TYPE_OPTIONAL, &OrtTypeInfo::optional>(all...); });
  serve(api.GetSequenceElementType,
        [](const OrtSequenceTypeInfo* sequence, OrtTypeInfo** out) { *out = new OrtTypeInfo(*sequence->item); });
  serve(api.GetMapKeyType, [](const OrtMapTypeInfo* map, auto* out) { *out = map->key; });
  serve(api.GetMapValueType, [](const OrtMapTypeInfo* map, OrtTypeInfo** out) { *out = new OrtTypeInfo(*map->value); });
  serve(api.GetOptionalContainedTypeInfo,
        [](const OrtOptionalTypeInfo* optional, OrtTypeInfo** out) { *out = new OrtTypeInfo(*optional->content); });
  serve_by_delete(api.ReleaseTypeInfo, api.ReleaseTensorTypeAndShapeInfo, api.ReleaseSequenceTypeInfo,
                  api.ReleaseMapTypeInfo);
}

}  // namespace twinrun::c_api
