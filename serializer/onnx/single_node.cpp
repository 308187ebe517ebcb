#include "serializer/onnx/single_node.h"

#include "serializer/onnx/attribute_proto.h"
#include "serializer/onnx/tensor_proto.h"
#include "serializer/onnx/type_proto.h"

namespace twinrun {

std::string serialize_single_node(const SingleNode& node) {
  onnx::ModelProto model;
  model.set_producer_name("twinrun");
  model.set_ir_version(10);
  model.add_opset_import()->set_version(node.opset);
  if (!node.domain.empty()) {
    onnx::OperatorSetIdProto& import = *model.add_opset_import();
    import.set_domain(node.domain);
    import.set_version(1);
  }
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("main");
  onnx::NodeProto& proto = *graph.add_node();
  proto.set_name("subject");
  proto.set_domain(node.domain);
  proto.set_op_type(node.op);
  const auto declare = [](const std::string& name, const Type& type, onnx::ValueInfoProto& value) {
    value.set_name(name);
    *value.mutable_type() = write_type(type);
  };
  for (const Type& type : node.inputs) {
    const std::string name = type.is_tensor() ? message("x{}", proto.input_size()) : "";
    proto.add_input(name);
    if (const Tensor* constant = type.constant()) {
      onnx::TensorProto& initializer = *graph.add_initializer();
      initializer.set_name(name);
      write_tensor(*constant, initializer);
    } else if (type.is_tensor()) {
      declare(name, type, *graph.add_input());
    }
  }
  for (const DType dtype : node.outputs) {
    const std::string name = dtype != DType::undefined ? message("y{}", proto.output_size()) : "";
    proto.add_output(name);
    if (!name.empty()) declare(name, Type::tensor(dtype), *graph.add_output());
  }
  for (const auto& [name, value] : node.attributes) write_attribute(name, value, *proto.add_attribute());
  return model.SerializeAsString();
}

}  // namespace twinrun
