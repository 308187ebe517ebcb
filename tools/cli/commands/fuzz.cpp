#include <nlohmann/json.hpp>

#include "tools/cli/commands/commands.h"
#include "tools/cli/output.h"
#include "tools/cli/supervised_fuzz.h"

namespace twinrun::cli {
namespace {

struct FuzzArguments : Options {
  FuzzOptions fuzz{.folder = "fuzz-mismatches"};
};

void print_reach(const std::string& heading, const std::map<std::string, int64_t>& counts) {
  if (counts.empty()) return;
  Table table{heading, ">graphs"};
  for (const auto& [name, count] : counts) table.add({name, count > 0 ? to_text(count) : "not reached"});
  print(table);
  print_line();
}

ExitStatus fuzz_command(FuzzArguments& options) {
  const std::optional<FuzzReport> outcome = fuzz_under_supervision(options, options.fuzz);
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

}  // namespace

void add_fuzz_command(Commands& commands) {
  const auto [app, o] =
      commands.add({"fuzz", "Verify a backend on random graphs", "--seed 1 --count 5000"}, fuzz_command);
  const auto from = [](int64_t least) { return between(least, int64_t{1} << 60); };
  app.add_option("--count", o.fuzz.count, "How many graphs; default: 1000")->check(from(1));
  app.add_option("--first", o.fuzz.first, "The number of the first graph, to repeat one")->check(from(0));
  app.add_option("--reference", o.fuzz.reference, "Compare with a backend that reads ONNX itself: onnxruntime")
      ->type_name("NAME");
  app.add_option("--seconds", o.fuzz.seconds, "Stop early after this long")->check(between(0.0, 1e9));
  app.add_option("--output-dir", o.fuzz.folder, "Where mismatches are saved, reduced; default: fuzz-mismatches")
      ->type_name("DIR");
  add_plan_options(app, o);
}

}  // namespace twinrun::cli
