// Operators on the boxes of an object detector.
#include "ops/common/op.h"
#include "ops/vision/interpolation.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

/// Sets the output to [regions, channels, height, width].
void describe_regions(ShapeContext& c, int64_t numbers_per_region, const Shape& pooled) {
  if (pooled.size() != 2 || pooled[0] < 1 || pooled[1] < 1)
    c.fail("the pooled shape is {}; expected two sizes above 0", pooled);
  c.require_same_type({0, 1});
  c.set_dims(0, {Dim::symbol(), Dim::symbol(), pooled[0], pooled[1]});
  c.require_rank(0, 4);
  c.require_dims(1, {Dim::symbol(), numbers_per_region});
  c.set_dims(0, {c.dim(1, 0), c.dim(0, 1), pooled[0], pooled[1]});
}

/// The first channel of the image that a region lies in, counted through the whole batch.
int64_t first_channel(const ShapeContext& c, double item) {
  const Shape x = c.shape(0);
  if (!(item >= 0 && item < static_cast<double>(x[0])))
    c.fail("the batch index {} is out of range for {} images", item, x[0]);
  return static_cast<int64_t>(item) * x[1];
}

bool takes_maximum(const NodeView& node) { return node.choice_attr("mode", {"avg", "max"}) == 1; }

bool shifts_half_pixel(const NodeView& node) {
  return node.opset() >= 16 &&
         node.choice_attr("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
}

void roi_align_shape(ShapeContext& c) {
  takes_maximum(c);
  shifts_half_pixel(c);
  c.require_type(2, {DType::i64});
  describe_regions(c, 4, {c.int_attr("output_height", 1), c.int_attr("output_width", 1)});
  c.require_dims(2, {c.dim(1, 0)});
}

/// For each bin of a region along one axis, the taps of each of its samples. A sample outside the image has none.
std::vector<std::vector<Taps>> bin_samples(const NodeView& node, double from, double to, int64_t bins, int64_t length) {
  constexpr double kMostSamples = 1 << 14;
  const double scale = node.float_attr("spatial_scale", 1), size = static_cast<double>(length);
  const bool shifts = shifts_half_pixel(node);
  const double start = from * scale - (shifts ? 0.5 : 0), extent = (to - from) * scale;
  if (!std::isfinite(extent)) return std::vector(bins, std::vector(1, Taps{{0, kNaN}}));
  const double bin_size = (shifts ? extent : std::max(extent, 1.0)) / static_cast<double>(bins);
  const int64_t ratio = node.int_attr("sampling_ratio", 0);
  const double count = ratio > 0 ? static_cast<double>(ratio) : std::max(0.0F, std::ceil(static_cast<float>(bin_size)));
  if (count > kMostSamples)
    node.fail("a bin would take {} samples along one axis; the limit is {}", count, kMostSamples);
  require_room(bins, static_cast<size_t>(count) * sizeof(Taps));
  std::vector<std::vector<Taps>> samples(bins);
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int i = 0; i < count; ++i) {
      const double x = start + (static_cast<double>(bin) + (i + 0.5) / count) * bin_size;
      samples[bin].push_back(x < -1 || x > size ? Taps{} : Filter().taps_around(std::max(0.0, std::min(x, size - 1))));
    }
  }
  return samples;
}

/// The maximum is that of the four weighted corners of each sample, as in the standard's example and ONNX Runtime.
double pooled_samples(const std::vector<Taps>& samples, const double* plane, bool wants_maximum) {
  if (samples.empty()) return 0;
  double sum = 0, most = -kInfinity;
  for (const Taps& taps : samples) {
    sum += weighted_sum(taps, plane);
    if (taps.size() < 4) most = max_or_nan(most, 0);
    for (const Tap& tap : taps) most = max_or_nan(most, tap.weight * plane[tap.position]);
  }
  return wants_maximum ? most : sum / static_cast<double>(samples.size());
}

