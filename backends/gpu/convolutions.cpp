// Conv and FusedConv. The windows are read where the image lies, and are never written out.
#include "tiles.h"
#include "window.h"

namespace twinrun::gpu {
namespace {

Offer offer_conv(const NodeView& node) {
  require_image(node);
  return {"conv", TWINRUN_AS_PRODUCT};
}

class Convolution {
 public:
  Convolution(Writer& w, const NodeView& node)
      : w_(w),
        node_(node),
        x_(w.view_of(node, 0)),
        filters_(w.view_of(node, 1)),
        weights_(filters_.strides.axes(1, filters_.strides.rank())),
        window_(node, weights_.axes(1, weights_.rank()).sizes),
        groups_(node.int_attr("group", 1)),
        group_filters_(node.output().shape[1] / groups_) {}

  /// With fewer filters in a group, a tile would be mostly padding.
  Launch write() { return group_filters_ >= 8 ? in_tiles() : directly(); }

 private:
  int64_t channels() const { return weights_.sizes[0]; }

  Code weight(const Code& filter, const Code& depth) {
    return w_.element(filters_.source,
                      w_.let_int(code("$ + $ * $ + $", w_.number(filters_.strides.offset), filter,
                                      w_.number(filters_.strides.steps[0]), w_.place(depth, weights_))));
  }

  Code plane(const Code& image, const Code& channel) {
    return code("$ + $ * $ + ($) * $", w_.number(x_.strides.offset), image, w_.number(x_.strides.steps[0]), channel,
                w_.number(x_.strides.steps[1]));
  }

  Code padded_input(const Code& start, std::span<const Code> at, std::span<const Code> tap) {
    const Window::Pixel pixel = window_.pixel(w_, x_.strides, at, tap);
    const Code element = w_.let("float", "0");
    w_.block(code("if ($)", pixel.is_inside), [&] {
      w_.line("$ = $;", element, w_.element(x_.source, w_.let_int(code("$ + $", start, pixel.offset))));
    });
    return element;
  }

  void finish(const Code& index, const Code& filter, const Code& sum) {
    const Code biased = node_.has_input(2) ? code("$ + $", sum, w_.element(node_.raw().inputs[2], filter)) : sum;
    w_.finish(node_, index, fused_epilogue(w_, node_, index, biased));
  }

  /// A column is one output pixel of one image.
  Code window_element(const Code& group, const Code& column, const Code& depth) {
    const auto is_one = [](int64_t size) { return size == 1; };
    Strides pixels = x_.strides;
    pixels.sizes[1] = 1;
    if (product(window_.taps) == 1 && window_.input == window_.output && std::ranges::all_of(window_.strides, is_one)) {
      return w_.element(x_.source, w_.let_int(code("$ + ($ * $ + $) * $", w_.place(column, pixels), group,
                                                   w_.number(channels()), depth, w_.number(pixels.steps[1]))));
    }
    Sizes columns = window_.output;
    columns.insert(columns.begin(), pixels.sizes[0]);
    const std::vector<Code> at = w_.coordinates(column, columns), tap = w_.coordinates(depth, weights_.sizes);
    return padded_input(plane(at[0], code("$ * $ + $", group, w_.number(channels()), tap[0])), std::span(at).subspan(1),
                        std::span(tap).subspan(1));
  }

  Launch in_tiles() {
    Code group, first_filter;
    Strides pixels = Strides::dense(node_.output().sizes());
    pixels.sizes[1] = 1;
    const auto filter_of = [&](const Code& row) { return w_.let_int(code("$ + $", first_filter, row)); };
    const auto finish_sum = [&](const Code& row, const Code& column, const Code& sum) {
      const Code filter = filter_of(row);
      finish(w_.let_int(code("$ + $ * $", w_.place(column, pixels), filter, w_.number(pixels.steps[1]))), filter, sum);
    };
    return multiply_in_tiles(
        w_, {.matrices = groups_,
             .rows = group_filters_,
             .depth = product(weights_.sizes),
             .start =
                 [&](const Code& matrix) {
                   first_filter = w_.let_int(code("$ * $", group = matrix, w_.number(group_filters_)));
                 },
             .a = {[&](const Code& row, const Code& depth) { return weight(filter_of(row), depth); }, true},
             .parts = {
                 {product(pixels.sizes),
                  {[&](const Code& column, const Code& depth) { return window_element(group, column, depth); }, false},
                  finish_sum}}});
  }

