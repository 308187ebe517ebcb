// Extends a KV cache. In a layout whose tokens are outermost, that copies only the new ones.
#include <cstring>

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/layout/strided_copy.h"
#include "ops/attention/cache.h"
#include "runtime/core/buffer.h"
#include "runtime/core/elements.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {
namespace {

/// Appends values of one shape to a past of any length.
class Appender {
 public:
  /// The sizes of `whole` count on all but the growing axis.
  Appender(Shape whole, const Shape& fresh, int axis, DType dtype)
      : whole_(std::move(whole)),
        axis_(axis),
        added_(fresh[axis]),
        copy_(fresh, strides_of(whole_, with_outermost(axis)), strides_of(fresh), byte_width(dtype)) {}

  Tensor operator()(const Tensor& past, const Tensor& fresh) const {
    Shape shape = whole_;
    shape[axis_] = past.shape()[axis_] + added_;
    Tensor whole = Tensor::borrow(past.dtype(), std::move(shape), nullptr);
    extend(whole, past);
    copy_(whole.data(), fresh.data(), past.size());
    return whole;
  }

 private:
  Shape whole_;
  int axis_;
  int64_t added_;
  StridedCopy copy_;
};

/// Throws NotYetKnown unless the past is like the new values in all but its length.
void require_like_fresh(const PrepareContext& c, int past, const Shape& fresh, int axis) {
  Dims dims = c.dims(past);
  dims.at(axis) = fresh.at(axis);
  if (to_shape(dims) != fresh) throw NotYetKnown{};
}

Prepared prepare_concat_in_place(const PrepareContext& c, int axis) {
  const Shape fresh = c.shape(1);
  const std::optional<Shape> whole = c.output_type(0).shape();
  if (!c.type(0).shape()) require_like_fresh(c, 0, fresh, axis);
  return {.run = [append = Appender(whole.value_or(fresh), fresh, axis, c.dtype(0))](const RunContext& r) {
    r.set_output(append(r.input(0), r.input(1)));
  }};
}

/// The general case of AppendToCache, in which each sequence has its own length. `past` may be null.
Tensor copy_with_fresh(const Tensor* past, const Tensor& fresh, const Tensor& starts, int64_t length, Layout layout) {
  const Shape& added = fresh.shape();
  Tensor present = Tensor::borrow(fresh.dtype(), {added[0], added[1], length, added[3]}, nullptr);
  layout == Layout::plain ? TensorStorage::reallocate(present) : allocate_with_room(present);
  const auto width = static_cast<int64_t>(byte_width(fresh.dtype())), row = added[3] * width;
  const Shape to = strides_of(present.shape(), layout), from = past != nullptr ? strides_of(past->shape(), layout) : to;
  parallel_for(added[0] * added[1], length * added[3], [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) {
      const int64_t start = get_int(starts, head / added[1]);
      std::byte* next = static_cast<std::byte*>(present.data()) + head * to[1] * width;
      for (int64_t token = 0; token < length; ++token, next += to[2] * width) {
        if (token < start) {
          std::memcpy(next, static_cast<const std::byte*>(past->data()) + (head * from[1] + token * from[2]) * width,
                      row);
        } else if (token < start + added[2]) {
          std::memcpy(next, static_cast<const std::byte*>(fresh.data()) + (head * added[2] + token - start) * row, row);
        } else {
          std::memset(next, 0, row);
        }
      }
    }
  });
  return present;
}

/// For a plain cache with room for the new tokens. What lies behind them stays, as it does in ONNX Runtime.
void write_into(Tensor& cache, const Tensor& fresh, const Tensor& starts) {
  const Shape& added = fresh.shape();
  const int64_t run = added[2] * added[3];
  parallel_for(added[0] * added[1], run, [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head)
      copy_elements(cache, (head * cache.shape()[kTokenAxis] + get_int(starts, head / added[1])) * added[3], fresh,
                    head * run, run);
  });
}

Prepared prepare_cache_append(const PrepareContext& c, Layout layout) {
  using namespace cache;
  const Shape shape = c.shape(kFresh);
  const bool has_past = c.has_input(kPast);
  if (has_past) require_like_fresh(c, kPast, shape, kTokenAxis);
  if (c.shape(kStarts) != Shape{shape[0]} || element_count(c.shape(kTotal)) != 1) return {};
  const Appender append(shape, shape, kTokenAxis, c.dtype(kFresh));
  return {.run = [=, added = shape[kTokenAxis], batch = shape[0]](const RunContext& r) {
    const Tensor *past = has_past ? &r.input(kPast) : nullptr, &starts = r.input(kStarts);
    const int64_t held = has_past ? past->shape()[kTokenAxis] : 0, total = get_int(r.input(kTotal), 0);
    bool extends_all = has_past && layout != Layout::plain;
    if (total < 0 || total > held + added) return r.decline();
    for (int64_t sequence = 0; sequence < batch; ++sequence) {
      const int64_t start = get_int(starts, sequence);
      if (start < 0 || start > held || start + added > total) return r.decline();
      extends_all = extends_all && start == held;
    }
    if (r.may_overwrite() && total <= held) {
      r.set_output(*past);
      return write_into(r.output(), r.input(kFresh), starts);
    }
    r.set_output(extends_all && batch > 0
                     ? append(*past, r.input(kFresh))
                     : copy_with_fresh(past, r.input(kFresh), starts, std::max(total, held), layout));
  }};
}

Offer make_cache_append(const KernelRequest& request) {
  constexpr Layout kGrowing = with_outermost(kTokenAxis);
  const Layout layout =
      request.has_input(cache::kPast) && request.stored_layout(cache::kPast) == kGrowing ? kGrowing : Layout::plain;
  return Kernel{.prepare = [layout](const PrepareContext& c) { return prepare_cache_append(c, layout); },
                .input_layouts = {Layout::plain, Layout::plain, Layout::plain, layout},
                .output_layout = layout,
                .appends = true,
                .updated_input = layout == Layout::plain && request.has_input(cache::kPast) ? cache::kPast : -1,
                .takes_open_lengths = true};
}

}  // namespace

Kernel make_append_kernel(int axis) {
  return {.name = "copy.append",
          .prepare = [axis](const PrepareContext& c) { return prepare_concat_in_place(c, axis); },
          .input_layouts = {with_outermost(axis)},
          .output_layout = with_outermost(axis),
          .appends = true,
          .takes_open_lengths = true};
}

void add_cache_kernels(KernelTable& table) {
  table.add({"AppendToCache"}, {"copy.append", kFloats, make_cache_append});
}

}  // namespace twinrun::cpu
