// Feeds a language model a prompt, and then its own likeliest tokens.
#pragma once

#include <functional>
#include <vector>

#include "tools/generation/decoder_ports.h"
#include "tools/inputs/inputs.h"

namespace twinrun {

/// In tokens.
struct GenerationLengths {
  int64_t prompt = 0, generated = 0;
};

/// The tokens of a prompt, and the inputs that stay the same from run to run, such as an encoder's states.
struct Prompt {
  /// What `sources` leaves out is generated. Given tokens are cut to `length`.
  Prompt(const Model& model, const DecoderPorts& ports, InputSources sources, int64_t length);

  std::vector<int64_t> tokens;
  Inputs fixed_inputs;
  /// As `InputSet::generated`.
  std::vector<std::string> generated;
};

/// One sequence. Its arguments must outlive it.
class Generation {
 public:
  /// Starts `session` afresh, which must have the `bindings` of `ports`.
  Generation(StatefulSession& session, const DecoderPorts& ports, const Prompt& prompt);

  using Run = std::function<std::vector<Value>(StatefulSession&, const Inputs&)>;
  /// Reads the prompt, or else the last token, and picks the next. `run` stands in for `StatefulSession::run`.
  int64_t step(const Run& run = nullptr);

 private:
  Inputs next_inputs() const;

  StatefulSession* session_;
  const DecoderPorts* ports_;
  Inputs fixed_inputs_;
  std::vector<int64_t> unread_;
  int64_t read_ = 0;
};

}  // namespace twinrun
