#include "runtime/execution/run_state.h"

#include <array>
#include <bit>
#include <random>

#include "runtime/graph/node.h"

namespace twinrun {

uint64_t RunState::next_seed(const Node& node) {
  const NodeView view(node);
  const int id = node.sources.front().id;
  // A node's own seed stands in for both the session's and the node's identity.
  uint64_t own = seed, identity = id + 1;
  if (const Attribute* given = node.attribute("seed")) {
    own = std::holds_alternative<int64_t>(*given) ? view.int_attr("seed")
                                                  : std::bit_cast<uint64_t>(view.float_attr("seed"));
    identity = 0;
  }
  std::seed_seq mixer{own, own >> 32, identity, run_number, draws[id]++};
  std::array<uint32_t, 2> words{};
  mixer.generate(words.begin(), words.end());
  return std::bit_cast<uint64_t>(words);
}

}  // namespace twinrun
