#pragma once

#include <map>
#include <string>

namespace twinrun::cpu {

/// Holds Highway to the instruction set in TWINRUN_MAX_CPU_ISA, if that is set. Returns what each library will use.
std::map<std::string, std::string> set_up_machine();

}  // namespace twinrun::cpu
