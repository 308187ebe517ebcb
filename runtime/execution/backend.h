#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "runtime/execution/kernel.h"
#include "runtime/graph/precisions.h"
#include "runtime/graph/rewriter.h"
#include "twinrun/session.h"

namespace twinrun {

/// Weights that one kernel of a plan has packed, for others that read the same constants.
struct SharedWeights {
  /// The key is the backend's own.
  std::map<std::string, std::weak_ptr<const void>> packed;
  /// Packing that waits until the plan has let go of its constants, so that it can free them as it goes.
  std::vector<std::function<void()>> unfinished;
};

/// What a request says beyond the node.
struct RequestTerms {
  /// The algorithm that the user forces, or nothing.
  std::string_view algorithm;
  bool depends_on_shapes_only = false;
  /// See `ShapeWork::is_size_arithmetic`.
  bool is_size_arithmetic = false;
  /// See `SessionOptions::reproducible`.
  bool is_reproducible = false;
  /// Null where no kernel is made.
  SharedWeights* shared_weights = nullptr;
};

/// A node that needs a kernel. Its inputs' types are what is known before any run: sizes may be symbols.
class KernelRequest : public NodeView {
 public:
  KernelRequest(const Node& node, std::span<const Placement> placements, const RequestTerms& terms)
      : NodeView(node), placements_(placements), terms_(terms) {}

  int input_count() const { return static_cast<int>(node().inputs.size()); }
  bool has_input(int index) const { return node().input(index) != nullptr; }
  bool has_output(int index) const { return node().output(index) != nullptr; }
  /// Nothing is known of one that is left out.
  const Type& type(int input) const { return type_of(node().input(input)); }
  const Type& output_type(int output = 0) const { return type_of(node().output(output)); }
  /// Null unless the input is a constant.
  const Tensor* constant(int input) const { return type(input).constant(); }
  /// The layout in which the input would arrive in host memory: plain or channels-last.
  Layout layout(int input) const {
    return outermost_axis(stored_layout(input)) > 0 ? Layout::plain : stored_layout(input);
  }
  /// For a kernel that can follow any strides, and so can read a KV cache where it lies.
  Layout stored_layout(int input) const { return placements_[input].layout; }
  bool is_on_device(int input) const { return placements_[input].device != nullptr; }
  const RequestTerms& terms() const { return terms_; }
  std::string_view algorithm() const { return terms_.algorithm; }
  bool depends_on_shapes_only() const { return terms_.depends_on_shapes_only; }
  bool is_reproducible() const { return terms_.is_reproducible; }

 private:
  static const Type& type_of(const Wire* wire) {
    static const Type unknown;
    return wire != nullptr ? wire->type : unknown;
  }

  std::span<const Placement> placements_;
  RequestTerms terms_;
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

/// How a backend would take a node: the last two as TWINRUN_IN_CHAINS and TWINRUN_IN_PARTITIONS in twinrun/plugin.h.
enum class Grouping : uint8_t { unknown, refused, alone, chains, partitions };

/// Scheduling, memory, fallback, profiling and verification are the runtime's, so a backend is only this.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual BackendInfo info() const = 0;
  virtual std::string name() const { return info().name; }
  /// Applied when this backend is the first of a session's list.
  virtual std::vector<RewritePass> rewrites(const Precisions& /*precisions*/) const { return {}; }
  /// Whether those rewrites would give a layer this precision, on this machine.
  virtual bool computes_in(Arithmetic arithmetic) const { return arithmetic == Arithmetic::f32; }
  /// Whether its kernels keep the promise of `SessionOptions::reproducible`.
  virtual bool can_be_reproducible() const { return false; }
  virtual Offer make_kernel(const KernelRequest& request) const = 0;
  /// The names that `KernelRequest::algorithm` may take.
  virtual std::vector<std::string> algorithms() const { return {}; }
  /// A kernel that copies input 0 into another layout. Only for a backend whose kernels use layouts.
  virtual Kernel make_reorder(Layout /*from*/, Layout /*to*/) const { return {}; }
  /// A kernel for a Concat of two values along this axis, which appends the second to the first in place. Its first
  /// input and its output have that axis outermost.
  virtual std::optional<Kernel> make_append(int /*axis*/) const { return std::nullopt; }

  /// Where it keeps values, or null for host memory.
  virtual const Device* device() const { return nullptr; }

  /// Asked before any kernel is made. `make_kernel` then gets each group as one Partition.
  virtual Grouping grouping(const KernelRequest& /*request*/) const { return Grouping::unknown; }
  /// Whether it is a whole runtime, with an optimizer of its own.
  virtual bool is_opaque() const { return false; }
  /// A backend option, as KEY=VALUE, that turns that optimizer off; or nothing.
  virtual std::string cautious_option() const { return {}; }
};

}  // namespace twinrun
