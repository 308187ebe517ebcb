#include "serializer/overwriting.h"

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {

std::vector<FileInUse> ModelFiles::in_use() const {
  std::vector<FileInUse> files{{model, "the model itself"}};
  for (const std::filesystem::path& file : external_data) files.push_back({file, "the model's external data"});
  return files;
}

void require_not_in_use(std::string_view writer, const std::filesystem::path& output,
                        const std::vector<FileInUse>& inputs) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(output, absent)) return;
  for (const auto& [path, role] : inputs) {
    if (std::filesystem::equivalent(output, path, absent))
      throw UsageError(message("{} would overwrite '{}', which is {}; write elsewhere", writer, output.string(), role));
  }
}

}  // namespace twinrun