void roi_align_reference(ReferenceContext& c) {
  std::vector<double> y(c.output().size());
  if (y.empty()) return;
  const Shape image = c.shape(0), pooled = c.output_shape();
  const std::vector<double> x = c.doubles(0), boxes = c.doubles(1), items = c.doubles(2);
  const int64_t channels = image[1], plane = image[2] * image[3], bins = pooled[2] * pooled[3];
  const bool wants_maximum = takes_maximum(c);
  for (int64_t region = 0; region < pooled[0]; ++region) {
    const double* source = x.data() + first_channel(c, items[region]) * plane;
    const double* box = &boxes[region * 4];
    const auto rows = bin_samples(c, box[1], box[3], pooled[2], image[2]);
    const auto columns = bin_samples(c, box[0], box[2], pooled[3], image[3]);
    for (int64_t bin = 0; bin < bins; ++bin) {
      require_room(rows.front().size(), columns.front().size() * sizeof(Taps));
      std::vector<Taps> samples;
      for (const Taps& row : rows[bin / pooled[3]]) {
        for (const Taps& column : columns[bin % pooled[3]]) {
          samples.push_back(with_next_axis(with_next_axis({{0, 1}}, row, image[2]), column, image[3]));
        }
      }
      for (int64_t channel = 0; channel < channels; ++channel) {
        check_limits();
        y[(region * channels + channel) * bins + bin] =
            pooled_samples(samples, source + channel * plane, wants_maximum);
      }
    }
  }
  c.store(0, y);
}

struct CellRange {
  int64_t begin, end;
};

/// The cells that each bin of a region touches along one axis. The region includes both of its ends.
std::vector<CellRange> bin_cells(const NodeView& node, double from, double to, int64_t bins, int64_t length) {
  if (!std::isfinite(to - from)) node.fail("a region runs from {} to {}; expected finite coordinates", from, to);
  const auto cell = [&](double x) -> double {
    return std::round(static_cast<float>(x * node.float_attr("spatial_scale", 1)));
  };
  const double start = cell(from), extent = std::max(cell(to) - start + 1, 1.0);
  const auto edge = [&](int64_t bin) { return static_cast<double>(bin) * extent / static_cast<double>(bins); };
  const auto within = [&](double x) {
    return x > 0 ? static_cast<int64_t>(std::min(x, static_cast<double>(length))) : 0;
  };
  std::vector<CellRange> ranges(bins);
  for (int64_t bin = 0; bin < bins; ++bin) {
    ranges[bin] = {within(start + std::floor(edge(bin))), within(start + std::ceil(edge(bin + 1)))};
  }
  return ranges;
}

/// A bin outside the image gives 0.
double largest_in(const double* plane, int64_t width, CellRange rows, CellRange columns) {
  if (rows.begin >= rows.end || columns.begin >= columns.end) return 0;
  double most = -kInfinity;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t column = columns.begin; column < columns.end; ++column)
      most = max_or_nan(most, plane[row * width + column]);
  }
  return most;
}

void max_roi_pool_reference(ReferenceContext& c) {
  if (c.output().size() == 0) return;
  const Shape image = c.shape(0), pooled = c.output_shape();
  const std::vector<double> x = c.doubles(0), boxes = c.doubles(1);
  std::vector<double> y;
  for (int64_t region = 0; region < pooled[0]; ++region) {
    const double* box = &boxes[region * 5];
    const int64_t first = first_channel(c, box[0]);
    const std::vector<CellRange> rows = bin_cells(c, box[2], box[4], pooled[2], image[2]);
    const std::vector<CellRange> columns = bin_cells(c, box[1], box[3], pooled[3], image[3]);
    for (int64_t channel = first; channel < first + image[1]; ++channel) {
      const double* plane = x.data() + channel * image[2] * image[3];
      for (CellRange row : rows) {
        for (CellRange column : columns) y.push_back(largest_in(plane, image[3], row, column));
      }
    }
  }
  c.store(0, y);
}

constexpr int kMostBoxes = 2, kOverlapLimit = 3, kLeastScore = 4;

void suppression_shape(ShapeContext& c) {
  c.set_type(0, Type::tensor(DType::i64, Dims{Dim::symbol(), 3}));
  const int64_t format = c.int_attr("center_point_box", 0);
  if (format != 0 && format != 1) c.fail("center_point_box is {}; expected 0 or 1", format);
  for (int input : {1, kOverlapLimit, kLeastScore}) c.require_type(input, kFloats);
  c.require_type(kMostBoxes, {DType::i64});
  c.require_dims(0, {Dim::symbol(), Dim::symbol(), 4});
  c.require_dims(1, {c.dim(0, 0), Dim::symbol(), c.dim(0, 1)});
}

