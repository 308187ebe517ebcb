#include "backends/cpu/machine.h"

#include <hwy/base.h>
#include <unistd.h>

#include <cstdlib>

#include "backends/cpu/gemm/blas.h"
#include "backends/cpu/simd/rows.h"
#include "runtime/core/machine.h"
#include "runtime/core/text.h"

namespace twinrun::cpu {

int64_t l2_bytes() {
  constexpr int64_t kUsual = 512 << 10;
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : kUsual;
}

bool runs_bf16() {
  const char* emulate = std::getenv("TWINRUN_EMULATE_BF16");
  return has_bf16() || (emulate != nullptr && std::string_view(emulate) == "1");
}

std::map<std::string, std::string> set_up_machine() {
  std::map<std::string, std::string> details = set_up_family();
  details.insert({{"cores", to_text(available_cores())},
                  {"highway", message("{}.{}.{}, {}", HWY_MAJOR, HWY_MINOR, HWY_PATCH, simd::instruction_set())},
                  {"openblas", blas_description()},
                  {"bf16", has_bf16() ? "yes" : "no"}});
  return details;
}

}  // namespace twinrun::cpu
