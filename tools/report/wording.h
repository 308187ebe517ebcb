// How figures and findings read, in a terminal, a page or a file alike.
#pragma once

#include <string>
#include <vector>

#include "twinrun/verify.h"

namespace twinrun {

/// With about three significant digits, and no exponent.
std::string rounded(double number);
/// Such as "1.2e-07".
std::string scientific(double number);
/// The first few names of a list.
std::string abridged(const std::vector<std::string>& names);

/// What is wrong with an output, or why its difference is no fault; nothing for one that is ok.
std::string describe(const OutputReport& output);
/// A line for each that fails. Of those with one harmless verdict, only the farthest has one.
std::vector<std::string> describe(const std::vector<OutputReport>& outputs);
/// How many steps were checked, how closely, and which were not.
std::string coverage(const std::vector<StepReport>& steps);
/// A few lines on the step, its cause and the way round.
std::vector<std::string> describe(const Fault& fault);

/// Quoted for CSV. A spreadsheet would run text that starts like a formula, so such text gets an apostrophe in front.
std::string csv_text(std::string_view text);
/// As content or a quoted attribute, in HTML or XML.
std::string markup_text(std::string_view text);

}  // namespace twinrun