struct Interval {
  double low, high;
  double length() const { return high - low; }
  double shared_with(const Interval& other) const {
    return std::max(0.0, std::min(high, other.high) - std::max(low, other.low));
  }
};

struct Box {
  Interval x, y;

  /// Intersection over union, in float32 like its threshold, so that the two can be equal.
  float overlap(const Box& other) const {
    const double shared = x.shared_with(other.x) * y.shared_with(other.y);
    const double both = x.length() * y.length() + other.x.length() * other.y.length() - shared;
    return shared > 0 ? static_cast<float>(shared / both) : 0;
  }
};

std::vector<Box> boxes_of(const ShapeContext& c) {
  const bool is_centred = c.flag_attr("center_point_box");
  const auto interval = [&](double a, double b) {
    return is_centred ? Interval{a - b / 2, a + b / 2} : Interval{std::min(a, b), std::max(a, b)};
  };
  const std::vector<double> v = c.doubles(0);
  std::vector<Box> boxes;
  for (size_t i = 0; i < v.size(); i += 4) boxes.push_back({interval(v[i], v[i + 2]), interval(v[i + 1], v[i + 3])});
  return boxes;
}

/// Best first, and of equal scores the earlier first. A NaN is never a candidate.
std::vector<int64_t> ranked_candidates(std::span<const double> scores, std::optional<double> threshold) {
  std::vector<int64_t> order;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (threshold ? scores[i] > *threshold : !std::isnan(scores[i])) order.push_back(i);
  }
  std::ranges::sort(order,
                    [&](int64_t a, int64_t b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
  return order;
}

void suppression_reference(ReferenceContext& c) {
  const int64_t most = c.has_input(kMostBoxes) ? c.int_scalar(kMostBoxes) : 0;
  const double limit = c.has_input(kOverlapLimit) ? c.scalar(kOverlapLimit) : 0;
  if (!(limit >= 0 && limit <= 1)) c.fail("iou_threshold is {}; expected 0 to 1", limit);
  const auto least_score = c.has_input(kLeastScore) ? std::optional(c.scalar(kLeastScore)) : std::nullopt;
  const std::vector<Box> all_boxes = boxes_of(c);
  const std::vector<double> scores = c.doubles(1);
  const int64_t classes = c.shape(1)[1], count = c.shape(1)[2];
  std::vector<int64_t> selected;
  for (int64_t row = 0; row * count < std::ssize(scores); ++row) {
    const Box* boxes = &all_boxes[row / classes * count];
    std::vector<Box> kept;
    for (int64_t i : ranked_candidates(std::span(scores).subspan(row * count, count), least_score)) {
      if (std::ssize(kept) >= most) break;
      if (std::ranges::any_of(kept, [&](const Box& box) { return box.overlap(boxes[i]) > limit; })) continue;
      kept.push_back(boxes[i]);
      selected.insert(selected.end(), {row / classes, row % classes, i});
    }
  }
  c.set_output(0, Tensor::of({std::ssize(selected) / 3, 3}, selected));
}

}  // namespace

void add_detection_ops(OpRegistry& ops) {
  OpDef roi_align{.name = "RoiAlign",
                  .since = 10,
                  .inputs = {3},
                  .attributes = "mode output_height output_width sampling_ratio spatial_scale",
                  .types = kFloats,
                  .shape = roi_align_shape,
                  .reference = roi_align_reference};
  ops.add(roi_align);
  roi_align.since = 16;
  roi_align.attributes = "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale";
  ops.add(roi_align);
  ops.add({.name = "MaxRoiPool",
           .inputs = {2},
           .attributes = "pooled_shape spatial_scale",
           .types = kFloats,
           .shape = [](ShapeContext& c) { describe_regions(c, 5, c.ints_attr("pooled_shape")); },
           .reference = max_roi_pool_reference});
  ops.add({.name = "NonMaxSuppression",
           .since = 10,
           .inputs = {2, 5},
           .attributes = "center_point_box",
           .types = kFloats,
           .shape = suppression_shape,
           .reference = suppression_reference});
}

}  // namespace twinrun
