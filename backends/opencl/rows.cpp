// Operators that fold some axes: reductions, softmax and normalizations. A row is the elements along those axes.
#include "operators.h"

namespace twinrun::opencl {
namespace {

// WIDTH work items share a row. In a body, EACH runs a statement for their elements `v`, which are at `at`, and FOLD
// declares a number that all of them agree on.
constexpr const char* kStart = R"(
#define EACH(statement) \
  for (int j = lane; j < along.count; j += WIDTH) { \
    const int at = first + place(along, along_view, j); \
    const float v = x[at]; \
    statement; \
  }
#if WIDTH == 1
#define AGREE(name, join)
#else
#define AGREE(name, join) \
  shared[lane] = name; \
  for (int step = WIDTH / 2; step > 0; step /= 2) { \
    barrier(CLK_LOCAL_MEM_FENCE); \
    if (lane < step) shared[lane] = join(shared[lane], shared[lane + step]); \
  } \
  barrier(CLK_LOCAL_MEM_FENCE); \
  name = shared[0]; \
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
#define FOLD(name, start, join, term) float name = start; EACH(name = join(name, term)) AGREE(name, join)
#define SUM(name, term) FOLD(name, 0, plus, term)
#define LARGEST(name) FOLD(name, -INFINITY, larger, v)
#define GIVE(result) if (lane == 0) y[row] = result;
#define GIVE_INDEX(best) FOLD(index, INFINITY, smaller, v == best || isnan(v) ? order * j : INFINITY) \
  if (lane == 0) ((global long*)y)[row] = order * index;
#define SCALED(value) EACH(y[at] = (value) * scale[broadcast(whole, scale_repeated, at)] + \
                                   (bias ? bias[broadcast(whole, bias_repeated, at)] : 0))
float plus(float a, float b) { return a + b; }
float times(float a, float b) { return a * b; }

kernel void run(Space rows, View row_view, Space along, View along_view, global float* y, global const float* x,
                float epsilon, int order, Space whole, global const float* scale, uint scale_repeated, global const float* bias,
                uint bias_repeated) {
  local float shared[WIDTH];
  const int row = get_global_id(0) / WIDTH, lane = get_global_id(0) % WIDTH;
#if WIDTH == 1
  if (row >= rows.count) return;
#endif
  const int first = place(rows, row_view, row);
  const float n = along.count;
)";

/// The mean is taken in two steps, so that a large offset does not cost precision.
constexpr const char* kNormalize =
    "SUM(sum, v) const float rough = sum / n; SUM(rest, v - rough) const float fine = rest / n;"
    "SUM(squares, (v - rough - fine) * (v - rough - fine)) SCALED((v - rough - fine) / sqrt(squares / n + epsilon))";

const std::map<std::string, const char*> kBodies{
    {"ArgMax", "LARGEST(most) GIVE_INDEX(most)"},
    {"ArgMin", "FOLD(least, INFINITY, smaller, v) GIVE_INDEX(least)"},
    {"GlobalAveragePool", "SUM(sum, v) GIVE(sum / n)"},
    {"GlobalMaxPool", "LARGEST(most) GIVE(most)"},
    {"InstanceNormalization", kNormalize},
    {"LayerNormalization", kNormalize},
    {"LogSoftmax", "LARGEST(most) SUM(sum, exp(v - most)) EACH(y[at] = v - most - log(sum))"},
    {"RMSNormalization", "SUM(squares, v * v) SCALED(v / sqrt(squares / n + epsilon))"},
    {"ReduceL1", "SUM(sum, fabs(v)) GIVE(sum)"},
    {"ReduceL2", "SUM(sum, v * v) GIVE(sqrt(sum))"},
    {"ReduceLogSum", "SUM(sum, v) GIVE(log(sum))"},
    {"ReduceLogSumExp", "LARGEST(most) SUM(sum, exp(v - most)) GIVE(isinf(most) ? most : most + log(sum))"},
    {"ReduceMax", "LARGEST(most) GIVE(most)"},
    {"ReduceMean", "SUM(sum, v) GIVE(sum / n)"},
    {"ReduceMin", "FOLD(least, INFINITY, smaller, v) GIVE(least)"},
    {"ReduceProd", "FOLD(all_of, 1, times, v) GIVE(all_of)"},
    {"ReduceSum", "SUM(sum, v) GIVE(sum)"},
    {"ReduceSumSquare", "SUM(sum, v * v) GIVE(sum)"},
    {"Softmax", "LARGEST(most) SUM(sum, exp(v - most)) EACH(y[at] = exp(v - most) / sum)"},
};

bool reduces(const NodeView& node) { return node.op().starts_with("Reduce"); }
bool normalizes(const NodeView& node) { return node.op().ends_with("Normalization"); }

Offer offer_rows(const NodeView& node) {
  require_floats(node, reduces(node) ? 1 : 3);
  const char* kernel = normalizes(node)                 ? "normalize.opencl"
                       : node.op().ends_with("Softmax") ? "softmax.opencl"
                                                        : "reduce.opencl";
  return {.kernel = kernel, .host_inputs = reduces(node) ? 0b10U : 0};
}

std::vector<bool> folded_axes(const NodeView& node) {
  const std::string op = node.op();
  const int rank = node.input(0).rank;
  std::vector<bool> is_folded(rank);
  if (reduces(node)) {
    const Sizes axes = list_from(node, "axes", 1);
    if (axes.empty() && node.int_attr("noop_with_empty_axes", 0) == 0) is_folded.flip();
    for (const int64_t axis : axes) is_folded[from_front(axis, rank)] = true;
    return is_folded;
  }
  if (op.starts_with("Arg")) {
    const int64_t axis = from_front(node.int_attr("axis", 0), rank);
    require(node.input(0).shape[axis] <= 1 << 24, "it ranks up to 2^24 elements, whose indices a float can hold");
    is_folded[axis] = true;
    return is_folded;
  }
  const bool is_softmax = op.ends_with("Softmax"), flattens = is_softmax && node.opset() < 13;
  const bool is_spatial = op.starts_with("Global") || op.starts_with("Instance");
  const int64_t first = is_spatial ? 2 : from_front(node.int_attr("axis", flattens ? 1 : -1), rank);
  for (int axis = 0; axis < rank; ++axis) is_folded[axis] = is_softmax && !flattens ? axis == first : axis >= first;
  return is_folded;
}

void fold_rows(Device& device, const NodeView& node) {
  const TensorView x = node.input(0);
  narrow(x.size());
  const std::vector<bool> is_folded = folded_axes(node);
  Sizes kept = x.sizes(), folded = x.sizes();
  for (int axis = 0; axis < x.rank; ++axis) (is_folded[axis] ? kept : folded)[axis] = 1;
  const Strided elements{x.data, strides_of(x.sizes())};
  const auto [rows, row_view] = walk(kept, {elements});
  const auto [along, along_view] = walk(folded, {elements});

  std::array<void*, 2> parameters{};
  std::vector<Sizes> shapes(parameters.size());
  for (size_t i = 0; normalizes(node) && i < parameters.size() && node.has_input(i + 1); ++i) {
    const TensorView given = node.input(i + 1);
    parameters[i] = given.data;
    shapes[i] = node.op().starts_with("Instance") ? along_channels(given.size(), x.rank) : given.sizes();
  }
  const auto [whole, repeated] = broadcast(x.sizes(), shapes);

  // On a processor, sharing a row gains only precision.
  const int64_t width = along.count >= (device.is_gpu() ? kGroupSize : 1024) ? kGroupSize : 1;
  device.launch("#define WIDTH " + std::to_string(width) + kIndexing + kStart + kBodies.at(node.op()) + "}",
                rows.count * width,
                {rows, row_view[0], along, along_view[0], node.output().data, x.data,
                 static_cast<float>(node.float_attr("epsilon", 1e-5)),
                 cl_int{node.int_attr("select_last_index", 0) != 0 ? -1 : 1}, whole, parameters[0], repeated[0],
                 parameters[1], repeated[1]});
}

}  // namespace

void add_row_operators(Operators& operators) {
  for (const auto& [op, body] : kBodies) operators[op] = {offer_rows, fold_rows};
}

}  // namespace twinrun::opencl
