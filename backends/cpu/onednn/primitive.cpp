#include "backends/cpu/onednn/primitive.h"

#include <map>

#include "runtime/core/address_space.h"
#include "runtime/core/log.h"
#include "runtime/core/storage.h"

namespace twinrun::cpu {

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::desc describe(const Shape& shape, const Shape& strides) { return describe(shape, strides, DType::f32); }

dnnl::memory::desc describe(const Shape& shape, const Shape& strides, DType dtype) {
  using Type = dnnl::memory::data_type;
  static const std::map<DType, Type> types{{DType::f32, Type::f32},
                                           {DType::bf16, Type::bf16},
                                           {DType::u8, Type::u8},
                                           {DType::i8, Type::s8},
                                           {DType::i32, Type::s32}};
  return {shape, types.at(dtype), strides};
}

dnnl::memory::desc describe(const Shape& shape, Layout layout) { return describe(shape, strides_of(shape, layout)); }

dnnl::memory::desc describe_filters(Shape shape, int64_t groups, DType dtype) {
  if (groups > 1) {
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
  }
  return describe(shape, strides_of(shape, Layout::plain), dtype);
}

dnnl::memory::desc any_layout(const dnnl::memory::desc& stored) {
  return {stored.get_dims(), stored.get_data_type(), dnnl::memory::format_tag::any};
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
    const bool is_zero_point = (argument & DNNL_ARG_ATTR_ZERO_POINTS) != 0;
    binding.memories.emplace_back(
        is_zero_point ? describe({1}, {1}, DType::i32) : descriptor_.query_md(dnnl::query::exec_arg_md, argument),
        engine(), nullptr);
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

std::shared_ptr<std::byte> reordered(const void* source, const dnnl::memory::desc& from, const dnnl::memory::desc& to) {
  const std::shared_ptr<const Primitive> reorder = make_reorder(from, to);
  std::shared_ptr<std::byte> copy = allocate_bytes(to.get_size());
  reorder->run({source, copy.get()}, allocate_bytes(reorder->scratch_bytes()).get());
  return copy;
}

}  // namespace twinrun::cpu
