// Continues some token ids with a language model whose KV cache is among its inputs and outputs:
//   generate ~/.cache/twinrun/zoo/distilgpt2/model.onnx 20 15496 11 616 1438 318
#include <algorithm>
#include <iostream>

#include "twinrun/twinrun.h"

int main(int argc, char** argv) try {
  if (argc < 4) throw twinrun::UsageError("usage: generate MODEL COUNT ID...");
  twinrun::Model model = twinrun::Model::load(argv[1]);
  twinrun::Bindings bindings;
  for (const twinrun::Port& output : model.outputs()) {
    if (output.name.starts_with("present."))
      bindings[output.name] = "past_key_values" + output.name.substr(output.name.find('.'));
  }
  twinrun::StatefulSession session(std::move(model), bindings);

  std::vector<int64_t> next;
  for (int i = 3; i < argc; ++i) next.push_back(std::stoll(argv[i]));
  for (int64_t left = std::stoll(argv[2]), length = 0; left > 0; --left) {
    length += std::ssize(next);
    const std::vector<twinrun::Value> outputs =
        session.run({{"input_ids", twinrun::Tensor::of({1, std::ssize(next)}, next)},
                     {"attention_mask", twinrun::Tensor::of({1, length}, std::vector<int64_t>(length, 1))}});
    const twinrun::Tensor& logits = outputs[0].tensor();
    const std::span<const float> scores = logits.values<float>().last(logits.shape().back());
    next = {std::ranges::max_element(scores) - scores.begin()};
    std::cout << next[0] << (left > 1 ? ' ' : '\n') << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
