#pragma once

#include <onnx/onnx_pb.h>

#include "serializer/onnx/external_data.h"

namespace twinrun {

ExternalLocation location_of(const onnx::TensorProto& proto);

/// Takes the bytes out of `proto` instead of copying them. Every size is checked before anything is allocated.
Tensor take_tensor(onnx::TensorProto& proto, const ExternalData& external);
/// Gives the dense tensor.
Tensor take_tensor(onnx::SparseTensorProto& proto, const ExternalData& external);

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto);

}  // namespace twinrun
