#pragma once

#include "code.h"
#include "generator.h"
#include "strides.h"

namespace twinrun::gpu {

using plugin::NodeView;
using plugin::TensorView;

/// A value as strides over another, which is in memory or is computed.
struct View {
  int32_t source;
  Strides strides;
};

/// Writes one kernel, statement by statement. An index counts a value's elements in row-major order.
class Writer {
 public:
  using Statements = std::function<void()>;

  Writer(const plugin::Call& call, const Hardware& hardware);

  const plugin::Call& call() const { return call_; }
  const Hardware& hardware() const { return hardware_; }

  /// These become arguments.
  Code number(int64_t value);
  Code real(double value);
  /// One element in host memory, or zero for a null one.
  Code constant(int32_t dtype, const void* element);

  template <class... Parts>
  void line(std::string_view pattern, const Parts&... parts) {
    body_ += code(pattern, parts...) + '\n';
  }
  /// Declares a variable, and returns its name.
  Code let(const Code& type, const Code& expression);
  Code let_int(const Code& expression) { return let("int", expression); }
  /// `head { statements }`
  void block(const Code& head, const Statements& statements);
  /// A loop of `int` from `first` to below `end`.
  void loop(const Code& first, const Code& end, const Code& step, const std::function<void(const Code&)>& statements);
  void fail(Fault fault);

  /// Where element `index` of a shape lies.
  Code place(const Code& index, const Strides& strides);
  /// The coordinates of that element.
  std::vector<Code> coordinates(const Code& index, const Sizes& sizes);

  View view_of(int32_t value) const;
  View view_of(const NodeView& node, size_t input) const { return view_of(node.raw().inputs[input]); }
  Code element(int32_t value, const Code& index);
  Code element(const View& view, const Code& index) { return element(view.source, place(index, view.strides)); }
  /// Of an input, as it broadcasts to the node's result.
  Code operand(const NodeView& node, size_t input, const Code& index);

  void store(int32_t output, const Code& index, const Code& element);
  /// Takes one result of a core through the nodes that follow it, and stores that.
  void finish(const NodeView& core, const Code& index, const Code& result);

  Launch launch(int64_t groups, int64_t group_size) const;
  /// A kernel with a work item for each of `count` indices.
  Launch for_each(int64_t count, const std::function<void(const Code&)>& statements);

 private:
  /// What the open blocks have worked out.
  struct Known {
    std::map<std::pair<Code, Strides>, Code> places;
    std::map<std::pair<int32_t, Code>, Code> elements;
  };

  /// As it was offered. A call cannot tell, since there all inputs have data.
  int32_t role_of(const NodeView& node) const { return roles_.at(node.raw().outputs[0]); }
  Code argument(int32_t bits);
  Code buffer(int32_t value);
  int32_t output_of(int32_t value) const;
  Sizes elements_touched() const;

  const plugin::Call& call_;
  Hardware hardware_;
  std::map<int32_t, NodeView> producers_;
  std::map<int32_t, int32_t> roles_;
  Code body_;
  int variables_ = 0;
  Known known_;
  /// The arguments for each set of strides: its offset, and then a size and a step for each axis.
  std::map<Strides, std::vector<Code>> arguments_;
  Launch launch_;
};

}  // namespace twinrun::gpu
