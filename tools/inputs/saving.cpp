#include "api/ports.h"
#include "runtime/core/text.h"
#include "serializer/value_file.h"
#include "twinrun/inputs.h"

namespace twinrun {

void save_inputs(const std::vector<Port>& ports, const Inputs& inputs, const std::filesystem::path& folder) {
  const std::vector<Value> values = in_order(ports, inputs);
  check_inputs(ports, values);
  for (size_t i = 0; i < values.size(); ++i)
    write_value(folder / message("input_{}{}", i, extension_for(values[i])), values[i], ports[i]);
}

}  // namespace twinrun
