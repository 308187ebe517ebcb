#include "serializer/model_io.h"

#include "serializer/files.h"
#include "serializer/model_format.h"
#include "serializer/ngraph/ngraph.h"
#include "serializer/onnx/model_file.h"
#include "serializer/onnx/type_proto.h"
#include "serializer/staged_file.h"
#include "serializer/wrong_files.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// Puts `task` in front of any error of `work` on `bytes`, and keeps the error's class.
template <class Work>
auto naming(const std::string& task, std::string_view bytes, const Work& work) {
  try {
    return work();
  } catch (const FileError& error) {
    throw FileError(message("cannot {}: {}", task, diagnosis(bytes, error.what())));
  } catch (const ModelError& error) {
    throw ModelError(message("cannot {}: {}", task, error.what()));
  }
}

/// Empty for a file that has no name, such as one in memory that is read through its descriptor.
std::filesystem::path real_path(const std::filesystem::path& file) {
  std::error_code nameless;
  return std::filesystem::canonical(file, nameless);
}

LoadedModel load_ngraph(std::string_view json, const OpRegistry& ops) {
  LoadedModel model{read_ngraph(json, ops)};
  for (const Wire* input : model.graph.inputs()) model.inputs.push_back(to_port(input->name, input->type));
  for (const auto& [name, wire] : model.graph.outputs()) model.outputs.push_back(to_port(name, wire->type));
  return model;
}

}  // namespace

LoadedModel load_model_file(const std::filesystem::path& file, const OpRegistry& ops, const LoadOptions& options) {
  const FileStamp stamp = stamp_of(file);
  LoadedModel model = naming(message("load '{}'", file.string()), read_head(file).text(), [&] {
    const bool is_ngraph = format_of_file(file) == ModelFormat::ngraph;
    return is_ngraph ? load_ngraph(read_file(file).text(), ops) : load_onnx_file(file, ops, options);
  });
  // Otherwise the graph of one version could have met the weights of another.
  require_unchanged(file, stamp);
  model.files.model = real_path(file);
  return model;
}

LoadedModel load_model_bytes(std::string_view bytes, const std::filesystem::path& folder, const OpRegistry& ops,
                             const LoadOptions& options) {
  return naming("load the model", bytes, [&] {
    const bool is_ngraph = format_to_read(bytes) == ModelFormat::ngraph;
    return is_ngraph ? load_ngraph(bytes, ops) : load_onnx_bytes(bytes, folder, ops, options);
  });
}

void convert_model(const std::filesystem::path& from, const std::filesystem::path& to, const OpRegistry& ops,
                   size_t external_above) {
  format_to_write(to);
  destination_of(to);
  const FileStamp stamp = stamp_of(from);
  naming(message("convert '{}'", from.string()), read_head(from).text(), [&] {
    ModelFiles sources{.model = real_path(from)};
    if (format_of_file(from) == ModelFormat::ngraph)
      return save_graph(read_ngraph(read_file(from).text(), ops), to, external_above, OpsetChoice::recent, sources);
    onnx::ModelProto model = read_whole_model(from, sources);
    require_unchanged(from, stamp);
    write_model_file(std::move(model), to, external_above, sources);
  });
}

ModelFiles files_of_model(const std::filesystem::path& file) {
  return naming(message("load '{}'", file.string()), read_head(file).text(), [&] {
    const bool is_ngraph = format_of_file(file) == ModelFormat::ngraph;
    return ModelFiles{file, is_ngraph ? std::vector<std::filesystem::path>() : external_data_files(file)};
  });
}

}  // namespace twinrun
