#include "support/text_models.h"

#include <onnx/defs/parser.h>

#include <stdexcept>

namespace twinrun {

Model parse_model(const std::string& graph, const LoadOptions& options) {
  const std::string text = R"(<ir_version: 10, opset_import: ["" : 21]> graph )" + graph;
  onnx::ModelProto proto;
  if (const auto status = onnx::OnnxParser::Parse(proto, text.c_str()); !status.IsOK()) {
    throw std::invalid_argument(status.ErrorMessage());
  }
  const std::string bytes = proto.SerializeAsString();
  return Model::load_from_memory(std::as_bytes(std::span(bytes)), {}, options);
}

}  // namespace twinrun
