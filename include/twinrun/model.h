#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrun/value.h"

#pragma GCC visibility push(default)
namespace twinrun {

/// One axis of a model's input or output.
struct Dimension {
  int64_t size = -1;   ///< -1 when the size is known only at run time.
  std::string symbol;  ///< The model's name for such a size, if it has one.
};

/// An input or output of a model.
struct Port {
  std::string name;
  Value::Kind kind = Value::Kind::tensor;
  bool optional = false;
  DType dtype = DType::undefined;               ///< As `Value::dtype`.
  std::optional<std::vector<Dimension>> shape;  ///< Absent when even the rank is unknown.
  DType key_dtype = DType::undefined;           ///< For a map or a sequence of maps, if the file declares it.
};

/// What an ONNX file says about itself.
struct Metadata {
  std::string producer_name, domain, description, graph_name, graph_description;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

/// Changes to an ONNX model as it is loaded. A name that the model does not have is ignored.
struct ModelEdits {
  /// Fixed sizes for the inputs' axes, by their symbol or by their denotation, such as DATA_BATCH.
  std::map<std::string, int64_t> dims, denoted_dims;
  /// Copied in the place of the main graph's initializers, whose types and shapes they must have.
  std::map<std::string, Tensor> initializers;
  /// The contents of files of external data, by the names that the model has for them.
  std::map<std::string, std::string> external_files;
};

struct LoadOptions {
  /// Inputs that have a stored value are constants, unless they are named here.
  std::vector<std::string> overridden_initializers;
  /// Input axes with the same symbol must be equally long. Set this for a model that uses its symbols loosely.
  bool independent_dims = false;
  /// Maps external data instead of reading it, so that processes share the weights that no kernel packs. Its files must
  /// then not be written to while the model or a session of it lives; replacing or removing them is safe.
  bool map_weights = false;
  /// Keeps what `Model::reload` needs.
  bool reloadable = false;
  /// `Model::reload` keeps those of the first load.
  ModelEdits edits;
};

/// A loaded model. It is immutable, copies share it, and it no longer needs its files.
class Model {
 public:
  static Model load(const std::filesystem::path& file, const LoadOptions& options = {});
  /// `bytes` are not needed after the call. External data is looked for in `folder`, and refused without one.
  static Model load_from_memory(std::span<const std::byte> bytes, const std::filesystem::path& folder = {},
                                const LoadOptions& options = {});

  /// The same `reloadable` model under other options. It shares this one's weights, and reads no file.
  Model reload(const LoadOptions& options) const;

  const std::vector<Port>& inputs() const;
  /// The inputs that have a stored value, which `overridden_initializers` may name.
  const std::vector<std::string>& stored_inputs() const;
  const std::vector<Port>& outputs() const;
  const Metadata& metadata() const;

 private:
  friend struct Internals;
  struct Impl;
  explicit Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<const Impl> impl_;
};

}  // namespace twinrun
#pragma GCC visibility pop
