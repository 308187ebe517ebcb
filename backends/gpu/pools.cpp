#include "window.h"

namespace twinrun::gpu {
namespace {

Offer offer_pool(const NodeView& node) {
  require_image(node);
  return {"pool", TWINRUN_AS_PRODUCT};
}

Launch pool(Writer& w, const NodeView& node) {
  const Window window(node, node.ints_attr("kernel_shape"));
  const View x = w.view_of(node, 0);
  const bool is_max = node.op() == "MaxPool";
  return w.for_each(node.output().size(), [&](const Code& index) {
    const std::vector<Code> at = w.coordinates(index, node.output().sizes());
    const Code plane = w.let_int(code("$ + $ * $ + $ * $", w.number(x.strides.offset), at[0],
                                      w.number(x.strides.steps[0]), at[1], w.number(x.strides.steps[1])));
    const Code total = w.let("float", is_max ? "-INFINITY" : "0"), terms = w.let("float", "0");
    window.for_each_tap(w, [&](std::span<const Code> tap) {
      const Window::Pixel pixel = window.pixel(w, x.strides, std::span(at).subspan(2), tap);
      w.block(code("if ($)", pixel.is_inside), [&] {
        w.line(is_max ? "$ = larger($, $);" : "$ = $ + $;", total, total,
               w.element(x.source, w.let_int(code("$ + $", plane, pixel.offset))));
      });
      w.line("if ($) ++$;", node.int_attr("count_include_pad", 0) != 0 ? pixel.is_declared : pixel.is_inside, terms);
    });
    w.finish(node, index, is_max ? total : code("$ / $", total, terms));
  });
}

}  // namespace

void add_pools(Operators& operators) {
  for (const char* op : {"AveragePool", "MaxPool"}) operators[op] = {.offer = offer_pool, .core = pool};
}

}  // namespace twinrun::gpu
