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
/// Throws UsageError for a wrong kind, type or shape. It allocates nothing when all is well.
void check_inputs(const std::vector<Port>& ports, std::span<const Value> values);
/// The same for the caller's output buffers, which must have memory that no input and no other output has.
void check_buffers(const std::vector<Port>& input_ports, std::span<const Value> inputs,
                   const std::vector<Port>& output_ports, std::span<const Value> outputs);

}  // namespace twinrun
