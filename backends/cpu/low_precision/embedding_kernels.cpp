// Looks embeddings up in a table that is packed as a matmul's weights, so that a tied table is held once.
#include <bit>
#include <cstring>
#include <functional>

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/low_precision/packed_blocks.h"
#include "backends/cpu/low_precision/shared_weights.h"
#include "backends/cpu/operators/low_precision.h"
#include "ops/common/op.h"

namespace twinrun::cpu {
namespace {

/// Calls `look_up(index, row)` for each of the indices, which are input 1.
template <class Element, class LookUp>
Kernel embedding_kernel(int64_t length, const std::vector<int>& packed_inputs, const LookUp& look_up) {
  const auto prepare = [=](const PrepareContext& c) -> Prepared {
    return {.run = [=, count = element_count(c.shape(1))](const RunContext& r) {
      parallel_for(count, 8 * length, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) look_up(get_int(r.input(1), i), r.out<Element>() + i * length);
      });
    }};
  };
  return {.prepare = prepare, .packed_inputs = packed_inputs};
}

/// `convert` makes an element of the result from one of the panels.
template <class Stored, class Panels, class Convert = std::identity>
Kernel column_kernel(const Node& node, const std::shared_ptr<const Panels>& panels, const Stored* first,
                     Convert convert = {}) {
  using Element = std::remove_cvref_t<std::invoke_result_t<Convert, Stored>>;
  return embedding_kernel<Element>(panels->rows, {0}, [=, view = NodeView(node)](int64_t index, Element* row) {
    const int64_t column = checked_index(view, index, panels->columns);
    const Panel panel = panels->panel_of(column);
    const Stored* next = first + panel.offset + (column - panel.first_column);
    for (int64_t i = 0; i < panels->rows; ++i) row[i] = convert(next[i * panel.stride]);
  });
}

Offer make_column_gather(const KernelRequest& request) {
  const Tensor& table = *request.constant(0);
  if (table.dtype() == DType::f32 && !narrows_exactly(request, table)) {
    const auto panels = shared_panels(request, float32_micro_kernel(), table, request.has_attr("perm_b"));
    return column_kernel(request.node(), panels, panels->data());
  }
  const auto panels = shared_half_panels(request, float32_micro_kernel(), table, request.has_attr("perm_b"));
  const uint16_t* first = panels->at({(*panels)[0], 0});
  if (table.dtype() != DType::f32) return column_kernel(request.node(), panels, first);
  return column_kernel(request.node(), panels, first, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
}

Offer make_block_gather(const KernelRequest& request) {
  enum Input : uint8_t { kFields, kIndex, kScales, kZeroPoints };
  const Tensor *fields = request.constant(kFields), *scales = request.constant(kScales);
  if (fields == nullptr || scales == nullptr ||
      (request.has_input(kZeroPoints) && request.constant(kZeroPoints) == nullptr))
    return refuse("needs a constant table");
  const int64_t bits = request.int_attr("bits", 4), block_size = request.int_attr("block_size", 128);
  if (fields->dtype() != DType::u8 || fields->rank() != 2 || fields->size() == 0 || bits == 2 ||
      request.axis(request.int_attr("gather_axis", 0), 2) != 0 ||
      request.axis(request.int_attr("quantize_axis", 1), 2) != 1)
    return refuse("needs a table in the form of MatMulNBits");
  const int64_t length = fields->shape()[1] * 8 / bits;
  if (block_size % 8 != 0 || block_size > kLargestBlock || length % block_size != 0)
    return refuse("needs rows of whole blocks, each a multiple of 8 up to {}", kLargestBlock);
  const auto table = PackedBlocks::shared_by(request, {.fields = fields,
                                                       .scales = scales,
                                                       .zero_points = request.constant(kZeroPoints),
                                                       .k = length,
                                                       .columns = fields->shape()[0],
                                                       .block_size = block_size,
                                                       .bits = static_cast<int>(bits)});
  std::vector<int> packed{kFields, kScales};
  if (request.has_input(kZeroPoints)) packed.push_back(kZeroPoints);
  return embedding_kernel<float>(length, packed, [table](int64_t index, float* row) {
    // Unlike Gather, it gives zeros for an index that is out of range.
    if (index < -table->columns || index >= table->columns) {
      std::fill_n(row, table->k, 0.0F);
    } else {
      table->dequantize_column(index < 0 ? index + table->columns : index, row);
    }
  });
}

}  // namespace

void add_embedding_kernels(KernelTable& table) {
  table.add({"GatherColumns"}, {"gather.packed", {DType::f32, DType::f16, DType::bf16}, make_column_gather});
  table.add({"com.microsoft::GatherBlockQuantized"}, {"gather.packed", kFloat32, make_block_gather});
}

}  // namespace twinrun::cpu
