// A model's inputs and outputs: how they read in messages, and what they accept.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "twinrun/model.h"
#include "twinrun/session.h"

namespace twinrun {

std::string to_text(const Dimension& dimension);
/// Such as "float32[batch, 3]".
std::string type_text(const Port& port);

/// The position of the named input. Throws UsageError, with the names that there are.
size_t find_input(const std::vector<Port>& ports, std::string_view name);

/// Named values in the order of the ports; `none` for one that is not given.
std::vector<Value> in_order(const std::vector<Port>& ports, const Inputs& inputs);
/// An empty value for each output that has no buffer.
std::vector<Value> in_order(const std::vector<Port>& ports, const OutputBuffers& buffers);
size_t find_output(const std::vector<Port>& ports, std::string_view name);
/// Throws UsageError for a wrong kind, type or shape. It allocates nothing when all is well.
void check_inputs(const std::vector<Port>& ports, std::span<const Value> values);
/// The tensors among `outputs` must have memory, and none of it in common.
void check_buffers(const std::vector<Port>& ports, std::span<const Value> outputs);

}  // namespace twinrun
