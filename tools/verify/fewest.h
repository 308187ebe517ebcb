#pragma once

#include <algorithm>
#include <vector>

namespace twinrun {

/// Leaves out ever shorter runs of items for as long as the rest `shows` something, until no single one can go.
template <class Item, class Shows>
std::vector<Item> fewest(std::vector<Item> items, const Shows& shows) {
  for (size_t length = items.size() / 2; length > 0;) {
    const size_t before = items.size();
    for (size_t start = 0; start < items.size();) {
      std::vector<Item> rest = items;
      rest.erase(rest.begin() + static_cast<ptrdiff_t>(start),
                 rest.begin() + static_cast<ptrdiff_t>(std::min(start + length, rest.size())));
      if (!rest.empty() && shows(rest)) {
        items = std::move(rest);
      } else {
        start += length;
      }
    }
    if (length > 1 || items.size() == before) length /= 2;
  }
  return items;
}

}  // namespace twinrun
