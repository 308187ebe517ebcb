#include "tools/generation/decoder_ports.h"

#include <algorithm>

#include "api/model_access.h"
#include "api/ports.h"
#include "api/session_access.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

std::optional<Port> port_named(const std::vector<Port>& ports, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const auto found = std::ranges::find(ports, name, &Port::name); found != ports.end()) return *found;
  }
  return std::nullopt;
}

/// Such as past_key_values.0.key for present.0.key, and past_conv.0 for present_conv.0.
std::optional<size_t> past_by_name(const Model& model, const std::string& output) {
  constexpr std::string_view kPresent = "present";
  if (!output.starts_with(kPresent)) return std::nullopt;
  const std::string rest = output.substr(kPresent.size());
  const std::optional<Port> past = port_named(model.inputs(), {"past_key_values" + rest, "past" + rest});
  return past ? std::optional(find_input(model.inputs(), past->name)) : std::nullopt;
}

Tensor first_state(const Model& model, const Feedback& state) {
  const Port& port = model.inputs()[state.input];
  if (!port.shape || port.shape->empty())
    throw UsageError(message("the rank of the state '{}' is not known", port.name));
  Shape shape = first_shape_of(model, state);
  // GPT-2's older exports stack keys and values in front of the batch.
  const auto batch = shape.begin() + (shape.size() == 5 ? 1 : 0);
  if (*batch < 0) *batch = 1;
  std::ranges::replace(shape, -1, 0);
  return {port.dtype, shape};
}

}  // namespace

DecoderPorts::DecoderPorts(const Model& model)
    : mask(port_named(model.inputs(), {"decoder_attention_mask", "attention_mask"})),
      positions(port_named(model.inputs(), {"position_ids"})),
      cache_positions(port_named(model.inputs(), {"cache_position"})),
      use_cache(port_named(model.inputs(), {"use_cache_branch"})),
      logits_to_keep(port_named(model.inputs(), {"num_logits_to_keep", "logits_to_keep"})) {
  const std::optional<Port> tokens = port_named(model.inputs(), {"decoder_input_ids", "input_ids"});
  if (!tokens)
    throw UsageError("--prompt and --generate are for a language model, but this one has no input 'input_ids'");
  ids = *tokens;
  // A model with its encoder inside has that one's mask under the plain name.
  if (mask && ids.name.starts_with("decoder_") && !mask->name.starts_with("decoder_")) mask.reset();

  const std::vector<KvCache> caches = kv_caches(graph_of(model));
  for (size_t output = 0; output < model.outputs().size(); ++output) {
    const std::string& name = model.outputs()[output].name;
    const auto cache = std::ranges::find(caches, output, &KvCache::output);
    const std::optional<size_t> input = cache != caches.end() ? cache->input : past_by_name(model, name);
    if (!input) continue;
    const std::string& past = model.inputs()[*input].name;
    const bool is_of_encoder = name.find(".encoder.") != std::string::npos;
    (is_of_encoder ? from_prompt : bindings)[name] = past;
    if (!is_of_encoder) first_states[past] = first_state(model, {*input, output});
  }
  if (bindings.empty())
    throw UsageError(
        "--prompt and --generate need a KV cache, such as the input past_key_values.0.key and the output "
        "present.0.key");

  logits = port_named(model.outputs(), {"logits"}).value_or(model.outputs().front()).name;
  if (bindings.contains(logits)) throw UsageError("the model has no output 'logits'");
  const std::optional<Dims>& scores = graph_of(model).outputs()[find_output(model.outputs(), logits)].wire->type.dims;
  if (scores && !scores->empty() && scores->back().is_number()) vocabulary = scores->back().number();
}

}  // namespace twinrun
