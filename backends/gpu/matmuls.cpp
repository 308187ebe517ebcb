// MatMul, Gemm and FusedMatMul. Each operand is read where it lies, by its strides.
#include "operators.h"
#include "tiles.h"

namespace twinrun::gpu {
namespace {

bool is_matmul(const NodeView& node) { return node.op() == "Gemm" || node.op().ends_with("MatMul"); }

Offer offer_matmul(const NodeView& node) {
  require_reals(node, 4);
  return {"matmul", TWINRUN_AS_PRODUCT};
}

/// The operands and the result as stacks of matrices, all of one batch.
struct Stacks {
  Stacks(const Writer& w, const NodeView& node) : a(operand(w, node, 0)), b(operand(w, node, 1)) {
    const Strides result = Strides::dense(node.output().sizes());
    Sizes inverse(result.rank());
    const Sizes permutation = node.ints_attr("perm_result");
    std::iota(inverse.begin(), inverse.end(), 0);
    for (size_t axis = 0; axis < permutation.size(); ++axis) inverse[permutation[axis]] = static_cast<int64_t>(axis);
    y = result.permuted(inverse);
    // A vector's missing axis is missing from the result too.
    if (b.strides.rank() == 1) {
      insert_axis(b.strides, 1);
      insert_axis(y, y.rank());
    }
    if (a.strides.rank() == 1) {
      insert_axis(a.strides, 0);
      insert_axis(y, y.rank() - 1);
    }
    for (Strides* each : {&a.strides, &b.strides}) {
      Sizes sizes = y.sizes;
      std::copy(each->sizes.end() - 2, each->sizes.end(), sizes.end() - 2);
      *each = each->broadcast_to(sizes);
    }
  }

  static View operand(const Writer& w, const NodeView& node, size_t input) {
    const View view = w.view_of(node, input);
    const bool is_turned = node.int_attr(input == 0 ? "transA" : "transB", 0) != 0;
    return {view.source,
            view.strides.permuted(is_turned ? Sizes{1, 0} : node.ints_attr(input == 0 ? "perm_a" : "perm_b"))};
  }

  static void insert_axis(Strides& strides, size_t axis) {
    strides.sizes.insert(strides.sizes.begin() + static_cast<int64_t>(axis), 1);
    strides.steps.insert(strides.steps.begin() + static_cast<int64_t>(axis), 0);
  }

  View a, b;
  Strides y;
};

Code scaled_with_bias(Writer& w, const NodeView& node, const Code& index, const Code& sum) {
  const auto scaled = [&](const char* factor, const Code& x) {
    return node.attribute(factor) != nullptr ? code("$ * $", w.real(node.float_attr(factor, 1)), x) : x;
  };
  if (!node.has_input(2) || node.float_attr("beta", 1) == 0) return scaled("alpha", sum);
  return code("$ + $", scaled("alpha", sum), scaled("beta", w.operand(node, 2, index)));
}

/// Takes all matmuls of the group, which have one first operand.
Launch matmuls(Writer& w, const NodeView& first) {
  const Stacks lead(w, first);
  const size_t rank = lead.y.rank();
  // Matrices that share their second operand are the rows of one.
  const bool is_shared =
      std::ranges::all_of(lead.b.strides.axes(0, rank - 2).steps, [](int64_t step) { return step == 0; });
  const size_t batch = is_shared ? 0 : rank - 2;
  Code matrix;
  const auto start_of = [&](const Strides& strides) {
    Strides stack = strides.axes(0, batch);
    stack.offset = strides.offset;
    return w.place(matrix, stack);
  };
  const auto factor = [&](const View& view, size_t first_line, size_t last_line, size_t depth_axis) {
    const Strides lines = view.strides.axes(first_line, last_line),
                  depth = view.strides.axes(depth_axis, depth_axis + 1);
    const auto read = [&w, &start_of, view, lines, depth](const Code& line, const Code& k) {
      return w.element(view.source,
                       w.let_int(code("$ + $ + $", start_of(view.strides), w.place(line, lines), w.place(k, depth))));
    };
    return Factor{read, depth.steps[0] == 1};
  };

  Product whole{.matrices = product(lead.y.sizes, 0, batch),
                .rows = product(lead.y.sizes, batch, rank - 1),
                .depth = lead.a.strides.sizes.back(),
                .a = factor(lead.a, batch, rank - 1, rank - 1)};
  whole.start = [&](const Code& number) {
    matrix = number;
    for (const Strides& strides : {lead.a.strides, lead.b.strides, lead.y}) start_of(strides);
  };
  for (size_t i = 0; i < w.call().node_count(); ++i) {
    const NodeView node = w.call().node(i);
    if (!is_matmul(node)) continue;
    const Stacks own(w, node);
    const auto finish = [&, node, y = own.y](const Code& row, const Code& column, const Code& sum) {
      const Code index = w.let_int(code("$ + $ + $", start_of(y), w.place(row, y.axes(batch, rank - 1)),
                                        w.place(column, y.axes(rank - 1, rank))));
      w.finish(node, index, fused_epilogue(w, node, index, scaled_with_bias(w, node, index, sum)));
    };
    whole.parts.push_back({own.y.sizes.back(), factor(own.b, rank - 1, rank, rank - 2), finish});
  }
  return multiply_in_tiles(w, whole);
}

}  // namespace

void add_matmuls(Operators& operators) {
  for (const char* op : {"Gemm", "MatMul", "twinrun::FusedMatMul"})
    operators[op] = {.offer = offer_matmul, .core = matmuls};
}

}  // namespace twinrun::gpu
