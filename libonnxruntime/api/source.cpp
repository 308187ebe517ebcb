#include "libonnxruntime/api/source.h"

#include <unistd.h>

#include "api/registry.h"
#include "runtime/core/text.h"
#include "serializer/files.h"
#include "serializer/model_io.h"
#include "twinrun/builder.h"

namespace twinrun::c_api {

void save_model(const ModelSource& source, const ModelEdits& edits, const Model& model,
                const std::filesystem::path& file) {
  const bool is_edited = !edits.dims.empty() || !edits.denoted_dims.empty() || !edits.initializers.empty() ||
                         !edits.external_files.empty();
  if (!is_edited && source.file.empty())
    return write_file(file, {{reinterpret_cast<const char*>(source.bytes.data()), source.bytes.size()}});
  std::filesystem::path named = file;
  if (file.extension() != ".onnx") named += message(".{}.onnx", getpid());
  is_edited ? save(model, named) : convert_model(source.file, named, operators());
  std::filesystem::rename(named, file);
}

}  // namespace twinrun::c_api
