#include "twinrun/model.h"

#include "api/impl.h"
#include "api/independent_dims.h"
#include "api/model_access.h"
#include "api/registry.h"
#include "backends/common/fused/fused.h"
#include "backends/cpu/cpu_backend.h"
#include "ops/all_ops.h"
#include "runtime/core/forks.h"
#include "serializer/model_io.h"
#include "serializer/onnx/save.h"
#include "twinrun/builder.h"
#include "twinrun/error.h"

namespace twinrun {

const OpRegistry& operators() { return extensible_operators(); }

OpRegistry& extensible_operators() {
  const ForkHold hold;
  // Filled where it stays, since some definitions refer back to it.
  static struct AllOperators : OpRegistry {
    AllOperators() {
      add_all_ops(*this);
      add_all_fused_ops(*this);
      cpu::add_all_own_ops(*this);
    }
  } registry;
  return registry;
}

Model model_of(LoadedModel loaded, IndependentLoader load_independent) {
  return Internals::wrap(std::make_shared<const Internals::ModelImpl>(std::move(loaded), std::move(load_independent)));
}

const Graph& graph_of(const Model& model) { return Internals::of(model).graph; }

const ModelFiles& files_of(const Model& model) { return Internals::of(model).files; }

const std::vector<std::string>& overridden_inputs_of(const Model& model) {
  return Internals::of(model).overridden_inputs;
}

Model Model::load(const std::filesystem::path& file, const LoadOptions& options) {
  const ForkHold hold;
  const FileStamp stamp = stamp_of(file);
  LoadedModel model = load_model_file(file, operators(), options);
  IndependentLoader loader = independent_loader(model, options, file, stamp);
  return model_of(std::move(model), std::move(loader));
}

Model Model::load_from_memory(std::span<const std::byte> bytes, const std::filesystem::path& folder,
                              const LoadOptions& options) {
  const ForkHold hold;
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  LoadedModel model = load_model_bytes(text, folder, operators(), options);
  IndependentLoader loader = independent_loader(model, options, text, folder);
  return model_of(std::move(model), std::move(loader));
}

Model Model::reload(const LoadOptions& options) const {
  if (!impl_->source) throw UsageError("only an ONNX model that was loaded as reloadable can be reloaded");
  const ForkHold hold;
  LoadedModel model = reload_onnx(impl_->source, operators(), options);
  model.files = impl_->files;
  model.source = impl_->source;
  IndependentLoader loader = independent_loader(model, options);
  if (!options.reloadable) model.source = nullptr;
  return model_of(std::move(model), std::move(loader));
}

void save(const Model& model, const std::filesystem::path& file) {
  const ForkHold hold;
  save_graph(graph_of(model), file, kLargestMessage, OpsetChoice::recent, files_of(model));
}

const std::vector<std::string>& Model::stored_inputs() const { return impl_->stored_inputs; }

const std::vector<Port>& Model::inputs() const { return impl_->inputs; }

const std::vector<Port>& Model::outputs() const { return impl_->outputs; }

const Metadata& Model::metadata() const { return impl_->metadata; }

}  // namespace twinrun
