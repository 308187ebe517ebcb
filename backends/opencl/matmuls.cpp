// Matmuls, on CLBlast.
#include <clblast.h>

#include "operators.h"

namespace twinrun::opencl {
namespace {

Offer offer_matmul(const NodeView& node) {
  require_floats(node, 3);
  return {"matmul.clblast"};
}

void gemm(Device& device, const NodeView& node) {
  const TensorView a = node.input(0), b = node.input(1), y = node.output();
  const bool turns_a = node.int_attr("transA", 0) != 0, turns_b = node.int_attr("transB", 0) != 0;
  Product product{y.shape[0],
                  y.shape[1],
                  a.shape[turns_a ? 0 : 1],
                  {.buffer = a.data, .is_transposed = turns_a},
                  {.buffer = b.data, .is_transposed = turns_b},
                  {y.data},
                  static_cast<float>(node.float_attr("alpha", 1))};
  if (node.has_input(2)) {
    const TensorView c = node.input(2);
    copy(device, y.dtype, y.sizes(), {y.data, strides_of(y.sizes())}, {c.data, broadcast_strides(c.sizes(), 2)});
    product.beta = static_cast<float>(node.float_attr("beta", 1));
  }
  if (product.depth > 0) return multiply(device, product);

  // CLBlast takes no empty sum, so it gets a sum of one zero.
  const int64_t longest = std::max(product.rows, product.columns);
  const std::shared_ptr<void> zeros = device.temporary(longest * sizeof(float));
  fill(device, {{y.dtype, 1, &longest, zeros.get()}});
  product.depth = 1;
  product.a.buffer = product.b.buffer = zeros.get();
  multiply(device, product);
}

/// One operand of a MatMul, as matrices at even steps.
class Stack {
 public:
  /// `sizes` has at least two axes.
  Stack(Device& device, void* buffer, const Sizes& sizes, Sizes batch) : matrices{buffer} {
    const int64_t count = product(sizes, 0, sizes.size() - 2);
    if (count == 1) return;
    matrices.stride = product(sizes, sizes.size() - 2);
    if (count == product(batch)) return;
    batch.insert(batch.end(), sizes.end() - 2, sizes.end());
    spread_ = device.temporary(product(batch) * sizeof(float));
    matrices.buffer = spread_.get();
    copy(device, TWINRUN_FLOAT32, batch, {spread_.get(), strides_of(batch)},
         {buffer, broadcast_strides(sizes, batch.size())});
  }

  Product::Matrices matrices;

 private:
  std::shared_ptr<void> spread_;
};

void matmul(Device& device, const NodeView& node) {
  const TensorView y = node.output();
  Sizes a = node.input(0).sizes(), b = node.input(1).sizes(), batch = y.sizes();
  batch.resize(std::max({a.size(), b.size(), size_t{2}}) - 2);
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) b.push_back(1);
  if (a.back() == 0) return fill(device, y);
  const Stack left(device, node.input(0).data, a, batch), right(device, node.input(1).data, b, batch);
  Product whole{a[a.size() - 2], b.back(), a.back(), left.matrices, right.matrices, {y.data}};
  whole.c.stride = whole.rows * whole.columns;
  // Matrices that share their second operand are the rows of one.
  (right.matrices.stride == 0 ? whole.rows : whole.count) *= product(batch);
  multiply(device, whole);
}

}  // namespace

void multiply(Device& device, const Product& p) {
  constexpr clblast::Layout kLayout = clblast::Layout::kRowMajor;
  const auto turn = [](const Product::Matrices& m) {
    return m.is_transposed ? clblast::Transpose::kYes : clblast::Transpose::kNo;
  };
  const auto check_routine = [](clblast::StatusCode status) { check(static_cast<cl_int>(status), "CLBlast"); };
  auto *a = static_cast<cl_mem>(p.a.buffer), *b = static_cast<cl_mem>(p.b.buffer), *c = static_cast<cl_mem>(p.c.buffer);
  const size_t a_width = p.a.is_transposed ? p.rows : p.depth, b_width = p.b.is_transposed ? p.depth : p.columns;
  for (const int64_t size : {p.rows * p.depth, p.depth * p.columns, p.rows * p.columns}) narrow(size * p.count);
  if (p.count > 1) {
    return check_routine(clblast::GemmStridedBatched(
        kLayout, turn(p.a), turn(p.b), p.rows, p.columns, p.depth, p.alpha, a, p.a.offset, a_width, p.a.stride, b,
        p.b.offset, b_width, p.b.stride, p.beta, c, p.c.offset, p.columns, p.c.stride, p.count, device.queue()));
  }
  size_t scratch = 0;
  check_routine(clblast::GemmTempBufferSize<float>(kLayout, turn(p.a), turn(p.b), p.rows, p.columns, p.depth,
                                                   p.a.offset, a_width, p.b.offset, b_width, p.c.offset, p.columns,
                                                   device.queue(), scratch));
  check_routine(clblast::Gemm(kLayout, turn(p.a), turn(p.b), p.rows, p.columns, p.depth, p.alpha, a, p.a.offset,
                              a_width, b, p.b.offset, b_width, p.beta, c, p.c.offset, p.columns, device.queue(),
                              nullptr, static_cast<cl_mem>(device.temporary(scratch).get())));
}

void add_products(Operators& operators) {
  operators.insert({{"Gemm", {offer_matmul, gemm}}, {"MatMul", {offer_matmul, matmul}}});
}

}  // namespace twinrun::opencl
