// What the backend asks of the processor. x86/ and aarch64/ answer for their families.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace twinrun::cpu {

/// Returns what each library will use.
std::map<std::string, std::string> set_up_machine();
/// Its part for one family. On x86 it holds Highway to the instruction set in TWINRUN_MAX_CPU_ISA, if that is set.
std::map<std::string, std::string> set_up_family();

/// Whether our kernels may use VNNI, for AVX-512 or AVX2, and AVX512-BF16. The limits of Highway and of oneDNN both
/// count.
bool has_vnni();
bool has_bf16();
/// VNNI, or `sdot` on AArch64.
bool has_byte_dots();
/// The second-level cache of one core.
int64_t l2_bytes();
/// Zen 1 and Zen 2 multiply vectors of integers in one pipe, and add them in three.
bool has_one_integer_multiplier();
/// Whether adding vectors of floats beside multiplying them is known to pay: on Zen 5, with AVX-512.
bool has_spare_adders();

/// True also where TWINRUN_EMULATE_BF16 asks for bfloat16 layers although they are slower, to see their error.
bool runs_bf16();

/// While it lives, the calling thread takes denormal numbers as zero. Multiplying them can be a hundred times slower.
class DenormalsFlushed {
 public:
  DenormalsFlushed();
  ~DenormalsFlushed();
  DenormalsFlushed(const DenormalsFlushed&) = delete;
  DenormalsFlushed& operator=(const DenormalsFlushed&) = delete;

 private:
  unsigned previous_;
};

}  // namespace twinrun::cpu
