#include "tools/generation/generation.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "api/ports.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

/// One sequence's numbers along the last axis of an input. Any other axis has its stated size, or 1.
Tensor along_sequence(const Port& port, const std::vector<int64_t>& numbers) {
  Shape shape{1, 1};
  if (port.shape && !port.shape->empty()) {
    shape.clear();
    for (const Dimension& dimension : *port.shape) shape.push_back(std::max<int64_t>(1, dimension.size));
  }
  shape.back() = std::ssize(numbers);
  return broadcast_to(tensor_from_ints(port.dtype, {std::ssize(numbers)}, numbers), shape);
}

Tensor single(const Port& port, int64_t number) {
  return tensor_from_ints(port.dtype, Shape(port.shape ? port.shape->size() : 0, 1), {number});
}

Inputs inputs_for(const DecoderPorts& ports, const std::vector<int64_t>& tokens, int64_t past) {
  std::vector<int64_t> positions(tokens.size());
  std::iota(positions.begin(), positions.end(), past);
  Inputs inputs{{ports.ids.name, along_sequence(ports.ids, tokens)}};
  if (ports.mask) inputs[ports.mask->name] = along_sequence(*ports.mask, std::vector<int64_t>(past + tokens.size(), 1));
  for (const std::optional<Port>* port : {&ports.positions, &ports.cache_positions}) {
    if (*port) inputs[(*port)->name] = along_sequence(**port, positions);
  }
  if (ports.use_cache) inputs[ports.use_cache->name] = single(*ports.use_cache, past > 0 ? 1 : 0);
  if (ports.logits_to_keep) inputs[ports.logits_to_keep->name] = single(*ports.logits_to_keep, 1);
  return inputs;
}

std::vector<int64_t> random_tokens(int64_t count, int64_t vocabulary, uint64_t seed) {
  require_room(count, sizeof(int64_t));
  std::mt19937_64 random(seed);
  std::vector<int64_t> tokens(count);
  for (int64_t& token : tokens) token = static_cast<int64_t>(random() % static_cast<uint64_t>(vocabulary));
  return tokens;
}

int64_t likeliest_token(const Tensor& logits) {
  if (logits.rank() == 0 || logits.size() == 0) throw ModelError("the model gives no logits");
  const int64_t words = logits.shape().back();
  const auto* last_row =
      static_cast<const std::byte*>(logits.data()) + (logits.size() - words) * byte_width(logits.dtype());
  const Tensor row = Tensor::borrow(logits.dtype(), {words}, last_row);
  const Tensor floats = row.dtype() == DType::f32 ? row : converted(row, DType::f32);
  const std::span<const float> scores = floats.values<float>();
  return std::ranges::max_element(scores) - scores.begin();
}

}  // namespace

Prompt::Prompt(const Model& model, const DecoderPorts& ports, InputSources sources, int64_t length) {
  // Every vocabulary has at least the bytes.
  constexpr int64_t kLeastVocabulary = 256;
  const std::map<std::string, std::filesystem::path> files = input_files(model, sources);
  const bool has_tokens = files.contains(ports.ids.name);
  const size_t ids = find_input(model.inputs(), ports.ids.name);
  generated.resize(model.inputs().size());
  if (!has_tokens) {
    const int64_t vocabulary = std::max<int64_t>(1, ports.vocabulary.value_or(kLeastVocabulary));
    tokens = random_tokens(length, vocabulary, sources.seed);
    generated[ids] = message("{} tokens from 0 to {}", length, vocabulary - 1);
  }
  Inputs changing = inputs_for(ports, has_tokens ? std::vector<int64_t>{0} : tokens, 0);
  changing.insert(ports.first_states.begin(), ports.first_states.end());
  if (!has_tokens && changing.size() == model.inputs().size()) return;

  sources.folder.clear();
  sources.files = files;
  for (const auto& [name, value] : changing) {
    if (has_tokens && name == ports.ids.name) continue;
    sources.files.erase(name);
    sources.given[name] = value;
  }
  const InputSet gathered = gather_inputs(model, sources);
  for (size_t i = 0; i < gathered.values.size(); ++i) {
    if (changing.contains(model.inputs()[i].name)) continue;
    fixed_inputs[model.inputs()[i].name] = gathered.values[i];
    generated[i] = gathered.generated[i];
  }
  if (!has_tokens) return;
  tokens = to_ints(gathered.values[ids].tensor());
  if (std::ssize(tokens) < length)
    throw UsageError(
        message("the prompt is to have {} tokens, but '{}' has only {}", length, ports.ids.name, tokens.size()));
  tokens.resize(length);
}

Generation::Generation(StatefulSession& session, const DecoderPorts& ports, const Prompt& prompt)
    : session_(&session), ports_(&ports), fixed_inputs_(prompt.fixed_inputs), unread_(prompt.tokens) {
  for (const auto& [output, input] : ports.bindings) session.set_state(input, ports.first_states.at(input).tensor());
}

Inputs Generation::next_inputs() const {
  Inputs inputs = inputs_for(*ports_, unread_, read_);
  inputs.insert(fixed_inputs_.begin(), fixed_inputs_.end());
  return inputs;
}

int64_t Generation::step(const Run& run) {
  const std::vector<Value> outputs = run ? run(*session_, next_inputs()) : session_->run(next_inputs());
  const auto output_named = [&](const std::string& name) { return outputs[find_output(session_->outputs(), name)]; };
  for (const auto& [output, input] : ports_->from_prompt) {
    if (read_ == 0) fixed_inputs_[input] = output_named(output);
  }
  read_ += std::ssize(unread_);
  unread_ = {likeliest_token(output_named(ports_->logits).tensor())};
  return unread_.front();
}

}  // namespace twinrun
