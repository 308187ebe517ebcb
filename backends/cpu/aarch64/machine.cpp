#include "backends/cpu/machine.h"

#include <sys/auxv.h>

namespace twinrun::cpu {

bool has_vnni() { return false; }
bool has_bf16() { return false; }
bool has_byte_dots() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
bool has_one_integer_multiplier() { return false; }
bool has_spare_adders() { return false; }

namespace {

uint64_t float_control() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}

void set_float_control(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }

/// For results and operands alike.
constexpr unsigned kFlushBit = 1U << 24;

}  // namespace

DenormalsFlushed::DenormalsFlushed() : previous_(float_control()) { set_float_control(previous_ | kFlushBit); }

DenormalsFlushed::~DenormalsFlushed() { set_float_control(previous_); }

std::map<std::string, std::string> set_up_family() {
  return {{"processor", "AArch64"}, {"vnni", "no"}, {"sdot", has_byte_dots() ? "yes" : "no"}};
}

}  // namespace twinrun::cpu
