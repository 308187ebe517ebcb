// Reads the values of options. A wrong one throws UsageError, with the form that was expected.
#pragma once

#include <string>
#include <utility>

#include "tools/cli/options.h"

namespace twinrun::cli {

std::pair<std::string, std::string> parse_assignment(std::string_view option, const std::string& text);
/// Inputs' names and their files.
std::vector<std::pair<std::string, std::string>> parse_input(const std::string& text);
std::pair<std::string, Shape> parse_shape(const std::string& text);
std::pair<std::string, int64_t> parse_dim(const std::string& text);
/// "n=1,8" as "n=1" and "n=8".
std::vector<std::string> list_entries(const std::string& text);
std::pair<std::string, ValueRange> parse_range(const std::string& text);
double parse_tolerance(std::string_view option, const std::string& text);
Precision parse_precision(const std::string& text);

/// Fills in what follows from other options, and checks what can be checked without a model.
/// Says on standard error where a backend cannot honour them.
void complete(Options& options, bool allows_several_backends = false);

}  // namespace twinrun::cli
