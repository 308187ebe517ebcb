#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace twinrun {

/// Memory that is needed from one step to another, both included.
struct Lifetime {
  size_t bytes = 0;
  int first_step = 0;
  int last_step = 0;
};

struct ArenaLayout {
  std::vector<size_t> offsets;  ///< Aligned.
  size_t bytes = 0;
};

/// Places blocks so that no two that are alive together overlap. They come in the order of their first steps.
ArenaLayout plan_arena(std::span<const Lifetime> blocks);

}  // namespace twinrun
