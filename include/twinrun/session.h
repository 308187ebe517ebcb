#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "twinrun/limits.h"
#include "twinrun/model.h"
#include "twinrun/value.h"

#pragma GCC visibility push(default)
namespace twinrun {

enum class Precision : uint8_t { f32, bf16, i16, f16 };

/// Takes "f32", "bf16", "i16" or "f16".
std::optional<Precision> precision_named(std::string_view name);

/// Settings for plug-ins. A key starts with the backend's name, as in {"opencl.device", "1"}.
using BackendOptions = std::map<std::string, std::string>;

struct SessionOptions {
  /// A backend's name, or several with commas between them: a node goes to the first that takes it.
  std::string backend = "cpu";
  /// Threads for each run. 0 means the cores that the affinity mask and the cgroup quota allow.
  int threads = 0;
  /// Whether a node that no named backend takes may run on the interpreter.
  bool fallback = true;
  /// Names of rewrites to leave out, or "all".
  std::vector<std::string> disabled_rewrites;
  /// Forces an algorithm for an operator, such as {"MatMul", "matmul.openblas"}.
  std::map<std::string, std::string> kernels;
  /// Seeds the random operators: two sessions with one seed make the same draws, run for run.
  uint64_t seed = 0;
  /// Convolutions and matmuls with stored weights may round their operands to bfloat16, or scale them to int16. With
  /// float16, a GPU stores their weights and results in that. A backend or a processor without that type stays in
  /// float32, and `Session::notices` says so.
  Precision precision = Precision::f32;
  /// A settings file from `tune`, which gives each layer that it lists a precision.
  std::filesystem::path config;
  BackendOptions backend_options;
  /// The memory is that of the session and all its runs together. The time is for compiling, and for each run.
  Limits limits;
  /// A row's results have the same bits on any number of threads, in any batch, and on AVX2 and AVX-512.
  bool reproducible = false;
};

using Inputs = std::map<std::string, Value, std::less<>>;
/// The caller's memory for some outputs, by their names.
using OutputBuffers = std::map<std::string, Tensor, std::less<>>;

/// A tensor in the memory of a session's device, from `Session::to_device`. Copies share it.
class DeviceTensor {
 public:
  DType dtype() const { return tensor_.dtype(); }
  const Shape& shape() const { return tensor_.shape(); }
  /// A copy.
  Tensor to_host() const;

 private:
  friend class Session;
  explicit DeviceTensor(Tensor tensor) : tensor_(std::move(tensor)) {}
  Tensor tensor_;
};

using DeviceTensors = std::map<std::string, DeviceTensor, std::less<>>;
/// Some inputs and outputs, by their names.
struct DeviceBinding {
  DeviceTensors inputs, outputs;
};

/// An input that comes out again with more behind it, as a decoder's KV cache does.
struct GrowingCache {
  /// Positions in `Session::inputs` and `Session::outputs`.
  size_t input, output;
  /// The one that gets longer.
  int axis;
};

/// A model compiled for a backend, for inputs of any shape that the model allows.
/// Any number of threads may run one session at once. Copies share it.
class Session {
 public:
  /// The session keeps only the weights that it needs. Pass the last copy of `model` to free the rest early.
  explicit Session(Model model, const SessionOptions& options = {});

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// A sentence for each option that could not be honoured.
  const std::vector<std::string>& notices() const;

  /// Returns the outputs in the order of `outputs()`. They share memory with nothing else, but for those that are
  /// written into `buffers`. A buffer must have the result's type and shape. It may be an input too.
  std::vector<Value> run(const Inputs& inputs, const OutputBuffers& buffers = {}) const;

  /// Takes both in the order of `inputs()` and `outputs()`. An entry of `outputs` that holds a tensor is such a
  /// buffer. Any other entry is replaced.
  void run(std::span<const Value> inputs, std::span<Value> outputs) const;

  /// A copy on the first backend's device. For a backend without one, it lies in host memory.
  DeviceTensor to_device(const Tensor& tensor) const;
  /// As `run`, but the bound inputs are read on the device, and the bound outputs are written there. Those are left
  /// empty in the result, and must have its types and shapes. One tensor may be bound on both sides.
  std::vector<Value> run_bound(const Inputs& inputs, const DeviceBinding& bound) const;

  /// Those that the backend can extend in place; none under a limit on memory.
  const std::vector<GrowingCache>& caches() const;
  /// As `run`, but each of `caches()`, in and out, has its growing axis moved to the front. One that such a run has
  /// returned is extended in place, so the result shares those elements. They never change.
  std::vector<Value> run_growing(const Inputs& inputs) const;

  /// Gives back to the system what was kept to make later runs quick. The weights stay. Runs may be in progress.
  void release_memory() const;

 private:
  friend struct Internals;
  struct Impl;
  explicit Session(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<const Impl> impl_;
};

struct BackendInfo {
  std::string name;
  bool available = false;
  std::string description;
  std::map<std::string, std::string> details;  ///< Instruction sets, library versions and the like.
};

/// Loads every installed plug-in. One that cannot run here says why in `details["reason"]`.
std::vector<BackendInfo> backends(const BackendOptions& options = {});

/// Adds the backend and the operators of a shared library to this process, for good, and returns the backend's name.
/// Call it before loading a model that uses those operators. An installed plug-in is also loaded when it is named.
std::string load_plugin(const std::filesystem::path& file);

}  // namespace twinrun
#pragma GCC visibility pop
