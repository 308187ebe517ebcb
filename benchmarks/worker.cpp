// Twinrun's side of the peer benchmark; benchmarks/worker.py describes the dialogue.
#include <iostream>

#include "api/peak.h"
#include "runtime/core/stopwatch.h"
#include "runtime/core/text.h"
#include "serializer/value_file.h"
#include "tools/bench/benchmark.h"

namespace twinrun {
namespace {

std::vector<Value> read_request(const std::filesystem::path& folder) {
  std::vector<Value> inputs;
  for (std::filesystem::path file; !(file = numbered_file(folder, "input", inputs.size())).empty();)
    inputs.push_back(read_value(file, {}));
  return inputs;
}

void serve(const std::vector<std::string>& arguments) {
  const int threads = std::stoi(arguments.at(1));
  std::vector<std::vector<Value>> requests;
  for (const std::string& folder : std::span(arguments).subspan(2)) requests.push_back(read_request(folder));
  const Stopwatch starting;
  const Session session(Model::load(arguments[0]), {.threads = threads});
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
