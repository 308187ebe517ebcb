// Under `ulimit -v` or `-d`, memory runs out by failed allocations. OpenMP, OpenBLAS and oneDNN end the process on
// one, so we look for room before we ask them for anything new.
#pragma once

#include <cstddef>
#include <string>

namespace twinrun {

/// The lesser of the two limits, in bytes, or 0 without one. Safe in a signal handler, as is `has_address_space`.
size_t address_space_limit();
/// Whether a mapping of this size would succeed now. Always true without a limit.
bool has_address_space(size_t bytes);
/// Throws StoppedError unless it would.
void require_address_space(size_t bytes);

/// More than a library needs for the small allocations of one call.
inline constexpr size_t kLibraryHeadroom = size_t{16} << 20;

/// "out of memory", and the limit if there is one.
std::string out_of_memory_text();

/// Under a limit, starts the calling thread's OpenMP team of this size now, or throws StoppedError.
void reserve_threads(int threads);

}  // namespace twinrun
