// Weights of a few bits each, with a scale for each block of them.
#include "ops/common/error_rules.h"
#include "ops/common/lowered_operands.h"
#include "ops/common/matrix.h"
#include "ops/math/matmul.h"
#include "ops/microsoft/microsoft.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

int64_t bits_of(const NodeView& node) {
  const int64_t bits = node.int_attr("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) node.fail("bits is {}; expected 2, 4 or 8", bits);
  return bits;
}

int64_t block_size_of(const NodeView& node) {
  const int64_t size = node.int_attr("block_size", 128);
  if (size < 4 || size % 4 != 0) node.fail("block_size is {}; expected a positive multiple of 4", size);
  return size;
}

/// Rows of unsigned fields that are packed into bytes, lowest bits first. Each row starts a new byte.
class PackedRows {
 public:
  PackedRows(const Tensor& bytes, int64_t row_length, int64_t bits)
      : bytes_(bytes.values<uint8_t>()), row_bytes_(row_bytes(row_length, bits)), bits_(bits) {}

  static int64_t row_bytes(int64_t row_length, int64_t bits) { return ceil_div(row_length, 8 / bits); }

  int at(int64_t row, int64_t column) const {
    return (bytes_[row * row_bytes_ + column * bits_ / 8] >> (column * bits_ % 8)) & ((1 << bits_) - 1);
  }

 private:
  std::span<const uint8_t> bytes_;
  int64_t row_bytes_, bits_;
};

/// The zero point of packed fields that come without one.
double midpoint(int64_t bits) { return 1 << (bits - 1); }

namespace nbits {

/// Counted from the first of them: input 1 of MatMulNBits, and input 0 of DequantizeNBits.
enum Weights : uint8_t { kFields, kScales, kZeroPoints, kGroups };
constexpr int kBias = 5;

struct Sizes {
  int64_t n, k, bits, block, blocks;
};

Sizes sizes_of(const NodeView& node) {
  const int64_t n = node.int_attr("N"), k = node.int_attr("K"), block = block_size_of(node);
  if (n < 0 || k < 0) node.fail("N is {} and K is {}; neither can be negative", n, k);
  return {n, k, bits_of(node), block, ceil_div(k, block)};
}

/// Exporters differ in whether they flatten these inputs, so only the number of elements is checked.
void check_weights(const ShapeContext& c, int first) {
  const auto [n, k, bits, block, blocks] = sizes_of(c);
  const auto require_rows = [&, rows = n](int input, const Dim& length) {
    if (c.has_input(input) && product(c.dims(input)).conflicts_with(length * rows)) {
      c.fail("'{}' has shape {}; expected {} rows of {} elements", c.input_name(input), c.dims(input), rows, length);
    }
  };
  c.require_type(first + kFields, {DType::u8});
  c.require_type(first + kScales, kFloats);
  c.require_type(first + kZeroPoints, kFloats | TypeSet{DType::u8});
  c.require_type(first + kGroups, kIndices);
  require_rows(first + kFields, Dim(blocks) * PackedRows::row_bytes(block, bits));
  require_rows(first + kScales, blocks);
  const bool packed = c.has_input(first + kZeroPoints) && c.dtype(first + kZeroPoints) == DType::u8;
  require_rows(first + kZeroPoints, packed ? PackedRows::row_bytes(blocks, bits) : blocks);
  if (c.has_input(first + kGroups) && c.shape(first + kGroups) != Shape{blocks * block})
    c.require_dims(first + kGroups, {k});
}

/// The weights as a matrix [K, N].
std::vector<double> dequantized(const ShapeContext& c, int first) {
  const auto [n, k, bits, block, blocks] = sizes_of(c);
  const std::vector<double> scales = c.doubles(first + kScales);
  std::vector<double> zero_points(scales.size(), midpoint(bits));
  if (c.has_input(first + kZeroPoints) && c.dtype(first + kZeroPoints) == DType::u8) {
    const PackedRows packed(c.input(first + kZeroPoints), blocks, bits);
    for (int64_t i = 0; i < n * blocks; ++i) zero_points[i] = packed.at(i / blocks, i % blocks);
  } else if (c.has_input(first + kZeroPoints)) {
    zero_points = c.doubles(first + kZeroPoints);
  }
  const PackedRows fields(c.input(first + kFields), blocks * block, bits);
  std::vector<double> weights = working_space<double>(k, n);
  std::vector<int64_t> groups(n > 0 ? k : 0);
  for (int64_t row = 0; row < std::ssize(groups); ++row)
    groups[row] =
        c.has_input(first + kGroups) ? checked_index(c, get_int(c.input(first + kGroups), row), blocks) : row / block;
  // The fields lie column by column, so a few columns at a time keep both sides in the cache.
  constexpr int64_t kStrip = 32;
  parallel_for(ceil_div(n, kStrip), kStrip * k, [&, n = n, k = k, blocks = blocks](int64_t begin, int64_t end) {
    for (int64_t left = begin * kStrip; left < end * kStrip; left += kStrip) {
      for (int64_t row = 0; row < k; ++row) {
        for (int64_t column = left; column < std::min(n, left + kStrip); ++column) {
          const int64_t parameter = column * blocks + groups[row];
          weights[row * n + column] = (fields.at(column, row) - zero_points[parameter]) * scales[parameter];
        }
      }
    }
  });
  return weights;
}

void dequantize_shape(ShapeContext& c) {
  c.set_dtype(0, c.type(kScales).dtype);
  c.set_dims(0, {sizes_of(c).k, sizes_of(c).n});
  check_weights(c, 0);
}

/// Empty weights leave the projection out, as for an adapter that is not in use: the result is the bias, or zeros.
bool is_omitted(const ShapeContext& c) { return element_count(c.shape(1)) == 0; }

void matmul_shape(ShapeContext& c) {
  const Sizes sizes = sizes_of(c);
  if (c.flag_attr("weight_prepacked")) c.fail("its weights are packed for a GPU");
  c.require_same_type({0, 1 + kScales, kBias});
  c.require_dims(kBias, {sizes.n});
  c.set_dims(0, matmul_dims(c, c.dims(0), {sizes.k, sizes.n}));
  if (!is_omitted(c)) check_weights(c, 1);
}

void matmul_reference(ReferenceContext& c) {
  const Sizes sizes = sizes_of(c);
  std::vector<double> y = is_omitted(c) ? std::vector<double>(c.output().size())
                                        : matmul(c.doubles(0), c.shape(0), dequantized(c, 1), {sizes.k, sizes.n});
  if (c.has_input(kBias)) {
    const std::vector<double> bias = c.doubles(kBias);
    for (size_t i = 0; i < y.size(); ++i) y[i] += bias[i % bias.size()];
  }
  c.store(0, y);
}

/// An implementation may round each weight to the type of the scales, as this does, or leave it as it is.
void matmul_error(ErrorContext& c) {
  if (is_omitted(c)) return c.is_exact_from(kBias) ? c.run_reference() : c.use_coarse_rule();
  for (int input = 1; input < kBias; ++input) {
    if (c.has_input(input) && !c.bounded(input).is_exact()) return c.use_coarse_rule();
  }
  const Sizes sizes = sizes_of(c);
  const Bounded weights{tensor_from(c.dtype(0), {sizes.k, sizes.n}, dequantized(c, 1))};
  // Levels from 2 on permit 16-bit floats, and then bytes with a scale for each block. The unit holds six deviations.
  const Method* method = c.setting().method;
  const bool may_round = method != nullptr && method->takes_liberties && c.int_attr("accuracy_level", 0) > 1;
  bound_matmul(c, may_round ? rounded_in_blocks(c.bounded(0), sizes.block, 1.0 / 64) : c.bounded(0), weights,
               {.addend = c.has_input(kBias) ? &c.bounded(kBias) : nullptr});
}

std::vector<Wire*> expand_matmul(Expansion& e) {
  const Node& node = e.node();
  const std::optional<Shape> stored = e.input(1)->type.shape();
  if (!stored) e.fail("only a run can tell whether its weights are empty");
  if (element_count(*stored) == 0) {
    Wire* shape = concat(e, {e.add("Shape", {e.input(0)}, {{"end", int64_t{-1}}}), e.ints({sizes_of(e).n})}, 0);
    return {e.add("Expand", {e.has_input(kBias) ? e.input(kBias) : e.scalar_like(e.input(0), 0), shape})};
  }
  // A backend widens the node first, or folding would round the weights to 16 bits.
  if (bit_width(known_dtype(e, e.input(0))) < 32) e.fail("its weights would be rounded to {}", e.input(0)->type.dtype);
  Wire* weights = e.add("twinrun::DequantizeNBits", {e.input(1), e.input(2), node.input(3), node.input(4)},
                        attributes_named(e, "K N accuracy_level bits block_size"));
  return {plus(e, e.add("MatMul", {e.input(0), weights}), node.input(kBias))};
}

}  // namespace nbits

namespace gather {

enum Input : uint8_t { kData, kIndex, kScales, kZeroPoints };

/// uint8 data holds packed fields along its last axis, and so do its zero points.
bool is_packed(const ShapeContext& c) { return c.dtype(kData) == DType::u8; }

Dims unpacked_dims(const ShapeContext& c) {
  Dims dims = c.dims(kData);
  if (is_packed(c)) dims.back() = dims.back() * (8 / bits_of(c));
  return dims;
}

int gather_axis(const ShapeContext& c) { return c.axis(c.int_attr("gather_axis", 0), c.rank(kData)); }
int quantize_axis(const ShapeContext& c) { return c.axis(c.int_attr("quantize_axis", 1), c.rank(kData)); }

/// For data of 8- or 4-bit floats, a block_size of 0 means the whole axis.
int64_t block_length(const ShapeContext& c) {
  const bool is_whole = is_float(c.dtype(kData)) && c.int_attr("block_size", 1) == 0;
  return is_whole ? std::max<int64_t>(1, c.number(c.dim(kData, quantize_axis(c)))) : block_size_of(c);
}

/// The shape with one element for each block.
Dims block_dims(const ShapeContext& c) {
  Dims dims = unpacked_dims(c);
  dims[quantize_axis(c)] = ceil_div(c.number(dims[quantize_axis(c)]), block_length(c));
  return dims;
}

void check_parameters(const ShapeContext& c) {
  Dims blocks = block_dims(c);
  c.require_rank(kScales, c.rank(kData));
  if (is_float(c.dtype(kData))) return c.require_broadcasts_to(kScales, blocks);
  c.require_dims(kScales, blocks);
  if (is_packed(c)) blocks.back() = PackedRows::row_bytes(c.number(blocks.back()), bits_of(c));
  c.require_dims(kZeroPoints, blocks);
}

void shape(ShapeContext& c) {
  c.set_dtype(0, c.type(kScales).dtype);
  c.require_type(kIndex, kIndices);
  c.require_type(kScales, kFloats);
  c.require_same_type({kData, kZeroPoints});
  const bool has_floats = is_float(c.dtype(kData));
  if (has_floats && c.has_input(kZeroPoints)) c.fail("data of {} takes no zero points", c.dtype(kData));
  if (!is_packed(c) && !has_floats) require_default(c, "bits", 4);
  // A kernel packs the table even if nothing is known of the indices.
  if (c.type(kData).shape() && c.type(kScales).shape()) check_parameters(c);
  const int axis = gather_axis(c);
  Dims dims = unpacked_dims(c);
  dims.insert(dims.erase(dims.begin() + axis), c.dims(kIndex).begin(), c.dims(kIndex).end());
  c.set_dims(0, std::move(dims));
  check_parameters(c);
}

/// Reads the data or its zero points by row-major position, as if they were not packed.
std::function<double(int64_t)> reader(const ShapeContext& c, Input input, int64_t row_length) {
  if (!c.has_input(input)) return [value = is_packed(c) ? midpoint(bits_of(c)) : 0](int64_t) { return value; };
  if (!is_packed(c)) return [&tensor = c.input(input)](int64_t i) { return get_double(tensor, i); };
  return [rows = PackedRows(c.input(input), row_length, bits_of(c)), row_length](int64_t i) {
    return rows.at(i / row_length, i % row_length);
  };
}

void reference(ReferenceContext& c) {
  const Shape shape = *to_shape(unpacked_dims(c));
  const Tensor scales = broadcast_to(c.input(kScales), *to_shape(block_dims(c)));
  const auto data = reader(c, kData, shape.back()), zero_points = reader(c, kZeroPoints, scales.shape().back());
  const AxisSplit gathered = split_at(shape, gather_axis(c)), quantized = split_at(shape, quantize_axis(c));
  const int64_t block = block_length(c), blocks = ceil_div(quantized.length, block);
  const std::vector<int64_t> indices = c.ints(kIndex);
  Tensor& y = c.output();
  for (int64_t i = 0; i < y.size(); ++i) {
    const int64_t slice = i / gathered.inner, count = std::ssize(indices);
    const int64_t given = indices[slice % count], index = given < 0 ? given + gathered.length : given;
    // Unlike Gather, it gives zeros for an index that is out of range.
    if (index < 0 || index >= gathered.length) continue;
    const int64_t source = (slice / count * gathered.length + index) * gathered.inner + i % gathered.inner;
    const int64_t line = source / quantized.inner;
    const int64_t parameter = (line / quantized.length * blocks + line % quantized.length / block) * quantized.inner +
                              source % quantized.inner;
    set_double(y, i, (data(source) - zero_points(parameter)) * get_double(scales, parameter));
  }
}

}  // namespace gather

}  // namespace

