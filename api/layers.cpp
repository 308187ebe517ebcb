#include "api/layers.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <set>

#include "twinrun/error.h"

namespace twinrun {
namespace {

/// FNV-1a's step on eight bytes at a time, with a rotation so that the high bits reach the low ones.
uint64_t hash_of(std::string_view bytes, uint64_t hash = 0xCBF29CE484222325) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, std::min(sizeof(word), bytes.size() - at));
    hash = std::rotl((hash ^ word) * 0x100000001B3, 29);
  }
  return hash;
}

/// The constant that an operand is, or is made from by a chain of nodes; or null.
const Tensor* stored_behind(const Wire* wire) {
  const auto passes_on = [](const Node* node) {
    return node != nullptr &&
           (node->is("Transpose") || node->is("Identity") || node->is("Cast") || node->is("Reshape"));
  };
  while (wire->type.constant() == nullptr && passes_on(wire->producer)) wire = wire->producer->input(0);
  return wire->type.constant();
}

}  // namespace

std::vector<const Node*> layers_of(const Graph& model) {
  std::vector<const Node*> layers;
  for (const Node& node : model.nodes()) {
    if ((node.is("Conv") || node.is("MatMul") || node.is("Gemm")) && node.sources.front().op == node.op())
      layers.push_back(&node);
  }
  return layers;
}

// A sum of hashes, so that the order of the nodes does not count.
std::string fingerprint_of(const Graph& model) {
  uint64_t sum = 0;
  for (const Wire* input : model.inputs()) sum += hash_of(input->name);
  std::set<int> seen;
  for (const Node& node : model.nodes()) {
    const SourceNode& source = node.sources.front();
    if (source.op != "Constant" && seen.insert(source.id).second) sum += hash_of(source.op);
  }
  for (const Node* layer : layers_of(model)) {
    uint64_t hash = hash_of(layer->output()->name);
    for (const Wire* input : layer->inputs) {
      const Tensor* stored = input != nullptr ? stored_behind(input) : nullptr;
      if (stored != nullptr && stored->dtype() != DType::string)
        hash = hash_of({static_cast<const char*>(stored->data()), stored->byte_size()}, hash);
    }
    sum += hash;
  }
  return to_text(sum);
}

std::map<int, LayerPrecision> layer_precisions(const Graph& model, const Settings& settings,
                                               const std::filesystem::path& file) {
  if (settings.fingerprint != fingerprint_of(model)) {
    throw UsageError(
        message("the settings in '{}' were made for another model, '{}', with other layers or weights; tune this one",
                file.string(), settings.model_name));
  }
  std::map<std::string_view, int> ids;
  for (const Node* layer : layers_of(model)) ids[layer->output()->name] = layer->sources.front().id;
  std::map<int, LayerPrecision> precisions;
  for (const auto& [name, precision] : settings.layers) {
    if (!ids.contains(name))
      throw UsageError(message("the settings in '{}' name the layer '{}', which the model lacks", file.string(), name));
    precisions[ids[name]] = precision;
  }
  return precisions;
}

}  // namespace twinrun
