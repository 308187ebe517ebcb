// Processors have little arithmetic in 16-bit floats, so such a model is widened. Only a decoder's weights are not.
#include <algorithm>

#include "backends/common/filter_recipe.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/low_precision/convert_simd.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "runtime/core/storage.h"
#include "runtime/graph/kv_cache.h"

namespace twinrun::cpu {
namespace {

Tensor widened_constant(const Node& reader, const Wire& wire) {
  const Tensor& stored = *wire.type.constant();
  Tensor wide = TensorStorage::uninitialized(DType::f32, stored.shape());
  simd::from_16_bits(stored.dtype(), static_cast<const uint16_t*>(stored.data()), wide.values<float>().data(),
                     stored.size());
  const bool wants_recipe = reader.is("Conv") && &wire == reader.input(1) && suits_winograd(reader);
  return wants_recipe ? FilterRecipe::of(stored).attached_to(wide) : wide;
}

bool is_half_matrix(const Wire* wire) { return holds_halves(wire) && is_stored_matrix(wire); }

bool is_plain_product(const Node& node) {
  const NodeView view(node);
  const bool is_plain_gemm = node.is("Gemm") && node.input(0)->type.rank() == 2 && !view.flag_attr("transA") &&
                             view.float_attr("alpha", 1) == 1 && view.float_attr("beta", 1) == 1;
  return (node.is("MatMul") || is_plain_gemm) && node.input(0)->type.rank() > 0 && !node.input(0)->is_constant();
}

bool transposes_half_matrix(const Node& node) { return is_matrix_transpose(node) && is_half_matrix(node.input(0)); }

/// Decoding waits for its weights to come from memory, so it gains all that they are smaller. Null for another node.
Wire* with_half_weights(Patch& p) {
  if (!is_plain_product(p.node())) return nullptr;
  const Node* source = p.input(1)->producer;
  const bool is_transposed = source != nullptr && transposes_half_matrix(*source);
  if ((!is_transposed && !is_half_matrix(p.input(1))) || !has_kv_cache(p.graph())) return nullptr;
  if (is_transposed) p.absorb(*source);
  Attributes attributes;
  if (is_transposed != p.flag_attr("transB")) attributes.emplace_back("perm_b", Shape{1, 0});
  return p.add("twinrun::HalfMatMul",
               {widened(p, p.input(0), {widened_constant}), is_transposed ? source->input(0) : p.input(1),
                p.has_input(2) ? widened(p, p.input(2), {widened_constant}) : nullptr},
               std::move(attributes));
}

}  // namespace

bool transposes_half_weights(const Patch& p) {
  const Wire* result = p.node().output();
  const auto multiplies = [&](const Node* reader) { return is_plain_product(*reader) && reader->input(1) == result; };
  return transposes_half_matrix(p.node()) && result->uses_as_output == 0 &&
         std::ranges::all_of(result->consumers, multiplies) && has_kv_cache(p.graph());
}

Rewrite float16_widening(bool keeps_weights) {
  return half_widening({widened_constant, keeps_weights ? with_half_weights : nullptr});
}

}  // namespace twinrun::cpu
