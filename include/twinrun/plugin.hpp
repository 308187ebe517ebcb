// plugin.h in C++, with nothing to link. Refusals and failures are exceptions, which end at the ABI.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "twinrun/plugin.h"

namespace twinrun::plugin {

using Sizes = std::vector<int64_t>;
using Settings = std::map<std::string, std::string>;

/// Refuses a node in `offer`, and fails anywhere else.
inline void require(bool condition, std::string_view otherwise) {
  if (!condition) throw std::runtime_error(std::string(otherwise));
}

/// Of an element type. Those of under 8 bits are packed.
inline int bit_width(int32_t dtype) {
  static constexpr std::array kWidths{0,  32,  8,  8, 16, 16, 32, 64, 0, 8, 16, 64, 32, 64,
                                      64, 128, 16, 8, 8,  8,  8,  4,  4, 4, 8,  2,  2};
  return kWidths.at(dtype);
}

struct TensorView : TwinrunTensor {
  Sizes sizes() const { return {shape, shape + std::max(rank, 0)}; }
  /// The number of elements, once all sizes are known.
  int64_t size() const { return std::accumulate(shape, shape + std::max(rank, 0), int64_t{1}, std::multiplies()); }
  size_t byte_size() const { return (size() * bit_width(dtype) + 7) / 8; }
  /// For host memory.
  template <class T>
  std::span<T> elements() const {
    return {static_cast<T*>(data), static_cast<size_t>(size())};
  }
};

/// A node, with what is known of its values: in a graph before any run, or in a call.
class NodeView {
 public:
  NodeView(const TwinrunNode& node, const TwinrunTensor* values) : node_(&node), values_(values) {}

  const TwinrunNode& raw() const { return *node_; }
  /// Such as "Relu", or "com.example::Cube" outside ONNX's domain.
  std::string op() const { return *node_->domain == 0 ? node_->op : node_->domain + ("::" + std::string(node_->op)); }
  int opset() const { return node_->opset; }

  size_t input_count() const { return node_->input_count; }
  size_t output_count() const { return node_->output_count; }
  bool has_input(size_t index) const { return index < input_count() && node_->inputs[index] >= 0; }
  bool has_output(size_t index) const { return index < output_count() && node_->outputs[index] >= 0; }
  TensorView input(size_t index) const {
    require(has_input(index), "an input is left out");
    return {values_[node_->inputs[index]]};
  }
  TensorView output(size_t index = 0) const {
    require(has_output(index), "an output is left out");
    return {values_[node_->outputs[index]]};
  }

  /// Null if the node lacks it.
  const TwinrunAttribute* attribute(std::string_view name) const {
    const std::span all(node_->attributes, node_->attribute_count);
    const auto found = std::ranges::find(all, name, &TwinrunAttribute::name);
    return found != all.end() ? &*found : nullptr;
  }
  Sizes ints_attr(std::string_view name, const Sizes& fallback = {}) const {
    const TwinrunAttribute* found = attribute(name);
    return found != nullptr && found->ints != nullptr ? Sizes(found->ints, found->ints + found->count) : fallback;
  }
  int64_t int_attr(std::string_view name, int64_t fallback) const { return ints_attr(name, {fallback})[0]; }
  double float_attr(std::string_view name, double fallback) const {
    const TwinrunAttribute* found = attribute(name);
    if (found != nullptr && found->ints != nullptr) return static_cast<double>(*found->ints);
    return found != nullptr && found->floats != nullptr ? *found->floats : fallback;
  }
  std::string_view string_attr(std::string_view name, std::string_view fallback) const {
    const TwinrunAttribute* found = attribute(name);
    return found != nullptr && found->strings != nullptr ? *found->strings : fallback;
  }

 private:
  const TwinrunNode* node_;
  const TwinrunTensor* values_;
};

class GraphView {
 public:
  explicit GraphView(const TwinrunGraph& graph) : GraphView(graph, graph.values) {}

  const TwinrunGraph& raw() const { return *graph_; }
  size_t node_count() const { return graph_->node_count; }
  NodeView node(size_t index = 0) const { return {graph_->nodes[index], values_}; }
  TensorView value(int32_t position) const { return {values_[position]}; }
  std::span<const int32_t> inputs() const { return {graph_->inputs, graph_->input_count}; }
  std::span<const int32_t> outputs() const { return {graph_->outputs, graph_->output_count}; }

  std::string_view to_onnx() const {
    const void* bytes = nullptr;
    size_t size = 0;
    if (const char* failure = graph_->to_onnx(graph_, &bytes, &size)) throw std::runtime_error(failure);
    return {static_cast<const char*>(bytes), size};
  }

 protected:
  GraphView(const TwinrunGraph& graph, const TwinrunTensor* values) : graph_(&graph), values_(values) {}

 private:
  const TwinrunGraph* graph_;
  const TwinrunTensor* values_;
};

/// A graph with the values of one run.
class Call : public GraphView {
 public:
  explicit Call(const TwinrunCall& call) : GraphView(*call.graph, call.values), call_(&call) {}

