// What each input and output of a language model is for, by the conventions of its exporters.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "twinrun/stateful_session.h"

namespace twinrun {

struct DecoderPorts {
  /// Throws UsageError if the model is no decoder with a KV cache.
  explicit DecoderPorts(const Model& model);

  /// The inputs that follow from the tokens.
  Port ids;
  std::optional<Port> mask, positions, cache_positions, use_cache, logits_to_keep;
  std::string logits;
  /// The number of words, if the graph tells it.
  std::optional<int64_t> vocabulary;

  /// The KV cache, and any other state.
  Bindings bindings;
  /// An encoder-decoder gives the keys and values of its cross-attention only with the prompt.
  Bindings from_prompt;
  /// The inputs of `bindings`, for one sequence before its prompt.
  Inputs first_states;
};

}  // namespace twinrun
