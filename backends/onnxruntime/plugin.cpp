// The backend `onnxruntime`. It hands whole partitions to ONNX Runtime, whose own optimizer stays in charge of them.
#include <cstring>
#include <mutex>
#include <set>

#include "library.h"
#include "twinrun/plugin.hpp"

namespace twinrun::onnxruntime {
namespace {

using plugin::GraphView;
using plugin::require;
using plugin::Settings;
using plugin::TensorView;

constexpr std::string_view kProviderOption = "provider.";

struct Options {
  explicit Options(const Settings& settings) {
    static const std::map<std::string, GraphOptimizationLevel> levels{{"none", ORT_DISABLE_ALL},
                                                                      {"basic", ORT_ENABLE_BASIC},
                                                                      {"extended", ORT_ENABLE_EXTENDED},
                                                                      {"all", ORT_ENABLE_ALL}};
    for (const auto& [key, value] : settings) {
      if (key == "library") {
        library = value;
      } else if (key == "optimization") {
        require(levels.contains(value), "the optimization is none, basic, extended or all, not '" + value + "'");
        level = levels.at(optimization = value);
      } else if (key == "provider") {
        provider = value.substr(0, value.find("ExecutionProvider"));
      } else {
        require(key.starts_with(kProviderOption),
                "it has the options library, optimization, provider and provider.KEY, but no '" + key + "'");
        of_provider[key.substr(kProviderOption.size())] = value;
      }
    }
  }

  std::string library, optimization = "all", provider = "CPU";
  GraphOptimizationLevel level = ORT_ENABLE_ALL;
  Settings of_provider;
};

/// What decides whether ONNX Runtime has a kernel for a node.
std::string signature_of(const GraphView& graph) {
  const TwinrunNode& node = graph.node().raw();
  std::string text = graph.node().op() + " " + std::to_string(node.opset);
  for (const TwinrunTensor& value : std::span(graph.raw().values, graph.raw().value_count))
    text += " " + std::to_string(value.dtype);
  for (const TwinrunAttribute& attribute : std::span(node.attributes, node.attribute_count)) {
    // A subgraph cannot be seen into.
    text += std::string(" ") + attribute.name + "=" + (attribute.count == 0 ? node.name : "");
    for (size_t i = 0; attribute.ints != nullptr && i < attribute.count; ++i)
      text += std::to_string(attribute.ints[i]) + ",";
    for (size_t i = 0; attribute.strings != nullptr && i < attribute.count; ++i) text += attribute.strings[i];
  }
  return text;
}

class Backend {
 public:
  explicit Backend(const Settings& settings)
      : options_(settings),
        ort_(options_.library),
        environment_(ort_.make(ort_->ReleaseEnv, ort_->CreateEnv, ORT_LOGGING_LEVEL_FATAL, "twinrun")),
        memory_(ort_.make(ort_->ReleaseMemoryInfo, ort_->CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault)) {
    session_options(options_.level, 1);  // Refuses a provider that this copy lacks.
  }

  Settings details() const {
    return {{"onnxruntime", ort_.version},
            {"library", ort_.file},
            {"optimization", options_.optimization},
            {"provider", options_.provider}};
  }

  /// Only ONNX Runtime knows which kernels it has, so it is tried on one node of each kind.
  plugin::Offer offer(const GraphView& graph) {
    const std::string signature = signature_of(graph);
    const std::scoped_lock lock(mutex_);
    if (!taken_.contains(signature)) open(graph, ORT_DISABLE_ALL, 1);
    taken_.insert(signature);
    return {"onnxruntime", TWINRUN_IN_PARTITIONS};
  }

  plugin::Kernel compile(const GraphView& graph) const {
    const std::shared_ptr<OrtSession> session = open(graph, options_.level, graph.raw().threads);
    return [this, session, inputs = names_of(*session, ort_->SessionGetInputName, graph.inputs().size()),
            outputs = names_of(*session, ort_->SessionGetOutputName, graph.outputs().size())](
               const plugin::Call& call) { run(*session, inputs, outputs, call); };
  }

 private:
  struct Names {
    std::vector<const char*> texts;
    std::vector<std::shared_ptr<char>> owners;
  };

