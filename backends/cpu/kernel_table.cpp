#include "backends/cpu/kernel_table.h"

namespace twinrun::cpu {

void KernelTable::add(const std::vector<std::string_view>& ops, const Algorithm& algorithm) {
  for (std::string_view op : ops) algorithms_[op].push_back(algorithm);
}

void KernelTable::add(const std::vector<std::string_view>& ops, std::string_view name, TypeSet types,
                      Prepared (*prepare)(const PrepareContext&)) {
  add(ops, {name, types, [prepare](const KernelRequest&) { return Offer(Kernel{.prepare = prepare}); }});
}

}  // namespace twinrun::cpu
