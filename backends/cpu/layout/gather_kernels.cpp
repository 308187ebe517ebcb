// Reading and writing by indices that come from data. Every index is checked.
#include <cstring>

#include "backends/cpu/elementwise/broadcast.h"
#include "backends/cpu/kernel_table.h"
#include "ops/common/op.h"

namespace twinrun::cpu {
namespace {

/// An int32 or int64 input.
class Indices {
 public:
  Indices(const Node& node, const Tensor& tensor)
      : node_(node), data_(tensor.data()), is_wide_(tensor.dtype() == DType::i64) {}

  int64_t at(int64_t position, int64_t size) const {
    return checked_index(
        node_, is_wide_ ? static_cast<const int64_t*>(data_)[position] : static_cast<const int32_t*>(data_)[position],
        size);
  }

 private:
  NodeView node_;
  const void* data_;
  bool is_wide_;
};

/// Single elements are the common case, and too short for a call of memcpy.
void copy_run(std::byte* to, int64_t to_run, const std::byte* from, int64_t from_run, int64_t bytes) {
  to += to_run * bytes;
  from += from_run * bytes;
  switch (bytes) {
    case 1: *to = *from; break;
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    default: std::memcpy(to, from, bytes);
  }
}

int64_t run_bytes(const PrepareContext& c, int64_t elements) {
  return elements * static_cast<int64_t>(byte_width(c.dtype(0)));
}

/// Run `i` of the output is run `source(indices, i)` of input 0.
template <class Source>
Prepared gather_runs(const PrepareContext& c, int64_t run_length, const Source& source) {
  const int64_t runs = element_count(c.output_shape()) / run_length, bytes = run_bytes(c, run_length);
  return {.run = [=, &node = c.node()](const RunContext& r) {
    const Indices indices(node, r.input(1));
    const std::byte* data = r.in<std::byte>(0);
    std::byte* result = r.out<std::byte>();
    parallel_for(runs, run_length + 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) copy_run(result, i, data, source(indices, i), bytes);
    });
  }};
}

Prepared prepare_gather(const PrepareContext& c) {
  const AxisSplit s = split_at(c.shape(0), c.axis(c.int_attr("axis", 0), c.rank(0)));
  return gather_runs(c, s.inner, [s, count = element_count(c.shape(1))](const Indices& indices, int64_t i) {
    return s.outer == 1 ? indices.at(i, s.length) : i / count * s.length + indices.at(i % count, s.length);
  });
}

/// The element of input 0 that element `i` of the indices names, for GatherElements and ScatterElements.
auto element_locator(const PrepareContext& c) {
  const int axis = c.axis(c.int_attr("axis", 0), c.rank(0));
  Shape others = strides_of(c.shape(0));
  const int64_t stride = std::exchange(others[axis], 0), size = c.shape(0)[axis];
  return [=, loop = StridedLoop(c.shape(1), {strides_of(c.shape(1)), others})](const Indices& indices, int64_t i) {
    return loop.offsets_of(i)[1] + indices.at(i, size) * stride;
  };
}

/// The run of input 0 that row `i` of the indices names, for GatherND and ScatterND.
auto run_locator(const PrepareContext& c) {
  const Shape data = c.shape(0), index_shape = c.shape(1);
  const int64_t batch = c.int_attr("batch_dims", 0),
                per_batch = element_count(index_shape, batch, index_shape.size() - 1);
  return [per_batch, sizes = Shape(data.begin() + batch, data.begin() + batch + index_shape.back())](
             const Indices& indices, int64_t i) {
    int64_t run = i / per_batch, next = i * std::ssize(sizes);
    for (int64_t size : sizes) run = run * size + indices.at(next++, size);
    return run;
  };
}

int64_t nd_run_length(const PrepareContext& c) {
  return element_count(c.shape(0), c.int_attr("batch_dims", 0) + c.shape(1).back(), c.rank(0));
}

/// Run `i` of the updates goes to run `target(indices, i)` of a copy of input 0. It is serial, so the last write wins.
template <class Target>
Prepared scatter_runs(const PrepareContext& c, int64_t run_length, const Target& target) {
  const bool adds = c.string_attr("reduction", "none") == "add";
  const int64_t runs = element_count(c.shape(2)) / run_length, bytes = run_bytes(c, run_length);
  const auto run = [=, &node = c.node()](const RunContext& r) {
    if (r.out<void>() != r.in<void>(0)) std::memcpy(r.out<void>(), r.in<void>(0), r.output().byte_size());
    const Indices indices(node, r.input(1));
    for (int64_t i = 0; i < runs; ++i) {
      if (!adds) {
        copy_run(r.out<std::byte>(), target(indices, i), r.in<std::byte>(2), i, bytes);
        continue;
      }
      float* sums = r.out() + target(indices, i) * run_length;
      simd::combine(simd::Binary::add, sums, 1, r.in(2) + i * run_length, 1, sums, run_length);
    }
  };
  return {.run = run, .shares_input = overwritable_input(c, {0})};
}

void add_scatter(KernelTable& table, const std::vector<std::string_view>& ops,
                 Prepared (*prepare)(const PrepareContext&)) {
  const auto make = [prepare](const KernelRequest& request) -> Offer {
    const std::string reduction = request.string_attr("reduction", "none");
    if (reduction != "none" && (reduction != "add" || request.output_type().dtype != DType::f32))
      return refuse("has no reduction but the sum of float32");
    return Kernel{.prepare = prepare};
  };
  table.add(ops, {"scatter.copy", kWholeBytes, make});
}

}  // namespace

void add_gather_kernels(KernelTable& table) {
  table.add({"Gather"}, "gather.copy", kWholeBytes, prepare_gather);
  table.add({"GatherElements"}, "gather.copy", kWholeBytes,
            [](const PrepareContext& c) { return gather_runs(c, 1, element_locator(c)); });
  table.add({"GatherND"}, "gather.copy", kWholeBytes,
            [](const PrepareContext& c) { return gather_runs(c, nd_run_length(c), run_locator(c)); });
  add_scatter(table, {"Scatter", "ScatterElements"},
              [](const PrepareContext& c) { return scatter_runs(c, 1, element_locator(c)); });
  add_scatter(table, {"ScatterND"}, [](const PrepareContext& c) {
    return c.shape(1).back() > 0 ? scatter_runs(c, nd_run_length(c), run_locator(c))
                                 : Prepared{.refusal = "takes no empty index"};
  });
}

}  // namespace twinrun::cpu
