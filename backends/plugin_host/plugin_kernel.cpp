#include "backends/plugin_host/plugin_kernel.h"

#include "backends/plugin_host/call.h"
#include "runtime/core/storage.h"
#include "runtime/graph/partition.h"
#include "twinrun/error.h"

namespace twinrun::plugin_host {
namespace {

/// Whether the kernels that were chosen for `declared` can read such a tensor.
bool suits(const Type& declared, DType dtype, const Shape& shape) {
  const auto fits = [](const Dim& dim, int64_t size) { return !dim.is_number() || dim.number() == size; };
  return dtype == declared.dtype && (!declared.dims || std::ranges::equal(*declared.dims, shape, fits));
}

std::vector<Shape> inner_shapes(const ShapeContext& group) {
  std::vector<Shape> shapes;
  infer_body(group, [&](const ShapeContext& member) {
    const std::optional<Shape> shape = member.output_type(0).shape();
    if (!shape) throw NotYetKnown();
    shapes.push_back(*shape);
  });
  return shapes;
}

class Compiled {
 public:
  Compiled(const Instance& instance, const Node& node, const HostInputs& host_inputs)
      : instance_(instance), node_(node), description_(node, host_inputs) {
    for (const auto& [value, constant] : description_.constants()) {
      if (is_on_device(value)) residents_.emplace_back(value, instance.device->resident(constant));
    }
    description_.allow_export(instance.ops);
    if (const char* failure = instance.plugin.compile(instance.state, &description_.graph(), &kernel_))
      throw ModelError(message("{}: {}", instance.plugin.name, failure));
    description_.end_export();
  }
  ~Compiled() { instance_.plugin.release(kernel_); }
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;

  bool takes_on_device(size_t input) const { return is_given(input) && is_on_device(description_.inputs()[input]); }

  /// With the outputs' shapes known. `inner` has those of a FusedGroup's nodes.
  void run(const RunContext& r, const std::vector<Shape>& inner) const {
    Call call(description_);
    for (size_t i = 0; i < inner.size(); ++i) {
      const int32_t value = description_.graph().nodes[i].outputs[0];
      call.set(value,
               {description_.graph().values[value].dtype, static_cast<int32_t>(inner[i].size()), inner[i].data()});
    }
    set_inputs(call, [&](size_t input) -> const Tensor& { return r.input(static_cast<int>(input)); });
    for (int i = 0; i < std::ssize(node_.outputs); ++i) {
      if (node_.outputs[i] == nullptr) continue;
      call.set(description_.outputs()[i], view_of(r.output(i), instance_.device != nullptr));
    }
    start(call);
  }

  std::vector<Value> compute(std::span<const Value* const> inputs) const {
    std::vector<Value> outputs(node_.outputs.size());
    Call call(description_, [&](size_t output, DType dtype, const Shape& shape) {
      // A wrong shape at the model's outputs is left for a comparison to report.
      const Wire& wire = *node_.outputs[output];
      if (!wire.consumers.empty() && !suits(wire.type, dtype, shape))
        throw ModelError(message("it makes '{}' {}{}, but that is {}", wire.name, dtype, shape, wire.type));
      outputs[output] = Tensor::borrow(dtype, shape, nullptr);
      Tensor& tensor = outputs[output].tensor();
      instance_.device ? instance_.device->allocate(tensor) : TensorStorage::reallocate(tensor);
      return view_of(tensor, instance_.device != nullptr);
    });
    set_inputs(call, [&](size_t input) -> const Tensor& { return inputs[input]->tensor(); });
    start(call);
    return outputs;
  }

 private:
  void start(const Call& call) const {
    call.check(instance_.plugin.run(kernel_, call.get()), instance_.plugin.name);
    if (instance_.device) instance_.device->count_launches();
  }

  bool is_on_device(int32_t value) const { return instance_.device && !description_.is_for_host(value); }
  bool is_given(size_t input) const {
    const int32_t value = description_.inputs()[input];
    return value >= 0 && !description_.constants().contains(value);
  }

  template <class Inputs>
  void set_inputs(Call& call, const Inputs& input) const {
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (is_given(i)) call.set(description_.inputs()[i], view_of(input(i), takes_on_device(i)));
    }
    for (const auto& [value, copy] : residents_) {
      // Constants that share memory share the copy, but each keeps its own shape.
      TwinrunTensor tensor = description_.graph().values[value];
      tensor.data = handle_of(*copy);
      call.set(value, tensor);
    }
  }

  const Instance& instance_;
  const Node& node_;
  Description description_;
  std::vector<std::pair<int32_t, std::shared_ptr<const Tensor>>> residents_;
  void* kernel_ = nullptr;
};

}  // namespace

Kernel make_plugin_kernel(const Instance& instance, const Node& node, std::string name, const HostInputs& host_inputs) {
  const auto compiled = std::make_shared<const Compiled>(instance, node, host_inputs);
  Kernel kernel{.name = std::move(name),
                .compute = [compiled](std::span<const Value* const> inputs) { return compiled->compute(inputs); },
                .device = instance.device.get(),
                .output_space = instance.device ? MemorySpace::device : MemorySpace::host};
  if (instance.plugin.is_opaque == 0) {
    kernel.prepare = [compiled](const PrepareContext& c) {
      const std::vector<Shape> inner = c.node().is("FusedGroup") ? inner_shapes(c) : std::vector<Shape>();
      return Prepared{.run = [compiled, inner](const RunContext& r) { compiled->run(r, inner); }};
    };
  }
  for (size_t i = 0; i < node.inputs.size(); ++i)
    kernel.input_spaces.push_back(compiled->takes_on_device(i) ? MemorySpace::device : MemorySpace::host);
  return kernel;
}

}  // namespace twinrun::plugin_host