  TensorView make_output(int32_t position, int32_t dtype, const Sizes& shape) const {
    if (const char* failure =
            call_->make_output(call_, position, dtype, static_cast<int32_t>(shape.size()), shape.data()))
      throw std::runtime_error(failure);
    return value(position);
  }

 private:
  const TwinrunCall* call_;
};

struct Offer {
  std::string kernel;
  int32_t grouping = TWINRUN_ALONE;
  uint64_t host_inputs = 0;
};

using Kernel = std::function<void(const Call&)>;

/// Runs `body`, and returns its failure as the ABI wants it.
template <class Body>
const char* guarded(const Body& body) noexcept {
  thread_local std::string failure;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    failure = error.what();
  } catch (...) {
    failure = "an exception that is no std::exception";
  }
  return failure.c_str();
}

/// For the `shape` or the `reference` of a TwinrunOperator.
template <void (*Function)(const Call&)>
const char* entry(const TwinrunCall* call) {
  return guarded([&] { Function(Call(*call)); });
}

/// The entry points for a class with these members:
///   explicit Backend(const Settings& options);
///   Offer offer(const GraphView&);
///   Kernel compile(const GraphView&);
///   Settings details();  // May be left out.
template <class Backend>
TwinrunPlugin make_plugin(const char* name, const char* description) {
  TwinrunPlugin plugin{};
  plugin.abi = TWINRUN_PLUGIN_ABI;
  plugin.name = name;
  plugin.description = description;
  plugin.open = [](const TwinrunSetting* options, size_t count, void** backend) {
    return guarded([&] {
      Settings settings;
      for (const TwinrunSetting& option : std::span(options, count)) settings[option.key] = option.value;
      *backend = new Backend(settings);
    });
  };
  if constexpr (requires(Backend& backend) { backend.details(); }) {
    plugin.details = [](void* backend) -> const TwinrunSetting* {
      thread_local Settings settings;
      thread_local std::vector<TwinrunSetting> list;
      const char* failure = guarded([&] {
        settings = static_cast<Backend*>(backend)->details();
        list.clear();
        for (const auto& [key, value] : settings) list.push_back({key.c_str(), value.c_str()});
        list.emplace_back();
      });
      return failure == nullptr ? list.data() : nullptr;
    };
  }
  plugin.offer = [](void* backend, const TwinrunGraph* graph, TwinrunOffer* offer) {
    return guarded([&] {
      thread_local Offer made;
      made = static_cast<Backend*>(backend)->offer(GraphView(*graph));
      *offer = {made.kernel.c_str(), made.grouping, made.host_inputs};
    });
  };
  plugin.compile = [](void* backend, const TwinrunGraph* graph, void** kernel) {
    return guarded([&] { *kernel = new Kernel(static_cast<Backend*>(backend)->compile(GraphView(*graph))); });
  };
  plugin.run = [](void* kernel, const TwinrunCall* call) {
    return guarded([&] { (*static_cast<Kernel*>(kernel))(Call(*call)); });
  };
  plugin.release = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  return plugin;
}

/// For a backend whose `device()` has the functions of TwinrunDevice, with results in place of out-parameters.
/// It may lack `part` and `copy`, and `count`, which gives a pair.
template <class Backend>
const TwinrunDevice* make_device() {
  static constexpr auto kOf = [](void* backend) -> auto& { return static_cast<Backend*>(backend)->device(); };
  static const TwinrunDevice device = [] {
    TwinrunDevice made{};
    made.allocate = [](void* b, size_t size, void** buffer) {
      return guarded([&] { *buffer = kOf(b).allocate(size); });
    };
    made.release = [](void* b, void* buffer) { guarded([&] { kOf(b).release(buffer); }); };
    made.write = [](void* b, void* to, const void* from, size_t size) {
      return guarded([&] { kOf(b).write(to, from, size); });
    };
    made.read = [](void* b, void* from, void* to, size_t size) {
      return guarded([&] { kOf(b).read(from, to, size); });
    };
    made.wait = [](void* b) { return guarded([&] { kOf(b).wait(); }); };
    made.start_timer = [](void* b) { return guarded([&] { kOf(b).start_timer(); }); };
    made.stop_timer = [](void* b, double* milliseconds) {
      return guarded([&] { *milliseconds = kOf(b).stop_timer(); });
    };
    if constexpr (requires(Backend& backend) { backend.device().part(nullptr, 0); }) {
      made.part = [](void* b, void* buffer, size_t offset, void** part) {
        return guarded([&] { *part = kOf(b).part(buffer, offset); });
      };
      made.copy = [](void* b, void* to, void* from, size_t size) {
        return guarded([&] { kOf(b).copy(to, from, size); });
      };
    }
    if constexpr (requires(Backend& backend) { std::get<1>(backend.device().count()); }) {
      made.count = [](void* b, int64_t* launches, int64_t* bytes) { std::tie(*launches, *bytes) = kOf(b).count(); };
    }
    return made;
  }();
  return &device;
}

}  // namespace twinrun::plugin
