#include "runtime/graph/bounded.h"

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"

namespace twinrun {

Value with_tensors(const Value& value, const std::function<Tensor(const Tensor&)>& change) {
  switch (value.kind()) {
    case Value::Kind::none: return value;
    case Value::Kind::tensor: return change(value.tensor());
    case Value::Kind::map: return Value::map(value.map_keys(), change(value.map_values()));
    case Value::Kind::sequence: break;
  }
  std::vector<Value> items;
  for (const Value& item : value.items()) items.push_back(with_tensors(item, change));
  const DType dtype = items.empty() ? change(Tensor(value.dtype(), {0})).dtype() : DType::undefined;
  return Value::sequence(std::move(items), dtype);
}

Value uniform_radii(const Value& value, double radius) {
  return with_tensors(value, [&](const Tensor& tensor) {
    if (radius == 0) return Tensor(radius_type(tensor.dtype()), tensor.shape());
    return broadcast_to(tensor_from(radius_type(tensor.dtype()), {}, {radius}), tensor.shape());
  });
}

Balls::Balls(const Bounded& bounded, const Shape& shape) : size_(element_count(shape)) {
  const Tensor& tensor = bounded.value.tensor();
  if (tensor.size() == 1) step_ = 0;
  const auto spread = [&](const Tensor& from) { return step_ == 0 ? from : broadcast_to(from, shape); };
  const bool fits_float32 = tensor.dtype() == DType::f32 || bit_width(tensor.dtype()) <= 16;
  values_ = spread(converted(tensor, fits_float32 ? DType::f32 : DType::f64));
  if (bounded.radii.is_tensor()) radii_ = spread(converted(bounded.radii.tensor(), values_.dtype()));
}

bool Balls::read(int64_t first, int64_t count, double* mids, double* radii) const {
  visit([&](const auto* from, const auto* from_radii) {
    step_ == 0 ? std::fill_n(mids, count, *from) : std::copy_n(from + first, count, mids);
    step_ == 0 || from_radii == nullptr ? std::fill_n(radii, count, radius(0))
                                        : std::copy_n(from_radii + first, count, radii);
  });
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t i = 0; i < count; ++i) total += mids[i] + radii[i];
  return std::isfinite(total);
}

BallWriter::BallWriter(DType dtype, const Shape& shape)
    : values_(TensorStorage::uninitialized(dtype, shape)),
      radii_(TensorStorage::uninitialized(radius_type(dtype), shape)),
      largest_(Rounding(dtype).largest) {}

bool BallWriter::set(int64_t first, std::span<const double> mids, std::span<const double> radii) {
  const auto count = std::ssize(mids);
  double total = values_.dtype() == DType::f32 ? 0 : kOpen;
  if (values_.dtype() == DType::f32) {
    float* __restrict to = values_.values<float>().data() + first, * __restrict to_radii =
                                                                       radii_.values<float>().data() + first;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < count; ++i) {
      to[i] = static_cast<float>(mids[i]);
      to_radii[i] = static_cast<float>(radii[i] * kOutward);
      total += std::abs(mids[i]) + radii[i];
    }
  }
  if (total < largest_) return true;
  bool are_finite = true;
  for (int64_t i = 0; i < count; ++i) {
    set(first + i, {mids[i], radii[i]});
    are_finite = are_finite && std::isfinite(mids[i] + radii[i]);
  }
  return are_finite;
}

void BallWriter::set_slowly(int64_t position, double mid, double radius) {
  set_double(values_, position, mid);
  set_double(radii_, position, radius);
}

}  // namespace twinrun
