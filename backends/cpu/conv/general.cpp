// Convolution as one GEMM for each group, with filters that may come with each run. It stands in for oneDNN where the
// bits must be reproducible, and on AArch64.
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/direct.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"
#include "runtime/graph/reference_context.h"

namespace twinrun::cpu {
namespace {

using GroupFilters = std::vector<PackedMatrix>;

GroupFilters pack_groups(const Tensor& filters, int64_t groups) {
  GroupFilters packed;
  packed.reserve(groups);
  for (int64_t group = 0, count = filters.shape()[0] / groups; group < groups; ++group)
    packed.push_back(pack_filters(filters, group * count, count));
  return packed;
}

/// Padding is multiplied as zeros, which a weight that is not finite would turn into NaN.
void convolve_by_reference(const Node& node, const RunContext& r) {
  const Kernel layouts = conv_layouts();
  std::vector<Value> plain(node.inputs.size());
  std::vector<const Value*> inputs(node.inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (node.inputs[i] != nullptr) inputs[i] = &(plain[i] = to_plain(r.input(i), layouts.input_placement(i)));
  }
  copy_contents(r.output(), from_plain(evaluate(node, inputs)[0].tensor(), layouts.output_placement()));
  r.report_reference();
}

}  // namespace

Kernel make_general_conv(const KernelRequest& request) {
  const int64_t groups = request.int_attr("group", 1);
  Kernel kernel = conv_layouts();
  std::shared_ptr<const GroupFilters> stored;
  if (is_finite_constant(request.type(1))) {
    stored = std::make_shared<const GroupFilters>(pack_groups(*request.constant(1), groups));
    kernel.packed_inputs = {1};
  }
  kernel.prepare = [groups, stored](const PrepareContext& c) -> Prepared {
    const Shape image = c.shape(0), filters = c.shape(1);
    if (element_count(image) == 0) return {.refusal = "takes no empty data"};
    const auto windows = std::make_shared<const WindowRows>(
        image, kConvLayout, window_of(c, spatial_part(image), spatial_part(filters)), filters[1]);
    const EpiloguePlan plan = conv_epilogue(c);
    const auto run = [=, node = &c.node()](const RunContext& r) {
      if (!stored && simd::has_non_finite(r.in(1), r.input(1).size())) return convolve_by_reference(*node, r);
      const GroupFilters fresh = stored ? GroupFilters() : pack_groups(r.input(1), groups);
      const GemmRows rows = windows->of(r.in(0), r.scratch());
      const Epilogue epilogue = plan.for_run(r);
      const auto convolve = [&](int64_t begin, int64_t end) {
        for (int64_t group = begin; group < end; ++group) {
          const PackedMatrix& packed = (stored ? *stored : fresh)[group];
          GemmRows own = rows;
          own.data += group * filters[1];
          multiply({.kernel = float32_micro_kernel(),
                    .m = windows->count(),
                    .a = own,
                    .panels = packed,
                    .b = packed.data(),
                    .epilogue = epilogue.from(0, group * packed.columns)});
        }
      };
      // Threads that took neighbouring groups of few filters would write to the same cache lines.
      constexpr int64_t kLeastFilters = 16;
      const int64_t work = windows->count() * element_count(filters) / groups / kMultiplyAddsPerOperation;
      groups >= thread_count() && filters[0] >= kLeastFilters* thread_count() ? parallel_for(groups, work, convolve)
                                                                              : convolve(0, groups);
      plan.after_kernel(r);
    };
    return {.run = run, .scratch_bytes = windows->scratch_bytes(), .shares_input = plan.overwritable_input()};
  };
  return kernel;
}

}  // namespace twinrun::cpu
