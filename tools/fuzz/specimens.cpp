#include "tools/fuzz/specimens.h"

#include "runtime/core/text.h"
#include "runtime/graph/type.h"

namespace twinrun::fuzzing {

bool Specimen::set_at_times(Dice& d, const std::string& name, AttributeValue value) {
  const bool is_set = d.chance(0.5);
  if (is_set) set(name, std::move(value));
  return is_set;
}

bool Specimen::draw_flag(Dice& d, const std::string& name) {
  const int64_t flag = d.flag();
  if (flag != 0 || d.chance(0.3)) set(name, flag);
  return flag != 0;
}

std::string describe(const Specimen& specimen) {
  const auto text_of = []<class T>(const T& content) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return to_text(Type::of(content));
    } else {
      return to_text(content);
    }
  };
  std::vector<std::string> attributes, inputs;
  for (const auto& [name, value] : specimen.attributes)
    attributes.push_back(message("{} = {}", name, std::visit(text_of, value.content())));
  inputs.reserve(specimen.inputs.size());
  for (const Operand& operand : specimen.inputs) inputs.push_back(operand ? text_of(*operand) : "none");
  return message("{}<{}>({})", specimen.op, join(attributes), join(inputs));
}

Tensor reals(Dice& d, const Shape& shape, DType dtype) { return d.uniform_tensor(dtype, shape, -1, 1); }

Tensor bytes(Dice& d, DType dtype, const Shape& shape) {
  return dtype == DType::u8 ? d.uniform_tensor(dtype, shape, 0, 255) : d.uniform_tensor(dtype, shape, -128, 127);
}

Tensor weight_bytes(Dice& d, DType dtype, const Shape& shape) {
  return dtype == DType::u8 ? d.uniform_tensor(dtype, shape, 64, 191) : d.uniform_tensor(dtype, shape, -64, 63);
}

Tensor scales(Dice& d, double most, const Shape& shape) { return d.uniform_tensor(DType::f32, shape, most / 2, most); }

DType byte_type(Dice& d) { return d.pick({DType::u8, DType::i8}); }

Operand given_if(bool is_given, Tensor tensor) { return is_given ? Operand(std::move(tensor)) : std::nullopt; }

Operand at_times(Dice& d, Tensor tensor) { return given_if(d.chance(0.5), std::move(tensor)); }

}  // namespace twinrun::fuzzing
