// The one kernel of fused attention: in tiles for many queries, and streaming for a few.
#include "backends/common/fused/fused.h"
#include "backends/cpu/attention/streamed_attention.h"
#include "backends/cpu/attention/tiled_attention.h"
#include "backends/cpu/kernel_table.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {
namespace {

/// The input's shape, with a stand-in for an open number of keys. Throws NotYetKnown if another size is open.
Shape shape_with_any_keys(const PrepareContext& c, const AttentionSettings& s, int input) {
  constexpr int64_t kSomeKeys = 2;
  Dims dims = c.dims(input);
  const auto stored_axis = [&](const Shape& perm, size_t from_back) {
    return perm.empty() ? dims.size() - from_back : static_cast<size_t>(perm[perm.size() - from_back]);
  };
  if (input >= 1 && input <= kAttentionMask) {
    Dim& keys = dims[input == 1 ? stored_axis(s.perm_k, 1) : input == 2 ? stored_axis(s.perm_v, 2) : dims.size() - 1];
    if (!keys.is_number()) keys = kSomeKeys;
  }
  std::optional<Shape> shape = to_shape(dims);
  if (!shape) throw NotYetKnown{};
  return std::move(*shape);
}

void run_decoding(const AttentionSettings& settings, int64_t most_spans, const RunContext& r) {
  const AttentionOperands o(settings, [&](int input) { return r.input(input).shape(); }, r.output().shape());
  if (!o.is_regular()) return r.decline();
  if (attend_by_streaming(o, most_spans, r)) return;
  const TiledAttention tiled(o);
  const std::shared_ptr<std::byte> scratch = allocate_bytes(tiled.scratch_bytes());
  tiled.run(r, reinterpret_cast<float*>(scratch.get()));
}

Prepared prepare_attention(const PrepareContext& c, const std::shared_ptr<const AttentionSettings>& settings) {
  const AttentionOperands o(
      *settings, [&](int input) { return shape_with_any_keys(c, *settings, input); }, c.output_shape());
  const bool is_open =
      !c.type(1).shape() || !c.type(2).shape() || (settings->has_mask && !c.type(kAttentionMask).shape());
  if (!is_open && !o.is_regular()) return {.refusal = "takes no empty keys, nor a mask that is broadcast along them"};
  if (suits_streaming(o)) {
    const int64_t spans = most_spans_for(o);
    return {.run = [settings, spans](const RunContext& r) { run_decoding(*settings, spans, r); },
            .scratch_bytes = streaming_scratch_bytes(o, spans)};
  }
  if (is_open) throw NotYetKnown{};
  const TiledAttention tiled(o);
  return {.run = [settings, tiled](const RunContext& r) { tiled.run(r, r.scratch<float>()); },
          .scratch_bytes = tiled.scratch_bytes()};
}

Offer make_attention(const KernelRequest& request) {
  const auto settings = std::make_shared<const AttentionSettings>(request);
  return Kernel{.prepare = [settings](const PrepareContext& c) { return prepare_attention(c, settings); },
                .input_layouts = {Layout::plain, settings->key_layout, settings->value_layout},
                .takes_open_lengths = true};
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table.add({"FusedAttention"}, {"attention.tiled", kFloat32, make_attention});
}

}  // namespace twinrun::cpu
