#include <nlohmann/json.hpp>

#include "tools/cli/options.h"
#include "tools/cli/output.h"
#include "tools/verify/test_cases.h"

namespace twinrun::cli {

ExitStatus test_command(const Options& options) {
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

}  // namespace twinrun::cli
