#include "backends/cpu/attention/streamed_attention.h"

#include <limits>
#include <numeric>

#include "backends/cpu/attention/key_stream_simd.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/simd/rows.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {
namespace {

using simd::QueryState;

/// For more queries, copying the keys for the tiles pays.
constexpr int64_t kMostStreamedQueries = 6;

int64_t sequences_of(const AttentionOperands& o) { return o.y.shape.size() > 2 ? o.y.shape[0] : 1; }

class Streaming {
 public:
  Streaming(const AttentionOperands& o, int64_t most_spans, const RunContext& r)
      : format_{.key_type = o.settings.key_type,
                .value_type = o.settings.value_type,
                .key_size = o.k.rows(),
                .value_size = o.v.columns(),
                .key_stride = o.k.column_stride(),
                .key_feature_stride = o.k.row_stride(),
                .value_stride = o.v.row_stride(),
                .alpha = o.settings.alpha,
                .softcap = o.settings.softcap},
        states_(r.scratch<float>()) {
    const int64_t heads = o.head_count(), in_sequence = heads / sequences_of(o);
    const int64_t mask_stride = o.settings.has_mask && o.mask.rows() > 1 ? o.keys() : 0;
    // The streams point into this.
    queries_.reserve(heads * o.queries());
    results_.reserve(heads * o.queries());
    streams_.reserve(heads);
    for (int64_t index = 0; index < heads; ++index) {
      const AttentionHead head = o.head(r, index);
      if (index % in_sequence == 0) sequences_.push_back({streams_.size(), streams_.size(), o.read_keys(head)});
      for (int64_t query = 0; query < o.queries(); ++query) {
        queries_.push_back({head.q + query * o.q.row_stride(),
                            head.mask != nullptr ? head.mask + query * mask_stride : nullptr,
                            o.visible_keys(head, query)});
        results_.push_back(head.y + query * o.y.row_stride());
      }
      const auto own = std::span(queries_).last(o.queries());
      if (index % in_sequence > 0 && streams_.back().keys == head.k && streams_.back().values == head.v) {
        streams_.back().queries = {streams_.back().queries.data(), own.data() + own.size()};
      } else {
        streams_.push_back({head.k, head.v, own});
      }
      sequences_.back().end_stream = streams_.size();
    }
    const int64_t keys = sequences_.front().keys.size();
    // Reading an element takes about as long as four of its multiplications.
    work_ = keys * (format_.key_size + format_.value_size) * (4 * std::ssize(streams_) + std::ssize(queries_)) /
            kMultiplyAddsPerOperation / std::ssize(sequences_);
    spans_ = std::clamp<int64_t>(std::min(work_ / kWorkPerThread, keys / simd::kKeysInChunk), 1, most_spans);
  }

  bool run() const {
    parallel_for(std::ssize(sequences_) * spans_, work_ / spans_, [&](int64_t begin, int64_t end) {
      const DenormalsFlushed flushed;
      for (int64_t task = begin; task < end; ++task) take_span(sequences_[task / spans_], task % spans_);
    });
    const DenormalsFlushed flushed;
    for (size_t query = 0; query < queries_.size(); ++query) {
      join_spans(&queries_[query], results_[query]);
      if (simd::has_non_finite(results_[query], format_.value_size)) return false;
    }
    return true;
  }

 private:
  struct Sequence {
    size_t first_stream, end_stream;
    KeyRange keys;
  };

  float* state_of(const simd::StreamedQuery* query, int64_t span) const {
    return states_ +
           (span * std::ssize(queries_) + (query - queries_.data())) * QueryState::floats_for(format_.value_size);
  }

  void take_span(const Sequence& sequence, int64_t span) const {
    const auto streams =
        std::span(streams_).subspan(sequence.first_stream, sequence.end_stream - sequence.first_stream);
    for (const simd::KeyStream& stream : streams) {
      for (const simd::StreamedQuery& query : stream.queries) {
        std::fill_n(state_of(&query, span), QueryState::floats_for(format_.value_size), 0.0F);
        state_of(&query, span)[QueryState::kPeak] = std::numeric_limits<float>::lowest();
      }
    }
    const auto start_of = [&](int64_t index) { return sequence.keys.first + sequence.keys.size() * index / spans_; };
    for (int64_t first = start_of(span), end = start_of(span + 1); first < end; first += simd::kKeysInChunk) {
      for (const simd::KeyStream& stream : streams) {
        simd::attend_to_chunk(format_, stream, {first, std::min(end, first + simd::kKeysInChunk)},
                              state_of(stream.queries.data(), span));
      }
    }
  }

  void join_spans(const simd::StreamedQuery* query, float* y) const {
    float peak = std::numeric_limits<float>::lowest(), total = 0;
    for (int64_t span = 0; span < spans_; ++span) peak = std::max(peak, state_of(query, span)[QueryState::kPeak]);
    std::fill_n(y, format_.value_size, 0.0F);
    for (int64_t span = 0; span < spans_; ++span) {
      const float *state = state_of(query, span), shrink = std::exp(state[QueryState::kPeak] - peak);
      total += shrink * state[QueryState::kTotal];
      for (int64_t i = 0; i < format_.value_size; ++i) y[i] += shrink * state[QueryState::kSums + i];
    }
    for (int64_t i = 0; i < format_.value_size; ++i) y[i] /= total;
  }

  simd::KeyFormat format_;
  float* states_;
  std::vector<simd::StreamedQuery> queries_;
  std::vector<float*> results_;
  std::vector<simd::KeyStream> streams_;
  std::vector<Sequence> sequences_;
  /// Of one sequence.
  int64_t work_, spans_;
};

}  // namespace

bool suits_streaming(const AttentionOperands& o) {
  const AttentionSettings& s = o.settings;
  // Spans and the lanes of a dot product make the order of its sums depend on the threads and the processor.
  return !s.is_reproducible && o.queries() <= kMostStreamedQueries && o.v.column_stride() == 1 &&
         simd::can_stream(s.key_type) && simd::can_stream(s.value_type);
}

int64_t most_spans_for(const AttentionOperands& o) {
  const int64_t threads = thread_count(), sequences = sequences_of(o);
  return sequences >= 4 * threads ? 1 : threads / std::gcd(threads, sequences);
}

size_t streaming_scratch_bytes(const AttentionOperands& o, int64_t most_spans) {
  return most_spans * o.head_count() * o.queries() * QueryState::floats_for(o.v.columns()) * sizeof(float);
}

bool attend_by_streaming(const AttentionOperands& o, int64_t most_spans, const RunContext& r) {
  return Streaming(o, most_spans, r).run();
}

}  // namespace twinrun::cpu
