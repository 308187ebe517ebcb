// Pooling over windows. Global pooling is a reduction.
#include "backends/cpu/conv/channelwise_window.h"
#include "backends/cpu/conv/pool_taps.h"
#include "backends/cpu/onednn/algorithms.h"
#include "backends/cpu/simd/rows.h"
#include "ops/nn/pool.h"

namespace twinrun::cpu {
namespace {

constexpr Layout kLayout = Layout::channels_last;

Prepared prepare_max_pool(const PrepareContext& c) {
  const Window w = pool_window(c);
  if (may_miss_the_input(w)) return {.refusal = kMissesTheInput};
  return {.run = [window = ChannelwiseWindow(w, c.shape(0)[1]), images = c.shape(0)[0]](const RunContext& r) {
    window.slide_over(images, r.in(0), nullptr, {.result = {r.out()}});
  }};
}

Offer make_max_pool(const KernelRequest& request) {
  if (request.type(0).rank() < 3 || request.type(0).rank() > 4) return refuse("needs 1 or 2 spatial axes, known ahead");
  if (request.has_output(1)) return refuse("gives no indices");
  return Kernel{.prepare = prepare_max_pool, .input_layouts = {kLayout}, .output_layout = kLayout};
}

[[maybe_unused]] Offer make_pool(const KernelRequest& request) {
  // A sum has no fixed order. A maximum's two ways may give zeros of different signs, and the whole batch chooses.
  if (request.is_reproducible()) return not_reproducible();
  if (request.type(0).rank() < 3 || request.type(0).rank() > 5) return refuse("needs 1 to 3 spatial axes, known ahead");
  if (request.has_output(1)) return refuse("gives no indices");
  return Kernel{.prepare = prepare_onednn_pool, .input_layouts = {kLayout}, .output_layout = kLayout};
}

Prepared prepare_pool_by_taps(const PrepareContext& c) {
  const Window w = pool_window(c);
  if (may_miss_the_input(w)) return {.refusal = kMissesTheInput};
  return {.run = [w, taps = window_taps(w), is_max = c.node().is("MaxPool"),
                  counts_padding = c.flag_attr("count_include_pad")](const RunContext& r) {
    pool_by_taps(w, taps, is_max, counts_padding, r);
  }};
}

Offer make_pool_by_taps(const KernelRequest& request) {
  if (request.type(0).rank() < 3 || request.has_output(1)) return refuse("needs its rank ahead, and gives no indices");
  return Kernel{.prepare = prepare_pool_by_taps, .input_layouts = {kLayout}, .output_layout = kLayout};
}

Prepared prepare_byte_pool(const PrepareContext& c) {
  const Window window = pool_window(c);
  const auto taps = std::make_shared<const std::vector<int64_t>>(window_taps(window));
  const int64_t channels = c.shape(0)[1], pixels = element_count(window.output),
                image_size = element_count(window.input) * channels;
  const uint8_t flip = c.dtype(0) == DType::i8 ? 128 : 0;
  return {.run = [=](const RunContext& r) {
    parallel_for(r.output().size() / channels, ceil_div(std::ssize(*taps) / pixels * channels, 8),
                 [=, x = r.in<uint8_t>(0), y = r.out<uint8_t>()](int64_t begin, int64_t end) {
                   for (int64_t pixel = begin; pixel < end; ++pixel) {
                     simd::pool_bytes({x + pixel / pixels * image_size, std::span(*taps).subspan(pixel % pixels),
                                       pixels, channels, flip},
                                      y + pixel * channels);
                   }
                 });
  }};
}

Offer make_byte_pool(const KernelRequest& request) {
  if (request.type(0).rank() < 3 || request.has_output(1)) return refuse("needs its rank ahead, and gives no indices");
  return Kernel{
      .prepare = prepare_byte_pool, .input_layouts = {Layout::channels_last}, .output_layout = Layout::channels_last};
}

}  // namespace

void add_pool_kernels(KernelTable& table) {
  table.add({"MaxPool"}, {"pool.highway", kFloat32, make_max_pool});
  if constexpr (kHasOnednn) table.add({"MaxPool", "AveragePool"}, {"pool.onednn", kFloat32, make_pool});
  table.add({"MaxPool", "AveragePool"}, {"pool.taps", kFloat32, make_pool_by_taps});
  table.add({"MaxPool"}, {"pool.bytes", {DType::u8, DType::i8}, make_byte_pool});
}

}  // namespace twinrun::cpu
