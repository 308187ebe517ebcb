#include "backends/cpu/onednn/primitive.h"

#include "runtime/core/address_space.h"
#include "runtime/core/log.h"

namespace twinrun::cpu {

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::desc describe(const Shape& shape, const Shape& strides) {
  return {shape, dnnl::memory::data_type::f32, strides};
}

dnnl::memory::desc describe(const Shape& shape, Layout layout) { return describe(shape, strides_of(shape, layout)); }

dnnl::memory::desc any_layout(const Shape& shape) {
  return {shape, dnnl::memory::data_type::f32, dnnl::memory::format_tag::any};
}

dnnl::primitive_attr base_attributes() {
  // Every primitive starts here, and oneDNN does not check all of its allocations.
  require_address_space(kLibraryHeadroom);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

Shape gaps_of(Shape dilations) {
  for (int64_t& dilation : dilations) --dilation;
  return dilations;
}

Primitive::Primitive(const dnnl::primitive_desc_base& descriptor, std::vector<int> arguments)
    : descriptor_(descriptor),
      primitive_(descriptor.get()),
      arguments_(std::move(arguments)),
      scratch_bytes_(descriptor.scratchpad_desc().get_size()) {
  if (scratch_bytes_ > 0) arguments_.push_back(DNNL_ARG_SCRATCHPAD);
  log_debug("oneDNN runs {} with {}", descriptor.dst_desc(0).get_dims(), descriptor.impl_info_str());
}

Primitive::Binding Primitive::take_binding() const {
  {
    const std::scoped_lock lock(mutex_);
    if (!idle_bindings_.empty()) {
      Binding binding = std::move(idle_bindings_.back());
      idle_bindings_.pop_back();
      return binding;
    }
  }
  Binding binding{dnnl::stream(engine())};
  for (int argument : arguments_) {
    binding.memories.emplace_back(descriptor_.query_md(dnnl::query::exec_arg_md, argument), engine(), nullptr);
    binding.arguments.push_back({argument, binding.memories.back().get()});
  }
  return binding;
}

void Primitive::run(std::initializer_list<const void*> buffers, void* scratch) const {
  Binding binding = take_binding();
  for (size_t i = 0; i < arguments_.size(); ++i) {
    binding.memories[i].set_data_handle(arguments_[i] == DNNL_ARG_SCRATCHPAD ? scratch
                                                                             : const_cast<void*>(buffers.begin()[i]));
  }
  dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive_.get(), binding.stream.get(),
                                                 static_cast<int>(arguments_.size()), binding.arguments.data()),
                          "oneDNN could not run a primitive");
  const std::scoped_lock lock(mutex_);
  idle_bindings_.push_back(std::move(binding));
}

std::shared_ptr<const Primitive> make_reorder(const dnnl::memory::desc& from, const dnnl::memory::desc& to) {
  return std::make_shared<const Primitive>(
      dnnl::reorder::primitive_desc(engine(), from, engine(), to, base_attributes()),
      std::vector{DNNL_ARG_SRC, DNNL_ARG_DST});
}

}  // namespace twinrun::cpu