void add_block_quantized_ops(OpRegistry& ops) {
  // Its accuracy_level is for the matmul that reads it.
  ops.add({.name = "DequantizeNBits",
           .domain = kTwinrunDomain,
           .inputs = {2, 4},
           .attributes = "K N accuracy_level bits block_size",
           .types = {DType::u8},
           .shape = nbits::dequantize_shape,
           .reference = [](ReferenceContext& c) { c.store(0, nbits::dequantized(c, 0)); },
           .error = rounds_once});
  // accuracy_level permits rounding the input, and does not ask for it.
  add_microsoft_op(ops, {.name = "MatMulNBits",
                         .inputs = {3, 6},
                         .attributes = "K N accuracy_level bits block_size weight_prepacked",
                         .types = kFloats,
                         .shape = nbits::matmul_shape,
                         .reference = nbits::matmul_reference,
                         .error = nbits::matmul_error,
                         .flops = matmul_flops,
                         .expand = nbits::expand_matmul});
  add_microsoft_op(ops, {.name = "GatherBlockQuantized",
                         .inputs = {3, 4},
                         .attributes = "bits block_size gather_axis quantize_axis",
                         .types = {DType::i4, DType::u4, DType::u8, DType::f8e4m3fn, DType::f8e4m3fnuz, DType::f8e5m2,
                                   DType::f8e5m2fnuz, DType::f4e2m1},
                         .shape = gather::shape,
                         .reference = gather::reference,
                         .error = rounds_once});
}

}  // namespace twinrun
