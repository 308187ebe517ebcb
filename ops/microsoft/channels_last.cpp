#include "ops/microsoft/channels_last.h"

#include <algorithm>
#include <numeric>

#include "ops/common/wiring.h"

namespace twinrun {
namespace {

Shape image_axes(const Expansion& e, const Wire* x) {
  if (x->type.rank() < 3) e.fail("'{}' has shape {}; expected rank 3 or more", e.input(0)->name, *x->type.dims);
  Shape axes(x->type.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

Wire* to_channels_first(Expansion& e, Wire* x) {
  if (!x->type.dims) return e.add("Einsum", {x}, {{"equation", std::string("n...c->nc...")}});
  Shape order = image_axes(e, x);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transpose(e, x, std::move(order));
}

Wire* to_channels_last(Expansion& e, Wire* x) {
  if (!x->type.dims) return e.add("Einsum", {x}, {{"equation", std::string("nc...->n...c")}});
  Shape order = image_axes(e, x);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return transpose(e, x, std::move(order));
}

}  // namespace twinrun
