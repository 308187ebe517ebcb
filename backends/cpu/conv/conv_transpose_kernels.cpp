// ConvTranspose, channels-last: one GEMM gives what each input position spreads, and a second pass adds that up.
#include "backends/cpu/gemm/unpacked_gemm.h"
#include "backends/cpu/kernel_table.h"
#include "backends/cpu/layout/strided_copy.h"
#include "backends/cpu/simd/rows.h"
#include "ops/nn/window.h"
#include "runtime/core/storage.h"
#include "runtime/core/watch.h"

namespace twinrun::cpu {
namespace {

/// From [input channel, output channel, tap] to [input channel, tap, output channel].
StridedCopy filter_packer(const Shape& filters) {
  const int64_t outputs = filters[1], taps = element_count(filters, 2, filters.size());
  return {{filters[0], outputs, taps}, {taps * outputs, 1, outputs}, {outputs * taps, taps, 1}, sizeof(float)};
}

/// For each output position, the products that land on it, each as input position × taps + tap.
struct Landings {
  std::vector<int64_t> starts, products;
};

Landings landings_of(const Window& w) {
  constexpr int64_t kPositionsBetweenChecks = 64;
  // Built axis by axis; an entry holds an input position and a tap.
  using Entry = std::pair<int64_t, int64_t>;
  require_room(element_count(w.input), element_count(w.kernel) * sizeof(Entry));
  std::vector<int64_t> starts{0, 1};
  std::vector<Entry> entries{{0, 0}};
  for (size_t axis = 0; axis < w.kernel.size(); ++axis) {
    std::vector<int64_t> finer_starts{0};
    std::vector<Entry> finer;
    for (size_t outer = 0; outer + 1 < starts.size(); ++outer) {
      for (int64_t at = 0; at < w.output[axis]; ++at) {
        if (at % kPositionsBetweenChecks == 0) check_limits();
        for (int64_t tap = 0; tap < w.kernel[axis]; ++tap) {
          const int64_t reach = at + w.pads_begin[axis] - tap * w.dilations[axis], source = reach / w.strides[axis];
          if (reach < 0 || reach % w.strides[axis] != 0 || source >= w.input[axis]) continue;
          for (int64_t i = starts[outer]; i < starts[outer + 1]; ++i) {
            finer.emplace_back(entries[i].first * w.input[axis] + source, entries[i].second * w.kernel[axis] + tap);
          }
        }
        finer_starts.push_back(std::ssize(finer));
      }
    }
    starts = std::move(finer_starts);
    entries = std::move(finer);
  }
  Landings landings{std::move(starts)};
  const int64_t taps = element_count(w.kernel);
  landings.products.reserve(entries.size());
  for (const auto& [position, tap] : entries) landings.products.push_back(position * taps + tap);
  return landings;
}

Prepared prepare_conv_transpose(const PrepareContext& c, const Tensor& packed) {
  const Shape x = c.shape(0), filters = c.shape(1);
  if (element_count(x) == 0) return {.refusal = "takes no empty data"};
  const Window w = transposed_window_of(c, spatial_part(x), spatial_part(filters));
  const int64_t groups = c.int_attr("group", 1), width = filters[1], positions = element_count(w.output);
  const int64_t m = element_count(w.input), n = element_count(w.kernel) * width, k = x[1] / groups;
  const UnpackedGemm gemm(m, n, k, {nullptr, x[1], 1}, {nullptr, n, 1}, /*is_reproducible=*/true);
  const int64_t spread_size = checked_multiply(m, n), packing_size = packed.size() > 0 ? 0 : element_count(filters);

  const auto run = [=, pack = filter_packer(filters), landings = landings_of(w),
                    has_bias = c.has_input(2)](const RunContext& r) {
    float* spread = r.scratch<float>();
    if (packing_size > 0) pack(spread + spread_size, r.in(1));
    const float* weights = packing_size > 0 ? spread + spread_size : packed.values<float>().data();
    for (int64_t part = 0; part < x[0] * groups; ++part) {
      const int64_t image = part / groups, group = part % groups;
      gemm(r.in(0) + image * m * x[1] + group * k, weights + group * k * n, {.result = {spread, n}});
      parallel_for(positions, 4 * width, [&](int64_t begin, int64_t end) {
        simd::add_up_rows({.width = width,
                           .x = spread,
                           .starts = std::span(landings.starts).subspan(begin, end - begin + 1),
                           .rows = landings.products.data(),
                           .bias = has_bias ? r.in(2) + group * width : nullptr,
                           .y = r.out() + ((image * positions + begin) * groups + group) * width,
                           .y_stride = groups * width});
      });
    }
  };
  return {.run = run, .scratch_bytes = (spread_size + packing_size) * sizeof(float)};
}

Offer make_conv_transpose(const KernelRequest& request) {
  if (request.type(0).rank() < 3 || request.output_type().rank() < 3) return refuse("needs to know the rank ahead");
  Kernel kernel{.input_layouts = {Layout::channels_last}, .output_layout = Layout::channels_last};
  Tensor packed;
  if (const Tensor* filters = request.constant(1)) {
    packed = TensorStorage::uninitialized(DType::f32, filters->shape());
    filter_packer(filters->shape())(packed.data(), filters->data());
    kernel.packed_inputs = {1};
  }
  kernel.prepare = [packed](const PrepareContext& c) { return prepare_conv_transpose(c, packed); };
  return kernel;
}

}  // namespace

void add_conv_transpose_kernels(KernelTable& table) {
  table.add({"ConvTranspose"}, {"convtranspose.gemm", kFloat32, make_conv_transpose});
}

}  // namespace twinrun::cpu
