#pragma once

#include <map>
#include <string>

namespace twinrun::cpu {

/// Holds Highway to the instruction set in TWINRUN_MAX_CPU_ISA, if that is set. Returns what each library will use.
std::map<std::string, std::string> set_up_machine();

/// Whether our kernels may use AVX512-VNNI and AVX512-BF16. The limits of Highway and of oneDNN both count.
bool has_vnni();
bool has_bf16();
/// Zen 1 and Zen 2 multiply vectors of integers in one pipe, and add them in three.
bool has_one_integer_multiplier();

/// True also where TWINRUN_EMULATE_BF16 asks for bfloat16 layers although they are slower, to see their error.
bool runs_bf16();

}  // namespace twinrun::cpu
