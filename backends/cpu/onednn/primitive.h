// oneDNN's primitives, made safe to share between runs.
#pragma once

#include <initializer_list>
#include <memory>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "runtime/execution/layout.h"

namespace twinrun::cpu {

const dnnl::engine& engine();

/// Of float32.
dnnl::memory::desc describe(const Shape& shape, const Shape& strides);
dnnl::memory::desc describe(const Shape& shape, Layout layout = Layout::plain);
/// Of bfloat16, bytes or int32 too.
dnnl::memory::desc describe(const Shape& shape, const Shape& strides, DType dtype);
/// oneDNN gives the groups an axis of their own.
dnnl::memory::desc describe_filters(Shape shape, int64_t groups, DType dtype);
/// The same shape and type, with the layout left to the primitive.
dnnl::memory::desc any_layout(const dnnl::memory::desc& stored);

/// Strict float32 arithmetic, and a scratchpad that the caller supplies: oneDNN's own is tied to one thread.
dnnl::primitive_attr base_attributes();

/// oneDNN counts the gaps between a window's taps, where ONNX counts the steps.
Shape gaps_of(Shape dilations);

class Primitive {
 public:
  /// `arguments` are the DNNL_ARG numbers of the buffers that each run gives, the scratchpad apart.
  Primitive(const dnnl::primitive_desc_base& descriptor, std::vector<int> arguments);

  size_t scratch_bytes() const { return scratch_bytes_; }
  /// Buffers past the primitive's arguments are ignored.
  void run(std::initializer_list<const void*> buffers, void* scratch) const;

 private:
  /// oneDNN's handles for one run's buffers. They are costly to make, so runs take turns with them.
  struct Binding {
    dnnl::stream stream;
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;
  };
  Binding take_binding() const;

  dnnl::primitive_desc_base descriptor_;
  dnnl::primitive primitive_;
  std::vector<int> arguments_;
  size_t scratch_bytes_;
  mutable std::mutex mutex_;
  mutable std::vector<Binding> idle_bindings_;
};

/// Copies from one layout to another; its buffers are the source and the destination.
std::shared_ptr<const Primitive> make_reorder(const dnnl::memory::desc& from, const dnnl::memory::desc& to);
std::shared_ptr<std::byte> reordered(const void* source, const dnnl::memory::desc& from, const dnnl::memory::desc& to);

}  // namespace twinrun::cpu
