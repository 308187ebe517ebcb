// A backend's way to run one node. It is made once, prepared once for each input shape, and run many times at once.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/execution/layout.h"
#include "runtime/graph/error_pattern.h"
#include "runtime/graph/shape_context.h"

namespace twinrun {

/// The number of a place where a run keeps a value; negative for an input or output that is left out.
using Slot = int;

/// What only a run can tell about a step.
struct StepOutcome {
  bool ran_reference = false;
  /// The kernel that did the work in place of the planned one, or nothing.
  std::string_view other_kernel;
  /// The step has quantized data that lies too far beyond its calibrated range.
  bool clipped = false;
  /// See `RunContext::decline`.
  bool declined = false;
  /// Set before the step: nobody will look at the rows of its result that no output depends on.
  bool may_skip_rows = false;
  /// Set before the step: the caller wants the result where `Kernel::updated_input` lies.
  bool may_overwrite = false;
};

/// The memory of one step in one run. Outputs are not initialized.
class RunContext {
 public:
  RunContext(Value* values, const Slot* inputs, const Slot* outputs, std::byte* scratch, StepOutcome* outcome = nullptr)
      : values_(values), inputs_(inputs), outputs_(outputs), scratch_(scratch), outcome_(outcome) {}

  const Tensor& input(int index) const { return values_[inputs_[index]].tensor(); }
  Tensor& output(int index = 0) const { return values_[outputs_[index]].tensor(); }
  /// For a kernel that `appends`.
  void set_output(Tensor tensor) const { values_[outputs_[0]] = std::move(tensor); }
  template <class T = float>
  const T* in(int index) const {
    return static_cast<const T*>(input(index).data());
  }
  template <class T = float>
  T* out(int index = 0) const {
    return static_cast<T*>(output(index).data());
  }
  /// `Prepared::scratch_bytes` of aligned memory that no other run uses.
  template <class T = std::byte>
  T* scratch() const {
    return reinterpret_cast<T*>(scratch_);
  }

  bool may_skip_rows() const { return outcome_ != nullptr && outcome_->may_skip_rows; }
  bool may_overwrite() const { return outcome_ != nullptr && outcome_->may_overwrite; }

  /// These set the fields of `outcome`, and are for the thread that called the kernel. `name` is a literal.
  void report_kernel(std::string_view name) const {
    if (outcome_ != nullptr) outcome_->other_kernel = name;
  }
  void report_reference() const {
    if (outcome_ != nullptr) outcome_->ran_reference = true;
  }
  void report_clipping() const {
    if (outcome_ != nullptr) outcome_->clipped = true;
  }
  /// Leaves the step to the reference kernel, which also reports any fault in its inputs. It is for a kernel of one
  /// output that `takes_open_lengths`, since no shape rule has seen the lengths of this run.
  void decline() const {
    if (outcome_ != nullptr) outcome_->declined = true;
  }
  /// For a kernel that wraps another, to pass on.
  StepOutcome* outcome() const { return outcome_; }

 private:
  Value* values_;
  const Slot* inputs_;
  const Slot* outputs_;
  std::byte* scratch_;
  StepOutcome* outcome_;
};

/// A ShapeContext with concrete inputs and outputs, not all of the outputs empty.
/// Reading an input's elements is allowed: where they are not known ahead, the step is prepared in each run.
class PrepareContext : public ShapeContext {
 public:
  using ShapeContext::ShapeContext;

  /// Whether nothing reads this input after this step, so that the output may take its memory.
  bool may_overwrite(int input) const { return input < std::ssize(overwritable) && overwritable[input]; }

  std::vector<bool> overwritable;
};

struct Prepared {
  /// Holds no mutable state. Left empty with no shared input, it hands these shapes to the reference kernel.
  std::function<void(const RunContext&)> run;
  size_t scratch_bytes = 0;
  /// The input whose memory output 0 takes: a view if `run` is empty, and otherwise one that `may_overwrite`.
  int shares_input = -1;
  /// Why the reference kernel must run: a literal that follows the kernel's name.
  std::string_view refusal = "cannot take these shapes";

  bool is_reference() const { return !run && shares_input < 0; }
};

enum class MemorySpace : uint8_t { host, device };

struct Kernel {
  std::string name;  ///< Such as "conv.onednn".
  /// With neither this nor `compute`, the operator's reference kernel runs.
  std::function<Prepared(const PrepareContext&)> prepare;
  /// In place of `prepare`, for outputs that the arena cannot hold: strings, sequences and maps. The shape rule has
  /// accepted the inputs, which are all tensors.
  std::function<std::vector<Value>(std::span<const Value* const> inputs)> compute;
  /// The layouts that it wants; plain past the end. The plan converts where a value has another.
  std::vector<Layout> input_layouts;
  Layout output_layout = Layout::plain;
  /// Constant inputs of which it has made its own copy, so that the originals can be released.
  std::vector<int> packed_inputs;
  /// Whose memory `MemorySpace::device` is.
  const Device* device = nullptr;
  /// The host's past the end. The plan copies where a value is in another.
  std::vector<MemorySpace> input_spaces;
  MemorySpace output_space = MemorySpace::host;
  /// Output 0 is an input with more behind it, and the kernel makes it, by `extend`.
  bool appends = false;
  /// Where it `may_overwrite`, it changes a part of this input, and gives that as its output.
  int updated_input = -1;
  /// `prepare` is also called where some sizes are symbols, as the length of a KV cache is while a model decodes. It
  /// throws NotYetKnown if it needs those. The shape of the output is known, unless the kernel `appends`.
  bool takes_open_lengths = false;
  /// Where it `may_skip_rows`, it leaves some uncomputed. The model's outputs have the same bits either way.
  bool skips_rows = false;
  ErrorPattern error_pattern;

  Placement input_placement(size_t input) const {
    return {input < input_layouts.size() ? input_layouts[input] : Layout::plain,
            input < input_spaces.size() && input_spaces[input] == MemorySpace::device ? device : nullptr};
  }
  Placement output_placement() const { return {output_layout, output_space == MemorySpace::device ? device : nullptr}; }
};

}  // namespace twinrun
