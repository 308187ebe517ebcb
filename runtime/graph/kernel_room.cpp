#include "runtime/graph/kernel_room.h"

#include "runtime/core/shape.h"
#include "runtime/core/watch.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {
namespace {

/// An empty tensor costs nothing whatever its other sizes are, but kernels walk along those axes.
void require_room_for_other_axes(const Shape& empty) {
  size_t count = 1;
  for (const int64_t size : empty) {
    if (size == 0) continue;
    require_room(count, size);
    count *= size;
  }
}

}  // namespace

void require_room_for_kernel(const ShapeContext& context) {
  const OpDef& def = *context.node().def;
  if (def.is_view || def.reads_only_shapes) return;
  for (int i = 0; i < context.input_count(); ++i) {
    const std::optional<Shape> shape = context.has_input(i) ? context.type(i).shape() : std::nullopt;
    if (shape && element_count(*shape) == 0) require_room_for_other_axes(*shape);
  }
  for (int i = 0; i < context.output_count(); ++i) {
    if (!context.has_output(i)) continue;
    const Type& type = context.output_type(i);
    if (const std::optional<Shape> shape = type.shape(); shape && type.is_tensor())
      require_room(storage_bytes(type.dtype, *shape));
  }
}

}  // namespace twinrun
