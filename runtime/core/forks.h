// Makes fork() safe while other threads use Twinrun. A child has only the thread that forked, so a lock that another
// held, in Twinrun or in a library under it, would stay locked. So fork() waits until no other thread has a hold.
#pragma once

namespace twinrun {

/// Surrounds work that may take a lock or initialize a static. Holds nest, and the outermost waits for a pending fork.
class ForkHold {
 public:
  ForkHold() { acquire(); }
  ~ForkHold() { release(); }
  ForkHold(const ForkHold&) = delete;
  ForkHold& operator=(const ForkHold&) = delete;

  static void acquire();
  static void release();
};

/// Suspends this thread's holds, where it has no lock and may wait for a thread that forks, as for Python's GIL.
class ForkWindow {
 public:
  ForkWindow();
  ~ForkWindow();
  ForkWindow(const ForkWindow&) = delete;
  ForkWindow& operator=(const ForkWindow&) = delete;

 private:
  int depth_;
};

/// Lets a pending fork go ahead. For the places in long work where this thread has no lock.
void yield_to_fork();

}  // namespace twinrun
