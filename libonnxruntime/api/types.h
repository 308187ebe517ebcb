// The types and shapes of values and of ports.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>
#include <vector>

#include "twinrun/model.h"

struct OrtTensorTypeAndShapeInfo {
  ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  bool has_shape = false;
  /// -1 for a size that is not known.
  twinrun::Shape sizes;
  /// As many as there are sizes.
  std::vector<std::string> symbols;
};

struct OrtSequenceTypeInfo {
  std::shared_ptr<const OrtTypeInfo> item;
};

struct OrtMapTypeInfo {
  ONNXTensorElementDataType key = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  std::shared_ptr<const OrtTypeInfo> value;
};

struct OrtOptionalTypeInfo {
  std::shared_ptr<const OrtTypeInfo> content;
};

/// Only the part that `kind` names means anything.
struct OrtTypeInfo {
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  OrtTensorTypeAndShapeInfo tensor;
  OrtSequenceTypeInfo sequence;
  OrtMapTypeInfo map;
  OrtOptionalTypeInfo optional;
};

namespace twinrun::c_api {

ONNXTensorElementDataType element_type_of(DType dtype);
/// Throws for one that is not known.
DType dtype_of_element(ONNXTensorElementDataType element);
ONNXType onnx_type_of(Value::Kind kind);

OrtTypeInfo type_of(const Port& port);
OrtTypeInfo type_of(const Value& value);

}  // namespace twinrun::c_api