  Launch directly() {
    return w_.for_each(node_.output().size(), [&](const Code& index) {
      const std::vector<Code> at = w_.coordinates(index, node_.output().sizes());
      const Code count = w_.number(channels()),
                 first = w_.let_int(code("$ / $ * $", at[1], w_.number(group_filters_), count));
      const Code sum = w_.let("float", "0"), depth = w_.let_int("0");
      w_.loop("0", count, "1", [&](const Code& channel) {
        const Code start = w_.let_int(plane(at[0], code("$ + $", first, channel)));
        window_.for_each_tap(w_, [&](std::span<const Code> tap) {
          const Code input = padded_input(start, std::span(at).subspan(2), tap);
          w_.line("$ = fma($, $, $);", sum, input, weight(at[1], w_.let_int(depth + "++")), sum);
        });
      });
      finish(index, at[1], sum);
    });
  }

  Writer& w_;
  const NodeView& node_;
  View x_, filters_;
  /// Those of one filter.
  Strides weights_;
  Window window_;
  int64_t groups_, group_filters_;
};

Offer offer_conv_transpose(const NodeView& node) {
  require(node.attribute("output_shape") == nullptr && !node.string_attr("auto_pad", "").starts_with("SAME"),
          "it needs its pads stated");
  return offer_conv(node);
}

/// Each output pixel gathers from the input pixels whose windows cover it.
Launch conv_transpose(Writer& w, const NodeView& node) {
  const View x = w.view_of(node, 0), filters = w.view_of(node, 1);
  const Window window(node, filters.strides.axes(2, filters.strides.rank()).sizes);
  const int64_t channels = x.strides.sizes[1] / node.int_attr("group", 1);
  return w.for_each(node.output().size(), [&](const Code& index) {
    const std::vector<Code> at = w.coordinates(index, node.output().sizes());
    const std::vector<Code> filter = w.coordinates(at[1], {1, filters.strides.sizes[1]});
    const Code sum = w.let("float", "0"), count = w.number(channels),
               first = w.let_int(code("$ * $", filter[0], count));
    window.for_each_tap(w, [&](std::span<const Code> tap) {
      Code pixel = code("$ + $ * $", w.number(x.strides.offset), at[0], w.number(x.strides.steps[0])), is_hit = "true";
      Code weight = code("$ + $ * $", w.number(filters.strides.offset), filter[1], w.number(filters.strides.steps[1]));
      for (size_t axis = 0; axis < tap.size(); ++axis) {
        const Code stride = w.number(window.strides[axis]);
        const Code spread = w.let_int(code("$ + $ - $ * $", at[axis + 2], w.number(window.before[axis]), tap[axis],
                                           w.number(window.dilations[axis])));
        is_hit +=
            code(" && $ % $ == 0 && (uint)($ / $) < $", spread, stride, spread, stride, w.number(window.input[axis]));
        pixel += code(" + $ / $ * $", spread, stride, w.number(x.strides.steps[axis + 2]));
        weight += code(" + $ * $", tap[axis], w.number(filters.strides.steps[axis + 2]));
      }
      w.block(code("if ($)", is_hit), [&] {
        const Code x_start = w.let_int(pixel), filter_start = w.let_int(weight);
        w.loop(first, code("$ + $", first, count), "1", [&](const Code& channel) {
          const Code input =
              w.element(x.source, w.let_int(code("$ + $ * $", x_start, channel, w.number(x.strides.steps[1]))));
          const Code factor = w.element(
              filters.source, w.let_int(code("$ + $ * $", filter_start, channel, w.number(filters.strides.steps[0]))));
          w.line("$ = fma($, $, $);", sum, input, factor, sum);
        });
      });
    });
    w.finish(node, index, node.has_input(2) ? code("$ + $", sum, w.element(node.raw().inputs[2], at[1])) : sum);
  });
}

}  // namespace

void add_convolutions(Operators& operators) {
  for (const char* op : {"Conv", "twinrun::FusedConv"})
    operators[op] = {.offer = offer_conv,
                     .core = [](Writer& w, const NodeView& node) { return Convolution(w, node).write(); }};
  operators["ConvTranspose"] = {.offer = offer_conv_transpose, .core = conv_transpose};
}

}  // namespace twinrun::gpu
