#include "caches.h"

#include <algorithm>
#include <numeric>

namespace twinrun::python {

/// A cache that a run has returned. It lives as long as the array, or any view of that.
struct HeldCache {
  using Place = std::pair<const void*, size_t>;
  /// By their memory, since an array may come back by way of another library.
  static std::map<Place, std::weak_ptr<const HeldCache>>& all() {
    // Arrays may outlive static objects.
    static auto* const caches = new std::map<Place, std::weak_ptr<const HeldCache>>;
    return *caches;
  }

  /// `front_axis` is the model's axis that the tensor has first.
  HeldCache(Tensor stored, int front_axis, const std::shared_ptr<const HeldCache>& fed)
      : tensor(std::move(stored)),
        front_axis(front_axis),
        shape(tensor.shape()),
        strides(shape.size()),
        source(fed),
        has_source(fed != nullptr) {
    std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
    for (Shape* sizes : {&shape, &strides})
      std::rotate(sizes->begin(), sizes->begin() + 1, sizes->begin() + front_axis + 1);
  }
  HeldCache(const HeldCache&) = delete;
  HeldCache& operator=(const HeldCache&) = delete;
  ~HeldCache() {
    const auto entry = all().find(place());
    if (entry != all().end() && entry->second.expired()) all().erase(entry);
  }

  Place place() const { return {tensor.data(), tensor.byte_size()}; }
  bool has_replaced_source() const { return has_source && source.expired(); }

  Tensor tensor;
  int front_axis;
  /// Of the array.
  Shape shape, strides;
  /// The one that was fed to the run.
  std::weak_ptr<const HeldCache> source;
  bool has_source;
};

namespace {

/// Copying less takes no time to speak of.
constexpr size_t kLeastGrowingBytes = 1 << 20;

std::shared_ptr<const HeldCache> cache_behind(nb::handle object) {
  nb::ndarray<nb::ro, nb::device::cpu> array;
  if (!nb::try_cast(object, array, /*convert=*/false) || !array.is_valid()) return nullptr;
  const auto entry = HeldCache::all().find({array.data(), array.nbytes()});
  std::shared_ptr<const HeldCache> cache = entry != HeldCache::all().end() ? entry->second.lock() : nullptr;
  if (!cache || array.dtype() != numpy_dtype(cache->tensor.dtype()) ||
      !std::ranges::equal(std::span(array.shape_ptr(), array.ndim()), cache->shape))
    return nullptr;
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    if (cache->shape[axis] > 1 && array.stride(axis) != cache->strides[axis]) return nullptr;
  }
  return cache;
}

nb::object array_of(const std::shared_ptr<const HeldCache>& cache) {
  using Owner = std::shared_ptr<const HeldCache>;
  const nb::capsule owner(new Owner(cache), [](void* pointer) noexcept { delete static_cast<Owner*>(pointer); });
  HeldCache::all().emplace(cache->place(), cache);
  return nb::ndarray<nb::numpy>(const_cast<void*>(cache->tensor.data()), cache->shape.size(),
                                reinterpret_cast<const size_t*>(cache->shape.data()), owner, cache->strides.data(),
                                *numpy_dtype(cache->tensor.dtype()))
      .cast();
}

nb::object with_axis_moved(const nb::object& array, int from, int to) {
  return from == to ? array : nb::module_::import_("numpy").attr("moveaxis")(array, from, to);
}

}  // namespace

FedCaches::FedCaches(const Session& session, nb::handle feed) : session_(&session), feed_(feed) {
  size_t bytes = 0;
  bool is_replacing = false;
  for (const GrowingCache& port : session.caches()) {
    const char* name = session.inputs()[port.input].name.c_str();
    const bool is_given = nb::isinstance<nb::dict>(feed) && nb::borrow<nb::dict>(feed).contains(name);
    std::shared_ptr<const HeldCache>& cache = fed_.emplace_back(is_given ? cache_behind(feed[name]) : nullptr);
    // It may come from another model.
    if (cache && std::ssize(cache->shape) <= port.axis) cache = nullptr;
    if (!cache) continue;
    bytes += cache->tensor.byte_size();
    is_replacing = is_replacing || cache->has_replaced_source() || cache->front_axis > 0;
  }
  grow_ = is_replacing && bytes >= kLeastGrowingBytes && std::ranges::count(fed_, nullptr) == 0;
}

Inputs FedCaches::inputs() const {
  Inputs caches;
  for (size_t i = 0; grow_ && i < fed_.size(); ++i) {
    const HeldCache& cache = *fed_[i];
    const int axis = session_->caches()[i].axis;
    const Port& port = session_->inputs()[session_->caches()[i].input];
    if (cache.front_axis != axis) {
      caches[port.name] = to_value(with_axis_moved(array_of(fed_[i]), axis, 0), port);
    } else if (cache.has_replaced_source()) {
      caches[port.name] = cache.tensor;
    } else {
      // Without its owner, the tensor has no room to grow into, and is copied.
      caches[port.name] = Tensor::borrow(cache.tensor.dtype(), cache.tensor.shape(), cache.tensor.data());
    }
  }
  return to_inputs(feed_, session_->inputs(), std::move(caches));
}

nb::list FedCaches::to_python(const std::vector<Value>& outputs, const std::vector<size_t>& positions) const {
  const std::vector<GrowingCache>& ports = session_->caches();
  nb::list results;
  for (const size_t position : positions) {
    const Value& value = outputs[position];
    const auto port = std::ranges::find(ports, position, &GrowingCache::output);
    if (port == ports.end()) {
      results.append(python::to_python(value));
      continue;
    }
    const int front_axis = grow_ ? port->axis : 0;
    const bool can_view = numpy_dtype(value.dtype()) && value.tensor().size() > 0;
    results.append(
        can_view ? array_of(std::make_shared<const HeldCache>(value.tensor(), front_axis, fed_[port - ports.begin()]))
                 : with_axis_moved(python::to_python(value), 0, front_axis));
  }
  return results;
}

}  // namespace twinrun::python
