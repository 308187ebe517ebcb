#include "tools/cli/supervised_fuzz.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "runtime/core/stopwatch.h"
#include "tools/cli/option_values.h"
#include "tools/cli/output.h"
#include "tools/cli/progress_bar.h"
#include "twinrun/error.h"

namespace twinrun {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FuzzMismatch, graph, message, options, folder)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FuzzReport, graphs, mismatches, rewrites, kernels, operators)
}  // namespace twinrun

namespace twinrun::cli {
namespace {

using Send = std::function<void(const FuzzReport&)>;

/// Calls `work` in a child, and `receive` here with each report that it sends. Returns the status of `waitpid`.
int in_child(bool as_json, const std::function<void(const Send&)>& work, const Send& receive) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw Error(message("cannot start a process: {}", std::strerror(errno)));
  close(ends[child == 0 ? 0 : 1]);
  FILE* const stream = child == 0 ? fdopen(ends[1], "w") : fdopen(ends[0], "r");
  if (child == 0) {
    try {
      work([&](const FuzzReport& report) {
        std::fputs((nlohmann::json(report).dump(-1, ' ', true, Json::error_handler_t::replace) + "\n").c_str(), stream);
        std::fflush(stream);
      });
    } catch (const std::exception& error) {
      print_error(error, as_json);
      std::exit(kBadUsage);
    }
    std::exit(kFine);
  }
  char* line = nullptr;
  for (size_t room = 0; getline(&line, &room, stream) > 0;) receive(nlohmann::json::parse(line).get<FuzzReport>());
  std::free(line);
  std::fclose(stream);
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

FuzzOptions settings_for_child(Options options, const FuzzOptions& wanted) {
  complete(options);
  return {.session = options.session,
          .seed = options.session.seed,
          .count = 1,
          .folder = wanted.folder,
          .reference = wanted.reference};
}

void add(FuzzReport& total, const FuzzReport& part) {
  total.graphs += part.graphs;
  total.mismatches.insert(total.mismatches.end(), part.mismatches.begin(), part.mismatches.end());
  for (const auto& [name, count] : part.rewrites) total.rewrites[name] += count;
  for (const auto& [name, count] : part.kernels) total.kernels[name] += count;
  for (const auto& [name, count] : part.operators) total.operators[name] += count;
}

std::string ending(int status) {
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : message("exit status {}", WEXITSTATUS(status));
}

/// Runs the graph once more, to have it saved.
FuzzMismatch save_crash(const Options& options, const FuzzOptions& wanted, int64_t graph, int status) {
  const std::filesystem::path folder = wanted.folder / message("seed-{}-graph-{}", options.session.seed, graph);
  const auto repeat = [&](const Send&) {
    FuzzOptions settings = settings_for_child(options, wanted);
    settings.first = graph;
    settings.last_graph = folder;
    fuzz(settings);
  };
  in_child(/*as_json=*/false, repeat, {});
  return {graph, message("the process crashed: {}", ending(status)), "", exists(folder) ? folder : ""};
}

}  // namespace

std::optional<FuzzReport> fuzz_under_supervision(const Options& options, const FuzzOptions& wanted) {
  const Stopwatch clock;
  ProgressBar bar;
  FuzzReport total;
  const auto goes_on = [&] {
    return total.graphs < wanted.count && (wanted.seconds == 0 || clock.ms() < 1000 * wanted.seconds);
  };
  const auto work = [&](const Send& send) {
    FuzzOptions settings = settings_for_child(options, wanted);
    send({});
    for (; goes_on(); ++total.graphs) {
      settings.first = wanted.first + total.graphs;
      send(fuzz(settings));
    }
  };
  do {
    bool has_started = false;
    const int status = in_child(options.json, work, [&](const FuzzReport& part) {
      has_started = true;
      add(total, part);
      bar.show(static_cast<double>(total.graphs) / static_cast<double>(wanted.count),
               message("graph {}", wanted.first + total.graphs));
    });
    if (status == 0) break;
    if (WIFEXITED(status) && WEXITSTATUS(status) == kBadUsage) return std::nullopt;
    if (!has_started || total.graphs == wanted.count)
      throw Error(
          message("the process crashed as a backend was {}: {}", has_started ? "closed" : "opened", ending(status)));
    total.mismatches.push_back(save_crash(options, wanted, wanted.first + total.graphs++, status));
  } while (goes_on());
  return total;
}

}  // namespace twinrun::cli
