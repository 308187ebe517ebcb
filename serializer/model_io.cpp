#include "serializer/model_io.h"

#include "serializer/files.h"
#include "serializer/model_format.h"
#include "serializer/ngraph/ngraph.h"
#include "serializer/onnx/model_file.h"
#include "serializer/onnx/type_proto.h"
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

LoadedModel load_ngraph(std::string_view json, const OpRegistry& ops) {
  LoadedModel model{read_ngraph(json, ops)};
  for (const Wire* input : model.graph.inputs()) model.inputs.push_back(to_port(input->name, input->type));
  for (const auto& [name, wire] : model.graph.outputs()) model.outputs.push_back(to_port(name, wire->type));
  return model;
}

}  // namespace

LoadedModel load_model_file(const std::filesystem::path& file, const OpRegistry& ops, const LoadOptions& options) {
  const MappedBytes mapped = map_file(file);
  return naming(message("load '{}'", file.string()), mapped.text(), [&] {
    const bool is_ngraph = format_to_read(mapped.text(), file) == ModelFormat::ngraph;
    return is_ngraph ? load_ngraph(mapped.text(), ops) : load_onnx_file(file, ops, options);
  });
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
  const MappedBytes mapped = map_file(from);
  naming(message("convert '{}'", from.string()), mapped.text(), [&] {
    if (format_to_read(mapped.text(), from) == ModelFormat::ngraph) {
      save_graph(read_ngraph(mapped.text(), ops), to, external_above);
    } else {
      write_model_file(read_whole_model(from), to, external_above);
    }
  });
}

}  // namespace twinrun
