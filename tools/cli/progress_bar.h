#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include "runtime/core/text.h"

namespace twinrun::cli {

/// A line on standard error, if that is a terminal. It is erased at the end.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (filled_ >= 0) std::fputs("\r\033[K", stderr);
  }

  bool is_shown() const { return is_terminal_; }

  /// Writes only when the line changes, so that it can be called between timed runs.
  void show(double share, const std::string& label) {
    const int filled = std::clamp(static_cast<int>(share * kWidth), 0, kWidth);
    if (!is_terminal_ || (filled == filled_ && label == label_)) return;
    filled_ = filled;
    label_ = label;
    const std::string tail = printable(label.substr(label.size() - std::min<size_t>(label.size(), kWidth)));
    std::fputs(message("\r\033[K[{}{}] {}", std::string(filled, '#'), std::string(kWidth - filled, ' '), tail).c_str(),
               stderr);
  }

 private:
  static constexpr int kWidth = 36;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  int filled_ = -1;
  std::string label_;
};

}  // namespace twinrun::cli
