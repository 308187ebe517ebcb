// Float32 arithmetic, element by element, in place where an input ends here.
#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/elementwise/unary_function.h"
#include "backends/cpu/kernel_table.h"

namespace twinrun::cpu {
namespace {

Offer make_unary(const KernelRequest& request) {
  const std::optional<simd::UnaryFunction> function = unary_function_of(request.node());
  if (!function) return refuse("needs constant bounds, or the constant exponent 2 or 3");
  const auto prepare = [f = *function](const PrepareContext& c) -> Prepared {
    return {.run = [f](const RunContext& r) { apply_in_parallel(f, r.in(0), r.out(), r.output().size()); },
            .shares_input = overwritable_input(c, {0})};
  };
  return Kernel{.prepare = prepare, .input_layouts = {request.layout(0)}, .output_layout = request.layout(0)};
}

/// More than two inputs are folded from the left, through the output.
Prepared prepare_binary(const PrepareContext& c, const Kernel& layouts, simd::Binary kind) {
  const Shape shape = c.output_shape(), strides = strides_of(shape, layouts.output_layout);
  std::vector<StridedLoop> loops{elementwise_loop(c, layouts, {0, 1})};
  for (int input = 2; input < c.input_count(); ++input) {
    loops.push_back(
        {shape, {strides, strides, broadcast_strides(c.shape(input), layouts.input_placement(input).layout, shape)}});
  }
  const auto run = [=](const RunContext& r) {
    for (int i = 0; i < std::ssize(loops); ++i)
      combine(kind, loops[i], i == 0 ? r.in(0) : r.out(), r.in(i + 1), r.out());
  };
  return {.run = run, .shares_input = overwritable_input(c, {0, 1})};
}

Prepared prepare_chain(const PrepareContext& c, const Kernel& layouts, const Chain& chain,
                       const std::shared_ptr<const std::vector<simd::Instruction>>& program) {
  const Shape shape = c.output_shape();
  const int count = c.input_count();
  std::vector<Shape> strides{strides_of(shape, layouts.output_layout)};
  std::array<int64_t, simd::kMostProgramInputs> starts{};
  int shared = -1;
  for (int i = 0; i < count; ++i) {
    const Shape stored = c.shape(i);
    Shape& own = strides.emplace_back(broadcast_strides(stored, layouts.input_placement(i).layout, shape));
    if (const std::optional<Interval>& part = chain.parts[i]) {
      int64_t& stride = own[shape.size() - stored.size() + part->axis];
      starts[i] = part->begin * stride;
      if (part->end - part->begin == 1) stride = 0;
    } else if (shared < 0) {
      shared = overwritable_input(c, {i});
    }
  }
  const auto run = [=, loop = WideStridedLoop(shape, strides)](const RunContext& r) {
    loop.for_each_block(std::ssize(*program), [&](const WideStridedLoop::Offsets& at, int64_t length, int64_t rows) {
      std::array<simd::Operand, simd::kMostProgramInputs> inputs;
      for (int i = 0; i < count; ++i)
        inputs[i] = {r.in(i) + starts[i] + at[i + 1], loop.steps()[i + 1], loop.row_strides()[i + 1]};
      simd::run_program(*program, inputs.data(), r.out() + at[0], length, rows);
    });
  };
  return {.run = run, .shares_input = shared};
}

Offer make_chain(const KernelRequest& request) {
  static_assert(simd::kMostProgramInputs < WideStridedLoop::kMostOperands);
  const Chain chain(request);
  const auto program = std::make_shared<std::vector<simd::Instruction>>();
  std::ranges::transform(chain.links, std::back_inserter(*program), instruction_of);
  Kernel kernel = elementwise_layouts(request);
  kernel.prepare = [=, layouts = kernel](const PrepareContext& c) { return prepare_chain(c, layouts, chain, program); };
  return kernel;
}

void add_binary(KernelTable& table, std::string_view op, simd::Binary kind) {
  const auto make = [kind](const KernelRequest& request) -> Offer {
    if (request.input_count() < 2) return refuse("needs two inputs or more");
    Kernel kernel = elementwise_layouts(request);
    kernel.prepare = [kind, layouts = kernel](const PrepareContext& c) { return prepare_binary(c, layouts, kind); };
    return kernel;
  };
  table.add({op}, {"elementwise.highway", kFloat32, make});
}

}  // namespace

void add_elementwise_kernels(KernelTable& table) {
  table.add(unary_operators(), {"elementwise.highway", kFloat32, make_unary});
  table.add({"FusedElementwise"}, {"elementwise.chain", kFloat32, make_chain});
  for (const auto& [op, kind] : kBinaryFunctions) add_binary(table, op, kind);
  add_binary(table, "Sum", simd::Binary::add);
  add_binary(table, "PRelu", simd::Binary::prelu);
}

}  // namespace twinrun::cpu
