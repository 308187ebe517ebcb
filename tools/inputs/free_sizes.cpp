#include "tools/inputs/free_sizes.h"

#include <algorithm>

#include "api/model_access.h"
#include "runtime/core/shape.h"
#include "tools/inputs/axis_roles.h"
#include "tools/inputs/shape_trial.h"

namespace twinrun {
namespace {

/// The search gives up after this many trials, or once it has applied this many shape rules.
constexpr size_t kMostTrials = 300, kMostRules = 300'000;
constexpr int64_t kLeastImageSide = 8;

/// The first is the usual one.
Shape sizes_for(AxisRole role) {
  switch (role) {
    case AxisRole::image: return {224, 256, 384, 512, 640, 1024, 128, 64, 32};
    case AxisRole::audio: return {16000, 48000, 4096, 1024, 512, 256};
    case AxisRole::past: return {32, 0};
    case AxisRole::channels: return {3, 1, 4};
    case AxisRole::batch: return {1, 2, 32, 16000};
    default: return {32, 64, 128, 256, 1024, 16000, 8, 2};
  }
}

/// One size to pick: all the axes of one name, or one axis that has none.
struct FreeSize {
  AxisRole role = AxisRole::sequence;
  std::vector<std::pair<size_t, size_t>> axes;  ///< An input, and an axis of it.
};

class SizeSearch {
 public:
  SizeSearch(const Model& model, std::vector<FreeSize> free, InputShapes shapes)
      : ports_(model.inputs()), graph_(graph_of(model)), free_(std::move(free)), shapes_(std::move(shapes)) {
    for (const FreeSize& size : free_) set(shapes_, size, sizes_for(size.role)[0]);
    add_up_totals(shapes_);
  }

  /// If no sizes are accepted, the usual ones show best what fails. Some models' branches suit no sizes at once.
  InputShapes run() {
    InputShapes found = shapes_;
    for (const bool enters_branches : {false, true}) {
      enters_branches_ = enters_branches;
      if (!search()) break;
      found = shapes_;
    }
    return found;
  }

 private:
  using Group = std::vector<const FreeSize*>;

  /// Keeps each change that gets the shapes past more nodes.
  bool search() {
    best_ = try_shapes(graph_, shapes_, enters_branches_);
    while (!best_.is_accepted) {
      // A size of 1 broadcasts against anything, so it would often get further without being what the model wants.
      if (!improve(/*tries_one=*/false) && !improve(/*tries_one=*/true)) return false;
    }
    return true;
  }

  static void set(InputShapes& shapes, const FreeSize& size, int64_t value) {
    for (const auto& [input, axis] : size.axes) (*shapes[input])[axis] = value;
  }

  /// The size of the first axis that has the role, whether it is free or given.
  std::optional<int64_t> first_size(const InputShapes& shapes, AxisRole role) const {
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (!shapes[i] || !ports_[i].shape || ports_[i].shape->size() != shapes[i]->size()) continue;
      for (size_t axis = 0; axis < shapes[i]->size(); ++axis) {
        if ((*ports_[i].shape)[axis].size < 0 && role_of(ports_[i], axis) == role) return (*shapes[i])[axis];
      }
    }
    return std::nullopt;
  }

  int64_t new_tokens(const InputShapes& shapes) const {
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (shapes[i] && shapes[i]->size() > 1 && mentions(ports_[i].name, {"input_ids", "embeds"}))
        return (*shapes[i])[1];
    }
    return first_size(shapes, AxisRole::sequence).value_or(1);
  }

  /// A decoder's mask covers the past tokens and the new ones. If its length is given, the past takes up the rest.
  void add_up_totals(InputShapes& shapes) const {
    const Group totals = group_of(AxisRole::total);
    const std::optional<int64_t> total = first_size(shapes, AxisRole::total), past = first_size(shapes, AxisRole::past);
    if (!total || !past) return;
    const int64_t fresh = new_tokens(shapes);
    for (const FreeSize* size : totals) set(shapes, *size, checked_add(*past, fresh));
    if (!totals.empty()) return;
    for (const FreeSize* size : group_of(AxisRole::past)) set(shapes, *size, std::max<int64_t>(0, *total - fresh));
  }

  Group group_of(AxisRole role) const {
    Group group;
    for (const FreeSize& size : free_) {
      if (size.role == role) group.push_back(&size);
    }
    return group;
  }

  /// Sizes of one role change together first, as an image's two sides do, and then one at a time. Batches come last.
  bool improve(bool tries_one) {
    for (int role = 0; role <= static_cast<int>(AxisRole::batch); ++role) {
      const Group group = group_of(static_cast<AxisRole>(role));
      if (!group.empty() && improve(group, tries_one)) return true;
      if (group.size() > 1 &&
          std::ranges::any_of(group, [&](const FreeSize* size) { return improve({size}, tries_one); }))
        return true;
    }
    return false;
  }

  bool improve(const Group& group, bool tries_one) {
    const AxisRole role = group[0]->role;
    Shape candidates = sizes_for(role);
    candidates.insert(candidates.end(), best_.hints.begin(), best_.hints.end());
    if (tries_one) candidates = {1};
    for (const int64_t value : candidates) {
      if (trials_ >= kMostTrials || rules_ >= kMostRules) return false;
      if (role == AxisRole::image && value < kLeastImageSide) continue;
      InputShapes shapes = shapes_;
      for (const FreeSize* size : group) set(shapes, *size, value);
      if (role != AxisRole::total && role != AxisRole::batch) add_up_totals(shapes);
      ShapeTrial trial = try_shapes(graph_, shapes, enters_branches_);
      ++trials_;
      rules_ += trial.passed;
      if (trial.passed <= best_.passed) continue;
      best_ = std::move(trial);
      shapes_ = std::move(shapes);
      return true;
    }
    return false;
  }

  const std::vector<Port>& ports_;
  const Graph& graph_;
  std::vector<FreeSize> free_;
  InputShapes shapes_;
  ShapeTrial best_;
  bool enters_branches_ = false;
  size_t trials_ = 0, rules_ = 0;
};

}  // namespace

std::vector<size_t> pick_free_sizes(const Model& model, const std::vector<size_t>& missing, const SymbolSizes& bound,
                                    InputShapes& shapes) {
  std::vector<FreeSize> free;
  std::map<std::string, size_t> named;
  std::vector<size_t> picked;
  for (const size_t input : missing) {
    const Port& port = model.inputs()[input];
    Shape& shape = shapes[input].emplace();
    for (const auto& [size, symbol] : *port.shape) {
      const size_t axis = shape.size();
      shape.push_back(size < 0 && bound.contains(symbol) ? bound.at(symbol) : size);
      if (shape.back() >= 0) continue;
      const size_t index = symbol.empty() ? free.size() : named.try_emplace(symbol, free.size()).first->second;
      if (index == free.size()) free.emplace_back();
      // Where the axes of one name suggest several roles, `sequence` says least and `batch` is safest.
      free[index].role = std::max(free[index].role, role_of(port, axis));
      free[index].axes.emplace_back(input, axis);
      if (picked.empty() || picked.back() != input) picked.push_back(input);
    }
  }
  if (!free.empty()) shapes = SizeSearch(model, std::move(free), shapes).run();
  return picked;
}

}  // namespace twinrun
