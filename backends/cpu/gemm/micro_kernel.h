// A micro-kernel multiplies some rows of A by one narrow panel of B, tile by tile in registers. This is what the driver
// knows of one, and what it gives one to do.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "backends/cpu/gemm/epilogue.h"

namespace twinrun::cpu {

/// 32 bits of a row of A or a column of B, whose elements are neighbours along K: one float32, two bfloat16 or
/// int16, or four bytes. K and all strides count these, so the driver is the same for every type. An accumulator is one
/// too.
struct Word {
  std::array<std::byte, 4> bytes;
};
inline const Word* as_words(const void* elements) { return static_cast<const Word*>(elements); }
inline Word* as_words(void* elements) { return static_cast<Word*>(elements); }

/// Limits on NR and KC. A K block of one panel and the next one share L2 with the rows that pass over them.
inline constexpr int64_t kMostPanelWidth = 64, kMostK = 512;
/// MC. This many rows pass over each packed panel in turn: enough to hide the prefetch of the next, and few enough to
/// stay cached.
inline constexpr int64_t kBlockRows = 264;

/// A. Word (i, k) is at `data[start of row i + taps[k]]`, so a row can be a convolution's window.
struct GemmRows {
  const Word* data = nullptr;
  int64_t stride = 0;
  /// Replaces the stride, unless it is null.
  const int64_t* starts = nullptr;
  /// Null for 0, 1, 2 and so on.
  const int64_t* taps = nullptr;
  /// The taps come in runs of this many neighbours.
  int64_t run_length = 1;

  const Word* row(int64_t index) const { return data + (starts != nullptr ? starts[index] : index * stride); }
  GemmRows from(int64_t top, int64_t k) const {
    return {data + (starts != nullptr ? 0 : top * stride) + (taps != nullptr ? 0 : k), stride,
            starts != nullptr ? starts + top : nullptr, taps != nullptr ? taps + k : nullptr, run_length};
  }
};

/// Memory that will be read next: `runs` runs of `length` words, `stride` apart. It need not exist.
struct Prefetch {
  const Word* start = nullptr;
  int64_t length = 0, runs = 1, stride = 0;
};

/// How a panel of int4 or int8 weights lies when they have a scale for each block along K. Each block is a row of
/// scales, a row of zero points if it has those, and then rows of words. A word holds unsigned fields of one column,
/// the first in the lowest bits.
struct BlockFormat {
  /// The weights of a column in a block, in whole words.
  int64_t block_size;
  int bits;
  /// float32 or float16.
  DType scale_type = DType::f32;
  /// uint8 or float32. Without any, the zero point is the middle of the fields' range.
  DType zero_type = DType::undefined;

  bool has_zero_points() const { return zero_type != DType::undefined; }
  int middle() const { return 1 << (bits - 1); }
  int64_t field_rows() const { return block_size * bits / 32; }
  /// These three are for one column of a block.
  int64_t scale_bytes() const { return scale_type == DType::f32 ? 4 : 2; }
  int64_t header_bytes() const { return scale_bytes() + (zero_type == DType::f32 ? 4 : has_zero_points() ? 1 : 0); }
  int64_t bytes() const { return header_bytes() + block_size * bits / 8; }
};

/// accumulators[m, n] = A[m, k] × B[k, n] + initial. The rows of B, `initial` and `accumulators` are whole vectors.
struct GemmBlock {
  int64_t m, n, k;
  GemmRows a;
  const Word* b;
  int64_t b_stride;
  Word* accumulators = nullptr;
  int64_t accumulator_stride = b_stride;
  /// Null for zeros; one row, with a stride of 0; or the accumulators themselves.
  const Word* initial = nullptr;
  int64_t initial_stride = 0;
  /// One that the micro-kernel `fuses`, which then takes each tile in place of `accumulators`; or null.
  const Epilogue* epilogue = nullptr;
  Prefetch prefetch;
  /// An epilogue whose result and addend are not yet cached, and are prefetched tile by tile; or null.
  const Epilogue* prefetched_output = nullptr;
  /// For a GEMV of several panels: how far apart those lie.
  int64_t panel_stride = 0;
  /// For a micro-kernel that `takes_zero_points`: one for each column of B, or null.
  const int32_t* zero_points = nullptr;
  const BlockFormat* format = nullptr;
};

/// Copies rows of A into a form of the micro-kernel's own, which it then finds in `GemmBlock::a`.
struct RowPacking {
  int64_t (*row_words)(int64_t k, const BlockFormat* format) = nullptr;
  /// It reads `m`, `k`, `a` and `format`. It may write two vectors beyond the end.
  void (*pack)(const GemmBlock& block, Word* packed) = nullptr;
};

struct MicroKernel {
  std::string_view name;
  /// Of the elements. The accumulators are float32 or int32.
  DType a_type, b_type, accumulator_type;
  /// MR and NR. A panel is a whole number of vectors wide.
  int64_t tile_rows, panel_width, lanes;
  /// Takes a block of any number of rows.
  void (*run)(const GemmBlock& block);
  /// KC, the most that `run` takes.
  int64_t most_k = kMostK;
  /// Whether `run` applies this epilogue to n columns, less its activation. Null if it applies none.
  bool (*fuses)(const Epilogue& epilogue, int64_t n) = nullptr;
  /// One or two rows have too few accumulators in one panel to hide their latency. For those, `run` may take this many
  /// columns, from whole panels, which it streams with no prefetch. 0 if it does not.
  std::array<int64_t, 2> gemv_widths{};
  /// If this is set, K is never split.
  RowPacking packing;
  bool takes_zero_points = false;
};

/// Those of micro_kernels/table.def that this processor can run, in that order.
std::span<const MicroKernel> micro_kernels();
/// The first for these types, or null.
const MicroKernel* find_micro_kernel(DType a_type, DType b_type);
/// For one that every processor can run.
const MicroKernel& micro_kernel_named(std::string_view name);
const MicroKernel& float32_micro_kernel();

}  // namespace twinrun::cpu
