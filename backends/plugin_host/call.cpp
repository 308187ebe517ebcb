#include "backends/plugin_host/call.h"

#include <algorithm>

#include "runtime/core/dtype.h"
#include "twinrun/error.h"

namespace twinrun::plugin_host {

Call::Call(const Description& description, OutputMaker make_output)
    : description_(description),
      make_output_(std::move(make_output)),
      values_(description.graph().values, description.graph().values + description.graph().value_count),
      call_{&description.graph(), values_.data(), Call::make_output, this} {
  for (const int32_t value : description.outputs()) {
    if (value >= 0) values_[value] = {.dtype = values_[value].dtype, .rank = -1};
  }
}

void Call::check(const char* failure, std::string_view plugin) const {
  if (failure != nullptr) throw ModelError(message("{}: {}", plugin, failure));
  for (size_t i = 0; const int32_t value : description_.outputs()) {
    if (value >= 0 && values_[value].rank < 0) throw ModelError(message("{} did not make output {}", plugin, i));
    ++i;
  }
}

const char* Call::make_output(const TwinrunCall* call, int32_t value, int32_t dtype, int32_t rank,
                              const int64_t* shape) {
  Call& self = *static_cast<Call*>(call->runtime);
  const std::vector<int32_t>& outputs = self.description_.outputs();
  const auto output = std::ranges::find(outputs, value);
  if (value < 0 || output == outputs.end() || self.values_[value].rank >= 0)
    return "make_output was called for what is no output, or is made already";
  const DType type = dtype_from_number(dtype);
  if (rank < 0 || type == DType::undefined || type == DType::string)
    return "make_output needs a rank, and a type of numbers";
  try {
    self.values_[value] = self.make_output_(output - outputs.begin(), type, Shape(shape, shape + rank));
  } catch (const std::exception& error) {
    return (self.refusal_ = error.what()).c_str();
  }
  return nullptr;
}

}  // namespace twinrun::plugin_host
