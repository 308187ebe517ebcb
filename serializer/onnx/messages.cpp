#include "serializer/onnx/messages.h"

namespace twinrun {

void for_each_message(google::protobuf::Message& root, const std::function<void(google::protobuf::Message&)>& visit) {
  visit(root);
  const google::protobuf::Reflection& reflection = *root.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(root, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      for_each_message(*reflection.MutableMessage(&root, field), visit);
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(root, field); ++i)
      for_each_message(*reflection.MutableRepeatedMessage(&root, field, i), visit);
  }
}

}  // namespace twinrun
