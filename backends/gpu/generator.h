// Writes a kernel for each step of the fused plan. It knows no driver: a plug-in compiles and starts what it gives.
//
// The text is OpenCL C without vector types. Sizes and strides are arguments, so that it serves many shapes. The
// plug-in defines BUFFER(name), the parameters for one tensor, and ADDRESS(name), where that starts.
#pragma once

#include <memory>

#include "twinrun/plugin.hpp"

namespace twinrun::gpu {

struct Hardware {
  /// A processor gains nothing from work items that share a short row.
  bool is_gpu;
  int64_t compute_units;
};

/// What a kernel writes into its first argument, an int, if the run must fail.
enum Fault : uint8_t { kNoFault, kIndexOutOfRange, kDivisionByZero, kBeyondCache };
const char* text_of(Fault fault);

/// The kernel `run` takes the fault, then `numbers` as one struct, then a BUFFER for each of `values`.
struct Launch {
  std::string source;
  int64_t groups = 0, group_size = 0;
  std::vector<int32_t> numbers;
  /// Positions among the call's values.
  std::vector<int32_t> values;
  bool may_fault = false;
  /// Those that it must read and write at least once.
  int64_t bytes = 0;
};

/// For a graph of one node. Throws to refuse it.
plugin::Offer offer(const plugin::GraphView& graph);

/// One node or group, for all shapes. Several threads may use it at once.
class Step {
 public:
  Step(const plugin::GraphView& graph, const Hardware& hardware);
  ~Step();
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  /// Nearly always one. Those of recent shapes are kept.
  std::shared_ptr<const std::vector<Launch>> launches(const plugin::Call& call) const;

 private:
  struct Memory;
  Hardware hardware_;
  std::vector<int32_t> host_values_;
  std::unique_ptr<Memory> memory_;
};

}  // namespace twinrun::gpu
