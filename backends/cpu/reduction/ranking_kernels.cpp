// TopK, ArgMax and ArgMin. A vector reduction of each block tells whether its elements need a closer look.
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/simd/rows.h"
#include "ops/tensor/top_k.h"

namespace twinrun::cpu {
namespace {

constexpr int64_t kBlock = 256;
constexpr int32_t kTopRank = std::numeric_limits<int32_t>::max();

/// Turns numbers into integers of which the larger is the better. The two zeros are equal, and so are all NaNs.
struct Ranking {
  bool wants_largest;
  int32_t nan_rank;

  /// Has no branch, so that loops over it vectorize.
  int32_t operator()(float x) const {
    const auto bits = std::bit_cast<int32_t>(x);
    const int32_t magnitude = bits & kTopRank, flip = (wants_largest ? bits : ~bits) >> 31;
    return magnitude > std::bit_cast<int32_t>(INFINITY) ? nan_rank : (magnitude ^ flip) - flip;
  }

  /// No element ranks above this. It is the best one's rank if NaN ranks highest.
  int32_t bound(const float* x, int64_t count) const {
    const auto extreme =
        static_cast<float>(simd::reduce(wants_largest ? simd::Reduction::max : simd::Reduction::min, x, count));
    return std::isnan(extreme) ? kTopRank : (*this)(extreme);
  }
};

/// A rank above an inverted position, so that of equal elements the first is the larger.
int64_t candidate(int32_t rank, int64_t position) { return int64_t{rank} << 32 | ~static_cast<uint32_t>(position); }

/// Leaves the best k in `found`, sorted. Candidates pile up to twice that, and each cut raises the bar for new ones.
void find_best(std::span<const float> x, size_t k, const Ranking& rank, std::vector<int64_t>& found) {
  int64_t bar = std::numeric_limits<int64_t>::min();
  const auto cut = [&] {
    std::ranges::nth_element(found, found.begin() + static_cast<int64_t>(k - 1), std::greater());
    found.resize(k);
    bar = found.back() >> 32;
  };
  found.clear();
  for (int64_t start = 0; start < std::ssize(x); start += kBlock) {
    const int64_t end = std::min(start + kBlock, std::ssize(x));
    if (start > 0 && rank.bound(&x[start], end - start) <= bar) continue;
    for (int64_t i = start; i < end; ++i) {
      if (rank(x[i]) <= bar) continue;
      found.push_back(candidate(rank(x[i]), i));
      if (found.size() == 2 * k + 8) cut();
    }
  }
  cut();
  std::ranges::sort(found, std::greater());
}

Prepared prepare_top_k(const PrepareContext& c) {
  const TopK top = top_k_of(c);
  const AxisSplit s = split_at(c.shape(0), top.axis);
  if (s.length > kTopRank) return {};
  const Ranking rank{top.largest, top.largest ? kTopRank : -kTopRank};
  return {.run = [=, has_indices = c.has_output(1)](const RunContext& r) {
    parallel_for(s.outer * s.inner, s.length + 32 * top.k, [&](int64_t begin, int64_t end) {
      std::vector<int64_t> found;
      std::vector<float> gathered(s.inner > 1 ? s.length : 0);
      for (int64_t lane = begin; lane < end; ++lane) {
        const float* x = r.in(0) + lane / s.inner * s.length * s.inner + lane % s.inner;
        for (size_t i = 0; i < gathered.size(); ++i) gathered[i] = x[i * s.inner];
        find_best(std::span(s.inner > 1 ? gathered.data() : x, s.length), top.k, rank, found);
        int64_t at = lane / s.inner * top.k * s.inner + lane % s.inner;
        for (int64_t best : found) {
          const int64_t position = ~static_cast<uint32_t>(best);
          r.out()[at] = x[position * s.inner];
          if (has_indices) r.out<int64_t>(1)[at] = position;
          at += s.inner;
        }
      }
    });
  }};
}

struct ExtremeSearch {
  Ranking rank;
  /// 1 if the last of equal elements wins, and otherwise 0.
  int32_t tie;

  bool beats(int32_t later, int32_t earlier) const { return later > earlier - tie; }

  int64_t in_row(const float* x, int64_t length) const {
    int64_t start = 0;
    int32_t best = -kTopRank;
    for (int64_t block = 0; length > kBlock && block < length; block += kBlock) {
      if (const int32_t own = rank.bound(x + block, std::min(kBlock, length - block)); beats(own, best)) {
        best = own;
        start = block;
      }
    }
    int64_t position = start;
    best = -kTopRank;
    for (int64_t i = start; i < std::min(start + kBlock, length); ++i) {
      const int32_t own = rank(x[i]);
      position = beats(own, best) ? i : position;
      best = std::max(best, own);
    }
    return position;
  }

  /// For up to kBlock neighbouring columns at once.
  void in_columns(const float* x, int32_t length, int64_t stride, int64_t count, int64_t* y) const {
    std::array<int32_t, kBlock> best{}, positions{};
    best.fill(-kTopRank);
    for (int32_t row = 0; row < length; ++row, x += stride) {
      for (int64_t i = 0; i < count; ++i) {
        const int32_t own = rank(x[i]), so_far = best[i], position = positions[i];
        positions[i] = beats(own, so_far) ? row : position;
        best[i] = own > so_far ? own : so_far;
      }
    }
    std::copy_n(positions.begin(), count, y);
  }
};

Prepared prepare_arg_extreme(const PrepareContext& c, Layout layout) {
  const int axis = layout == Layout::plain ? c.axis(c.int_attr("axis", 0), c.rank(0)) : c.rank(0) - 1;
  const AxisSplit s = split_at(memory_order(c.shape(0), layout), axis);
  if (s.length > kTopRank) return {};
  const ExtremeSearch search{{c.node().is("ArgMax"), kTopRank}, c.flag_attr("select_last_index") ? 1 : 0};
  return {.run = [=](const RunContext& r) {
    const int64_t strips = ceil_div(s.inner, kBlock);
    parallel_for(s.outer * strips, s.length * std::min(s.inner, kBlock), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        if (s.inner == 1) {
          r.out<int64_t>()[i] = search.in_row(r.in(0) + i * s.length, s.length);
          continue;
        }
        const int64_t outer = i / strips, left = i % strips * kBlock;
        search.in_columns(r.in(0) + outer * s.length * s.inner + left, static_cast<int32_t>(s.length), s.inner,
                          std::min(kBlock, s.inner - left), r.out<int64_t>() + outer * s.inner + left);
      }
    });
  }};
}

Offer make_arg_extreme(const KernelRequest& request) {
  if (request.type(0).dtype != DType::f32) return refuse("needs float32 data");
  // Once the channels are reduced, the two layouts are the same.
  const int64_t axis = request.int_attr("axis", 0);
  const Layout layout = axis == 1 || axis == 1 - request.type(0).rank() ? request.layout(0) : Layout::plain;
  return Kernel{.prepare = [layout](const PrepareContext& c) { return prepare_arg_extreme(c, layout); },
                .input_layouts = {layout}};
}

}  // namespace

void add_ranking_kernels(KernelTable& table) {
  table.add({"TopK"}, "topk.highway", kFloat32, prepare_top_k);
  table.add({"ArgMax", "ArgMin"}, {"argmax.highway", {DType::i64}, make_arg_extreme});
}

}  // namespace twinrun::cpu
