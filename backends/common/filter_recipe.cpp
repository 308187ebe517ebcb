#include "backends/common/filter_recipe.h"

#include <algorithm>
#include <functional>

#include "runtime/core/elements.h"
#include "runtime/core/storage.h"

namespace twinrun {
namespace {

/// The deleter of an owner, which is the one part of it that can be asked for by its type.
struct Attachment {
  void operator()(const void* /*elements*/) const {}

  Tensor made;
  FilterRecipe recipe;
};

}  // namespace

FilterRecipe FilterRecipe::of(const Tensor& filters) {
  const auto* attached = std::get_deleter<Attachment>(TensorStorage::owner(filters));
  // A view has the same owner.
  if (attached != nullptr && attached->made.shape() == filters.shape()) return attached->recipe;
  return {filters, std::vector<double>(filters.shape()[0], 1)};
}

FilterRecipe FilterRecipe::times(std::span<const double> more_factors) const {
  FilterRecipe product = *this;
  std::ranges::transform(factors, more_factors, product.factors.begin(), std::multiplies());
  return product;
}

Tensor FilterRecipe::make() const {
  Tensor wide = stored.dtype() == DType::f32 ? stored : converted(stored, DType::f32);
  if (std::ranges::all_of(factors, [](double factor) { return factor == 1; })) return wide;
  Tensor scaled = TensorStorage::uninitialized(DType::f32, wide.shape());
  const int64_t each = wide.size() / std::ssize(factors);
  for (int64_t filter = 0; filter < std::ssize(factors); ++filter) {
    std::ranges::transform(wide.values<float>().subspan(filter * each, each),
                           scaled.values<float>().begin() + filter * each,
                           [&](float weight) { return static_cast<float>(weight * factors[filter]); });
  }
  return scaled;
}

Tensor FilterRecipe::attached_to(Tensor made) const {
  TensorStorage::adopt(made, made.data(), std::shared_ptr<const void>(made.data(), Attachment{made, *this}));
  return made;
}

}  // namespace twinrun
