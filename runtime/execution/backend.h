#pragma once

#include <optional>
#include <span>
#include <string>

#include "runtime/execution/kernel.h"
#include "runtime/graph/precisions.h"
#include "runtime/graph/rewriter.h"
#include "twinrun/session.h"

namespace twinrun {

/// A node that needs a kernel. Its inputs' types are what is known before any run: sizes may be symbols.
class KernelRequest : public NodeView {
 public:
  KernelRequest(const Node& node, std::span<const Layout> layouts, std::string_view algorithm)
      : NodeView(node), layouts_(layouts), algorithm_(algorithm) {}

  int input_count() const { return static_cast<int>(node().inputs.size()); }
  bool has_input(int index) const { return node().input(index) != nullptr; }
  bool has_output(int index) const { return node().output(index) != nullptr; }
  /// Nothing is known of one that is left out.
  const Type& type(int input) const { return type_of(node().input(input)); }
  const Type& output_type(int output = 0) const { return type_of(node().output(output)); }
  /// Null unless the input is a constant.
  const Tensor* constant(int input) const { return type(input).constant(); }
  /// The layout in which the input arrives.
  Layout layout(int input) const { return layouts_[input]; }
  /// The algorithm that the user forces, or nothing.
  std::string_view algorithm() const { return algorithm_; }

 private:
  static const Type& type_of(const Wire* wire) {
    static const Type unknown;
    return wire != nullptr ? wire->type : unknown;
  }

  std::span<const Layout> layouts_;
  std::string_view algorithm_;
};

/// A kernel, or the reason why there is none.
struct Offer {
  Offer() = default;
  Offer(Kernel offered) : kernel(std::move(offered)) {}

  std::optional<Kernel> kernel;
  std::string reason;
};

template <class... Args>
Offer refuse(Format<Args...> format, const Args&... args) {
  Offer offer;
  offer.reason = message(format, args...);
  return offer;
}

/// Scheduling, memory, fallback, profiling and verification are the runtime's, so a backend is only this.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual BackendInfo info() const = 0;
  /// Applied when this backend is the first of a session's list.
  virtual std::vector<RewritePass> rewrites(const Precisions& /*precisions*/) const { return {}; }
  /// Whether those rewrites would give a layer this precision, on this machine.
  virtual bool computes_in(Arithmetic arithmetic) const { return arithmetic == Arithmetic::f32; }
  virtual Offer make_kernel(const KernelRequest& request) const = 0;
  /// The names that `KernelRequest::algorithm` may take.
  virtual std::vector<std::string> algorithms() const { return {}; }
  /// A kernel that copies input 0 into another layout. Only for a backend whose kernels use layouts.
  virtual Kernel make_reorder(Layout /*from*/, Layout /*to*/) const { return {}; }
};

}  // namespace twinrun
