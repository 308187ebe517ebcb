#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

namespace twinrun {

/// Visits `root` and every message within it, each before its parts.
void for_each_message(google::protobuf::Message& root, const std::function<void(google::protobuf::Message&)>& visit);

/// The same for the messages of one type: in subgraphs, functions and attributes too.
template <class Part>
void for_each(onnx::ModelProto& model, const std::function<void(Part&)>& visit) {
  for_each_message(model, [&](google::protobuf::Message& part) {
    if (part.GetDescriptor() == Part::descriptor()) visit(static_cast<Part&>(part));
  });
}

}  // namespace twinrun
