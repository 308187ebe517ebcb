#include <mutex>
#include <utility>

#include "operators.h"

namespace twinrun::gpu {
namespace {

const Operators& all_operators() {
  static const Operators operators = [] {
    Operators all;
    for (const auto add : {add_attention, add_convolutions, add_elementwise_operators, add_folds, add_gathers,
                           add_matmuls, add_pools, add_resize, add_views})
      add(all);
    return all;
  }();
  return operators;
}

std::vector<Launch> write(const plugin::Call& call, const Hardware& hardware) {
  for (const int32_t output : call.outputs())
    require(call.value(output).rank >= 0, "the shape of its result is not known");
  for (size_t i = 0; i < call.node_count(); ++i) {
    const Operator& op = operator_of(call.node(i));
    if (op.pieces != nullptr && offer_of(call.node(i)).grouping == TWINRUN_ALONE) return op.pieces(call, hardware);
    if (op.core == nullptr) continue;
    Writer writer(call, hardware);
    return {op.core(writer, call.node(i))};
  }
  Writer writer(call, hardware);
  const int32_t result = call.outputs().front();
  return {writer.for_each(call.value(result).size(),
                          [&](const Code& i) { writer.store(result, i, writer.element(result, i)); })};
}

}  // namespace

const Operator& operator_of(const NodeView& node) {
  const auto found = all_operators().find(node.op());
  require(found != all_operators().end(), "no kernel");
  return found->second;
}

const char* text_of(Fault fault) {
  if (fault == kBeyondCache) return "new tokens cannot follow the past ones at the stated lengths";
  return fault == kIndexOutOfRange ? "an index of a Gather is out of range" : "an integer is divided by zero";
}

Offer offer(const plugin::GraphView& graph) {
  Offer made = offer_of(graph.node());
  for (const TwinrunTensor& value : std::span(graph.raw().values, graph.raw().value_count)) type_name(value.dtype);
  return made;
}

struct Step::Memory {
  std::mutex mutex;
  std::map<Sizes, std::shared_ptr<const std::vector<Launch>>> launches;
};

Step::Step(const plugin::GraphView& graph, const Hardware& hardware)
    : hardware_(hardware), memory_(std::make_unique<Memory>()) {
  for (size_t i = 0; i < graph.node_count(); ++i) {
    const NodeView node = graph.node(i);
    const uint64_t host_inputs = offer_of(node).host_inputs;
    for (size_t input = 0; input < std::min<size_t>(node.input_count(), 64); ++input) {
      if (node.has_input(input) && (host_inputs >> input & 1) != 0) host_values_.push_back(node.raw().inputs[input]);
    }
  }
}

Step::~Step() = default;

std::shared_ptr<const std::vector<Launch>> Step::launches(const plugin::Call& call) const {
  constexpr size_t kMostKept = 16;
  Sizes key;
  for (int32_t position = 0; std::cmp_less(position, call.raw().value_count); ++position) {
    const TensorView value = call.value(position);
    key.push_back(value.rank);
    key.insert(key.end(), value.shape, value.shape + std::max(value.rank, 0));
  }
  for (const int32_t position : host_values_) {
    const std::span bytes(static_cast<const uint8_t*>(call.value(position).data), call.value(position).byte_size());
    key.insert(key.end(), bytes.begin(), bytes.end());
  }
  const std::scoped_lock lock(memory_->mutex);
  if (const auto found = memory_->launches.find(key); found != memory_->launches.end()) return found->second;
  if (memory_->launches.size() == kMostKept) memory_->launches.clear();
  const auto written = std::make_shared<const std::vector<Launch>>(write(call, hardware_));
  return memory_->launches[key] = written;
}

}  // namespace twinrun::gpu
