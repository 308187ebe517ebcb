#include "twinrun/model.h"

#include "api/internals.h"
#include "ops/all_ops.h"
#include "serializer/model_io.h"
#include "serializer/onnx/save.h"
#include "twinrun/builder.h"

namespace twinrun {

const OpRegistry& operators() { return extensible_operators(); }

OpRegistry& extensible_operators() {
  // Filled where it stays, since some definitions refer back to it.
  static struct AllOperators : OpRegistry {
    AllOperators() { add_all_ops(*this); }
  } registry;
  return registry;
}

Model Model::load(const std::filesystem::path& file, const LoadOptions& options) {
  return Model(std::make_shared<const Impl>(load_model_file(file, operators(), options)));
}

Model Model::load_from_memory(std::span<const std::byte> bytes, const std::filesystem::path& folder,
                              const LoadOptions& options) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return Model(std::make_shared<const Impl>(load_model_bytes(text, folder, operators(), options)));
}

void save(const Model& model, const std::filesystem::path& file) { save_graph(Internals::graph(model), file); }

const std::vector<Port>& Model::inputs() const { return impl_->inputs; }

const std::vector<Port>& Model::outputs() const { return impl_->outputs; }

const Metadata& Model::metadata() const { return impl_->metadata; }

}  // namespace twinrun
