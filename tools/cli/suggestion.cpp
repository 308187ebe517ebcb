#include "tools/cli/suggestion.h"

#include <algorithm>

#include "runtime/core/text.h"

namespace twinrun::cli {
namespace {

/// The fewest letters to insert, drop, replace or swap with a neighbour.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      cost[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      cost[i][j] =
          std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a.size()][b.size()];
}

std::string_view without_dashes(std::string_view word) {
  return word.substr(std::min(word.find_first_not_of('-'), word.size()));
}

/// The word that is fewest edits away, among those that are close or that start the same; or nothing.
std::string closest(std::string_view typed, const std::vector<std::string>& words) {
  constexpr size_t kShortestPrefix = 3, kLettersPerEdit = 3;
  std::string best;
  size_t least = SIZE_MAX;
  for (const std::string& word : words) {
    const std::string_view bare = without_dashes(word);
    const size_t distance = edit_distance(typed, bare), shorter = std::min(typed.size(), bare.size());
    const bool starts_alike = shorter >= kShortestPrefix && (bare.starts_with(typed) || typed.starts_with(bare));
    if (distance >= least || (distance > bare.size() / kLettersPerEdit && !starts_alike)) continue;
    best = word;
    least = distance;
  }
  return best;
}

}  // namespace

std::string unexpected_argument(const std::string& argument, const std::string& command, const Vocabulary& vocabulary) {
  std::vector<std::string> words;
  if (command.empty()) {
    words = {"--help", "--version"};
    for (const auto& entry : vocabulary) words.push_back(entry.first);
  } else if (argument.starts_with('-') && vocabulary.contains(command)) {
    words = vocabulary.at(command);
  }
  const std::string name = argument.substr(0, argument.find('='));
  const std::string meant = closest(without_dashes(lowercase(name)), words);
  return message("'{}' is not expected here; {}", argument,
                 meant.empty() || meant == name ? "see --help" : message("did you mean {}?", meant));
}

}  // namespace twinrun::cli