  std::shared_ptr<OrtSessionOptions> session_options(GraphOptimizationLevel level, int threads) const {
    auto options = ort_.make(ort_->ReleaseSessionOptions, ort_->CreateSessionOptions);
    ort_.check(ort_->SetSessionGraphOptimizationLevel(options.get(), level));
    ort_.check(ort_->SetIntraOpNumThreads(options.get(), threads));
    // Its workers would otherwise spin on after a run, on the cores that the next backend needs.
    ort_.check(ort_->AddSessionConfigEntry(options.get(), "session.force_spinning_stop", "1"));
    std::vector<const char*> keys, values;
    for (const auto& [key, value] : options_.of_provider) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
    if (options_.provider == "CUDA") {
      const auto cuda = ort_.make(ort_->ReleaseCUDAProviderOptions, ort_->CreateCUDAProviderOptions);
      ort_.check(ort_->UpdateCUDAProviderOptions(cuda.get(), keys.data(), values.data(), keys.size()));
      ort_.check(ort_->SessionOptionsAppendExecutionProvider_CUDA_V2(options.get(), cuda.get()));
    } else if (options_.provider != "CPU") {
      ort_.check(ort_->SessionOptionsAppendExecutionProvider(options.get(), options_.provider.c_str(), keys.data(),
                                                             values.data(), keys.size()));
    }
    return options;
  }

  std::shared_ptr<OrtSession> open(const GraphView& graph, GraphOptimizationLevel level, int threads) const {
    const std::string_view model = graph.to_onnx();
    return ort_.make(ort_->ReleaseSession, ort_->CreateSessionFromArray, environment_.get(), model.data(), model.size(),
                     session_options(level, threads).get());
  }

  Names names_of(const OrtSession& session, decltype(OrtApi::SessionGetInputName) query, size_t count) const {
    OrtAllocator* allocator = nullptr;
    ort_.check(ort_->GetAllocatorWithDefaultOptions(&allocator));
    Names names;
    for (size_t i = 0; i < count; ++i) {
      char* name = nullptr;
      ort_.check(query(&session, i, allocator, &name));
      names.owners.emplace_back(name, [allocator](char* text) { allocator->Free(allocator, text); });
      names.texts.push_back(name);
    }
    return names;
  }

  void run(OrtSession& session, const Names& input_names, const Names& output_names, const plugin::Call& call) const {
    std::vector<std::shared_ptr<OrtValue>> owned;
    std::vector<const OrtValue*> inputs;
    for (const int32_t position : call.inputs()) {
      const TensorView x = call.value(position);
      owned.push_back(ort_.make(ort_->ReleaseValue, ort_->CreateTensorWithDataAsOrtValue, memory_.get(), x.data,
                                x.byte_size(), x.shape, x.rank, static_cast<ONNXTensorElementDataType>(x.dtype)));
      inputs.push_back(owned.back().get());
    }
    std::vector<OrtValue*> outputs(call.outputs().size());
    ort_.check(ort_->Run(&session, nullptr, input_names.texts.data(), inputs.data(), inputs.size(),
                         output_names.texts.data(), outputs.size(), outputs.data()));
    for (OrtValue* output : outputs) owned.emplace_back(output, ort_->ReleaseValue);
    for (size_t i = 0; i < outputs.size(); ++i) hand_over(*outputs[i], call, call.outputs()[i]);
  }

  void hand_over(OrtValue& output, const plugin::Call& call, int32_t position) const {
    const auto type = ort_.make(ort_->ReleaseTensorTypeAndShapeInfo, ort_->GetTensorTypeAndShape, &output);
    ONNXTensorElementDataType dtype{};
    size_t rank = 0;
    void* elements = nullptr;
    ort_.check(ort_->GetTensorElementType(type.get(), &dtype));
    ort_.check(ort_->GetDimensionsCount(type.get(), &rank));
    plugin::Sizes shape(rank);
    ort_.check(ort_->GetDimensions(type.get(), shape.data(), rank));
    ort_.check(ort_->GetTensorMutableData(&output, &elements));
    const TensorView y = call.make_output(position, dtype, shape);
    if (y.size() > 0) std::memcpy(y.data, elements, y.byte_size());
  }

  Options options_;
  Library ort_;
  std::shared_ptr<OrtEnv> environment_;
  std::shared_ptr<OrtMemoryInfo> memory_;
  std::mutex mutex_;
  std::set<std::string> taken_;
};

}  // namespace
}  // namespace twinrun::onnxruntime

const TwinrunPlugin* twinrun_plugin() {
  static const TwinrunPlugin plugin = [] {
    TwinrunPlugin made =
        twinrun::plugin::make_plugin<twinrun::onnxruntime::Backend>("onnxruntime", "your own copy of ONNX Runtime");
    made.is_opaque = 1;
    made.cautious_option = "optimization=none";
    return made;
  }();
  return &plugin;
}
