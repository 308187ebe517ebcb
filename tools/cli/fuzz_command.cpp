#include <nlohmann/json.hpp>

#include "tools/cli/options.h"
#include "tools/cli/output.h"
#include "tools/cli/progress_bar.h"

namespace twinrun::cli {
namespace {

FuzzReport run_with_progress(const Options& options) {
  FuzzOptions settings = options.fuzz;
  settings.session = options.session;
  settings.seed = options.session.seed;
  settings.folder = options.output_dir.empty() ? "fuzz-mismatches" : options.output_dir;
  ProgressBar bar;
  // If a backend crashes, the terminal still shows the graph to repeat.
  settings.progress = [&](int64_t graph) {
    bar.show(static_cast<double>(graph - settings.first) / static_cast<double>(settings.count),
             message("graph {}", graph));
  };
  return fuzz(settings);
}

void print_reach(const std::string& heading, const std::map<std::string, int64_t>& counts) {
  if (counts.empty()) return;
  Table table{heading, ">graphs"};
  for (const auto& [name, count] : counts) table.add({name, count > 0 ? to_text(count) : "not reached"});
  table.print();
  print_line();
}

}  // namespace

ExitStatus fuzz_command(const Options& options) {
  const FuzzReport report = run_with_progress(options);
  if (options.json) {
    Json findings = Json::array();
    for (const auto& [graph, text, flags, folder] : report.mismatches) {
      findings.push_back({{"graph", graph},
                          {"message", text},
                          {"options", flags},
                          {"folder", folder.empty() ? Json() : Json(folder.string())}});
    }
    print_json({{"graphs", report.graphs},
                {"mismatches", report.mismatches.size()},
                {"findings", findings},
                {"rewrites", report.rewrites},
                {"kernels", report.kernels}});
  } else {
    print_reach("rewrite", report.rewrites);
    print_reach("kernel", report.kernels);
    for (const auto& [graph, text, flags, folder] : report.mismatches) {
      print_line(message("Graph {}{}: {}", graph, flags.empty() ? "" : ", with " + flags, text));
      if (!folder.empty()) print_line(message("  reduced to '{}'", folder.string()));
    }
    print_line(message("{} graphs, {} mismatches", report.graphs, report.mismatches.size()));
  }
  return report.mismatches.empty() ? kFine : kDiffers;
}

}  // namespace twinrun::cli
