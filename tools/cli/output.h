// All that the command prints goes through here, where text from a model is made harmless.
#pragma once

#include <string>
#include <vector>

#include "tools/bench/step_info.h"
#include "tools/inputs/inputs.h"
#include "tools/report/json.h"
#include "tools/report/table.h"
#include "tools/report/wording.h"

namespace twinrun::cli {

void print_line(std::string_view text = {});
void print(const Table& table);
void print_json(const Json& document);
/// One line on standard error.
void print_notice(std::string_view text);
/// One line on standard error, and with `as_json` a document with the keys "error" and "kind" too.
void print_error(const std::exception& error, bool as_json) noexcept;

Json to_json(const StepInfo& step);

/// Say which inputs were made up, and how.
void print_generated(const std::vector<Port>& ports, const InputSet& inputs);
Json generated_json(const std::vector<Port>& ports, const InputSet& inputs);

}  // namespace twinrun::cli
