// Lets the kernels of one plan, or of the branches of one If, share weights that they would pack alike, as tied
// embeddings are.
#pragma once

#include <memory>

#include "backends/cpu/low_precision/half_panels.h"
#include "runtime/execution/backend.h"

namespace twinrun::cpu {

/// `form` tells all that `pack` depends on, beside the elements of `stored`. Those constants all exist before the
/// first kernel does, so no two of them have had one address.
template <class Packed, class Pack>
std::shared_ptr<const Packed> shared_weights(const KernelRequest& request, const Tensor& stored, std::string_view form,
                                             const Pack& pack) {
  if (request.terms().shared_weights == nullptr) return pack();
  std::weak_ptr<const void>& known =
      request.terms().shared_weights->packed[message("{} {}", reinterpret_cast<uintptr_t>(stored.data()), form)];
  if (const std::shared_ptr<const void> packed = known.lock()) return std::static_pointer_cast<const Packed>(packed);
  std::shared_ptr<const Packed> packed = pack();
  known = packed;
  return packed;
}

/// Whether embeddings are looked up in the panels of this matrix, which must then be those for float32.
bool holds_embeddings(const Wire& weights);

/// Whether a large matrix of float32 is packed in bfloat16, since that holds all its numbers exactly. So it is where a
/// checkpoint of bfloat16 has been exported in float32, and a decoder then reads half as much for each token.
bool narrows_exactly(const KernelRequest& request, const Tensor& stored);

PanelLayout layout_of_stored(const MicroKernel& kernel, const Tensor& stored, bool is_transposed);

/// The panels of a constant matrix. Those of embeddings are filled only when the plan is complete.
std::shared_ptr<const PackedMatrix> shared_panels(const KernelRequest& request, const MicroKernel& kernel,
                                                  const Tensor& stored, bool is_transposed);
std::shared_ptr<const HalfPanels> shared_half_panels(const KernelRequest& request, const MicroKernel& kernel,
                                                     const Tensor& stored, bool is_transposed);

}  // namespace twinrun::cpu
