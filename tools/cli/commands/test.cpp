#include <nlohmann/json.hpp>

#include "tools/cli/commands/commands.h"
#include "tools/cli/output.h"
#include "tools/verify/test_cases.h"

namespace twinrun::cli {
namespace {

struct TestOptions : Options {
  ToleranceOverride tolerance;
};

ExitStatus test_command(TestOptions& options) {
  complete(options);
  std::vector<TestCase> cases;
  for (const auto& root : options.paths) std::ranges::move(find_test_cases(root), std::back_inserter(cases));
  Json list = Json::array();
  size_t failed = 0;
  for (const TestCase& test : cases) {
    const std::string wrong = run_test_case(test.folder, options.session, options.tolerance);
    if (!wrong.empty()) ++failed;
    list.push_back({{"name", test.name}, {"ok", wrong.empty()}, {"message", wrong}});
    if (!options.json) print_line(wrong.empty() ? "ok    " + test.name : message("FAIL  {}: {}", test.name, wrong));
  }
  if (options.json) {
    print_json({{"passed", cases.size() - failed}, {"failed", failed}, {"cases", list}});
  } else {
    print_line(message("{} passed, {} failed", cases.size() - failed, failed));
  }
  return failed == 0 ? kFine : kDiffers;
}

}  // namespace

void add_test_command(Commands& commands) {
  const auto [app, o] = commands.add(
      {"test", "Run folders in ONNX's test layout against their stored outputs", "cases/ --backend interpreter"},
      test_command);
  app.add_option("DIR", o.paths, "Searched recursively")->required()->type_name("");
  add_tolerance_options(app, o.tolerance);
  add_plan_options(app, o);
  add_limit_options(app, o);
}

}  // namespace twinrun::cli
