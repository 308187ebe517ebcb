#include <nlohmann/json.hpp>

#include "tools/cli/options.h"
#include "tools/cli/output.h"
#include "tools/cli/supervised_fuzz.h"

namespace twinrun::cli {
namespace {

void print_reach(const std::string& heading, const std::map<std::string, int64_t>& counts) {
  if (counts.empty()) return;
  Table table{heading, ">graphs"};
  for (const auto& [name, count] : counts) table.add({name, count > 0 ? to_text(count) : "not reached"});
  print(table);
  print_line();
}

}  // namespace

ExitStatus fuzz_command(const Options& options) {
  Options with_folder = options;
  if (options.output_dir.empty()) with_folder.output_dir = "fuzz-mismatches";
  const std::optional<FuzzReport> outcome = fuzz_under_supervision(with_folder);
  if (!outcome) return kBadUsage;
  const FuzzReport& report = *outcome;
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
                {"kernels", report.kernels},
                {"operators", report.operators}});
  } else {
    print_reach("rewrite", report.rewrites);
    print_reach("kernel", report.kernels);
    print_reach("operator", report.operators);
    for (const auto& [graph, text, flags, folder] : report.mismatches) {
      print_line(message("Graph {}{}: {}", graph, flags.empty() ? "" : ", with " + flags, text));
      if (!folder.empty()) print_line(message("  saved in '{}'", folder.string()));
    }
    print_line(message("{} graphs, {} mismatches", report.graphs, report.mismatches.size()));
  }
  return report.mismatches.empty() ? kFine : kDiffers;
}

}  // namespace twinrun::cli
