// Twinrun's side of the peer benchmark; benchmarks/worker.py describes the dialogue.
#include <algorithm>
#include <iostream>

#include "api/peak.h"
#include "runtime/core/stopwatch.h"
#include "runtime/core/text.h"
#include "serializer/value_file.h"
#include "tools/bench/benchmark.h"
#include "twinrun/stateful_session.h"

namespace twinrun {
namespace {

std::vector<Value> read_request(const std::filesystem::path& folder) {
  std::vector<Value> inputs;
  for (std::filesystem::path file; !(file = numbered_file(folder, "input", inputs.size())).empty();)
    inputs.push_back(read_value(file, {}));
  return inputs;
}

/// Prints the time of each token after the prompt's own.
std::vector<int64_t> decode(StatefulSession& session, const Tensor& prompt, int64_t count) {
  session.reset();
  std::vector<int64_t> tokens;
  Tensor ids = prompt;
  for (int64_t length = prompt.size(); length <= prompt.size() + count; ++length) {
    const Stopwatch running;
    const Tensor logits =
        session
            .run({{"input_ids", ids}, {"attention_mask", Tensor::of({1, length}, std::vector<int64_t>(length, 1))}})[0]
            .tensor();
    const std::span<const float> scores = logits.values<float>().last(logits.shape().back());
    ids = Tensor::of<int64_t>({1, 1}, {tokens.emplace_back(std::ranges::max_element(scores) - scores.begin())});
    if (length > prompt.size()) std::cout << running.ms() << ' ';
  }
  return tokens;
}

/// The model's first output is its logits, and its first two inputs are the ids and their mask. The rest is the cache.
void serve_decoding(Model model, int threads, const std::vector<std::vector<Value>>& requests) {
  Bindings bindings;
  for (size_t i = 1; i < model.outputs().size(); ++i) bindings[model.outputs()[i].name] = model.inputs().at(i + 1).name;
  StatefulSession session(std::move(model), bindings, {.threads = threads});
  std::cout << "0\n" << std::flush;
  std::vector<int64_t> tokens;
  for (std::string command; std::cin >> command; std::cout << '\n' << std::flush) {
    int64_t request = 0, count = 0;
    std::cin >> request >> count;
    if (command == "time") tokens = decode(session, requests.at(request).at(0).tensor(), count);
    if (command == "save") write_value("output_0.npy", Tensor::of({std::ssize(tokens)}, tokens), {});
  }
}

void serve(const std::vector<std::string>& arguments) {
  const int threads = std::stoi(arguments.at(1));
  std::vector<std::vector<Value>> requests;
  for (const std::string& folder : std::span(arguments).subspan(3)) requests.push_back(read_request(folder));
  const std::string& setting = arguments.at(2);
  if (setting == "decode") return serve_decoding(Model::load(arguments[0]), threads, requests);
  SessionOptions options{.threads = threads, .precision = precision_named(setting).value_or(Precision::f32)};
  options.reproducible = setting == "reproducible";
  if (setting != "f32" && options.precision == Precision::f32 && !options.reproducible) options.config = setting;
  const Stopwatch starting;
  const Session session(Model::load(arguments[0]), options);
  const auto run = [&](size_t request) {
    std::vector<Value> outputs(session.outputs().size());
    session.run(requests.at(request), outputs);
    return outputs;
  };
  run(0);
  std::cout << starting.ms() << '\n' << std::flush;

  for (std::string command; std::cin >> command; std::cout << '\n' << std::flush) {
    size_t request = 0, count = 0;
    std::cin >> request >> count;
    if (command == "time") {
      for (; count > 0; --count, ++request) {
        const Stopwatch running;
        run(request % requests.size());
        std::cout << running.ms() << ' ';
      }
    } else if (command == "memory") {
      std::cout << peak_memory_mb();
    } else if (command == "flops") {
      std::cout << profile(session, requests.at(request), 1).flops();
    } else if (command == "peak") {
      std::cout << measure_peak_gflops(threads);
    } else if (command == "save") {
      for (size_t i = 0; const Value& output : run(request)) {
        write_value(message("output_{}{}", i, extension_for(output)), output, session.outputs()[i]);
        ++i;
      }
    }
  }
}

}  // namespace
}  // namespace twinrun

int main(int argc, char** argv) {
  try {
    twinrun::serve({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
