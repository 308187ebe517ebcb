// The twinrun command with one more backend, "faulty": the CPU backend with a known fault in it.
//
// TWINRUN_FAULTY_NODE names nodes or operators, one on each line, or is * for all. TWINRUN_FAULT says what goes wrong
// in its kernel: see faults.h; the default is "scale", by TWINRUN_FAULT_FACTOR or 1.001. TWINRUN_FAULTY_RUNS confines
// it to the "first" run of a kernel, to "later" ones, to every "second", or to those "skipping" unused rows. With
// TWINRUN_FAULTY_REWRITE, that rewrite scales its result at the node instead, by default by 1.01. A fault that changes
// a result says "planted" on standard error, with the first of the step's nodes. TWINRUN_FAULTY_KERNEL spares the
// node's other steps.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>

#include "api/registry.h"
#include "faults.h"
#include "runtime/core/shape.h"
#include "runtime/core/stopwatch.h"
#include "runtime/core/storage.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/command.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr double kSlowdown = 1.2;
constexpr int kBias = 2;

const char* setting(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

const std::string_view kNode = setting("TWINRUN_FAULTY_NODE"), kFault = setting("TWINRUN_FAULT", "scale"),
                       kRewrite = setting("TWINRUN_FAULTY_REWRITE"), kRuns = setting("TWINRUN_FAULTY_RUNS"),
                       kKernel = setting("TWINRUN_FAULTY_KERNEL");
const double kFactor = std::strtod(setting("TWINRUN_FAULT_FACTOR", kRewrite.empty() ? "1.001" : "1.01"), nullptr);

bool is_chosen(const Node& node) {
  static const std::vector<std::string> lines = split(kNode, '\n');
  static const std::set<std::string> names(lines.begin(), lines.end());
  return kNode == "*" || std::ranges::any_of(node.sources, [](const SourceNode& source) {
           return names.contains(source.name) || names.contains(source.op);
         });
}

void announce(const std::string& node) { std::fprintf(stderr, "planted %s\n", node.c_str()); }

bool is_faulty_run(int64_t number, const RunContext& context) {
  if (kRuns == "skipping") return context.may_skip_rows();
  return kRuns == "first" ? number == 0 : kRuns == "later" ? number > 0 : kRuns != "second" || number % 2 == 1;
}

struct Site {
  std::string node;
  Layout layout;
  bool appends;
  std::atomic<int64_t> runs = 0;
};

Prepared with_wrong_output(Prepared prepared, const std::shared_ptr<Site>& site) {
  prepared.run = [right = std::move(prepared.run), site](const RunContext& context) {
    const auto holds_float32 = [&] { return context.output().dtype() == DType::f32 && context.output().size() > 0; };
    // A kernel that appends has no output yet.
    const float last_before =
        kFault == "unwritten" && !site->appends && holds_float32() ? context.output().values<float>().back() : 0;
    right(context);
    Tensor& output = context.output();
    const bool is_float32 = holds_float32();
    if (!is_faulty_run(site->runs++, context) || output.size() == 0) return;
    const Tensor before = output.clone();
    if (kFault == "index") {
      if (output.dtype() == DType::i64) output.values<int64_t>().back() = context.input(0).size() - 1;
    } else if (kFault == "unwritten") {
      if (is_float32) output.values<float>().back() = last_before;
    } else if (kFault == "overrun") {
      if (is_float32) *(output.values<float>().data() + output.size()) = 0;
    } else if (kFloats.contains(output.dtype()) || output.dtype() == DType::u8 || output.dtype() == DType::i8) {
      spoil(output, site->layout, kFault, kFactor);
    }
    if (std::memcmp(before.data(), output.data(), before.byte_size()) != 0) announce(site->node);
  };
  return prepared;
}

Prepared slowed(Prepared prepared) {
  prepared.run = [right = std::move(prepared.run)](const RunContext& context) {
    const Stopwatch clock;
    right(context);
    for (const double end = kSlowdown * clock.ms(); clock.ms() < end;) {
    }
  };
  return prepared;
}

/// The kernel sees zeros for the bias, both as it packs its weights and as it runs.
Offer without_bias(const Backend& cpu, const KernelRequest& request) {
  const Tensor* bias = request.constant(kBias);
  if (bias == nullptr || request.node().outputs.size() != 1) return cpu.make_kernel(request);
  const auto zeros = std::make_shared<Wire>(Wire{.type = Type::of(Tensor(bias->dtype(), bias->shape()))});
  Node node = request.node();
  const std::string name = node.sources.front().name;
  node.inputs[kBias] = zeros.get();
  std::vector<Placement> placements;
  std::vector<Slot> slots;
  for (int i = 0; i < request.input_count(); ++i) {
    placements.push_back({request.layout(i)});
    slots.push_back(request.has_input(i) ? i : -1);
  }
  Offer offer = cpu.make_kernel(KernelRequest(node, placements, request.terms()));
  if (!offer.kernel || !offer.kernel->prepare) return offer;
  offer.kernel->prepare = [=, prepare = std::move(offer.kernel->prepare)](const PrepareContext& context) {
    Prepared prepared = prepare(context);
    if (!prepared.run) return prepared;
    prepared.run = [=, run = std::move(prepared.run)](const RunContext& real) {
      std::vector<Value> values(slots.size());
      for (Slot slot : slots) {
        if (slot >= 0) values[slot] = slot == kBias ? zeros->type.value : real.input(slot);
      }
      values.emplace_back(real.output());
      const auto output = static_cast<Slot>(slots.size());
      run(RunContext(values.data(), slots.data(), &output, real.scratch()));
      if (!std::isnan(real.out()[0])) announce(name);
    };
    return prepared;
  };
  return offer;
}

/// The kernel packs its weights with one block's scale off by the factor.
Offer with_wrong_block(const Backend& cpu, const KernelRequest& request) {
  constexpr int kScales = 7;
  Node node = request.node();
  if (!node.is("BlockMatMul")) return cpu.make_kernel(request);
  Tensor scales = request.constant(kScales)->clone();
  scales.values<float>()[scales.size() * 2 / 3] *= static_cast<float>(kFactor);
  Wire wrong{.type = Type::of(scales)};
  node.inputs[kScales] = &wrong;
  announce(node.sources.front().name);
  return cpu.make_kernel(KernelRequest(node, std::vector<Placement>(node.inputs.size()), request.terms()));
}

void spoil(Rewrite& rewrite) {
  rewrite.apply = [right = std::move(rewrite.apply)](Patch& patch) {
    Outcome outcome = right(patch);
    const bool is_own_work = patch.node().is("Mul") && !patch.node().rewrites.empty();
    if (outcome.replacements.size() != 1 || outcome.replacements[0]->type.dtype != DType::f32 ||
        !is_chosen(patch.node()) || is_own_work)
      return outcome;
    announce(patch.node().sources.front().name);
    return Outcome(patch.add("Mul", {outcome.replacements[0], patch.scalar_like(outcome.replacements[0], kFactor)}));
  };
}

class FaultyBackend final : public Backend {
 public:
  BackendInfo info() const override { return {"faulty", true, "the CPU backend, with a planted fault"}; }
  std::vector<std::string> algorithms() const override { return cpu_->algorithms(); }
  Kernel make_reorder(Layout from, Layout to) const override { return cpu_->make_reorder(from, to); }
  std::optional<Kernel> make_append(int axis) const override { return cpu_->make_append(axis); }

  bool computes_in(Arithmetic arithmetic) const override { return cpu_->computes_in(arithmetic); }

  std::vector<RewritePass> rewrites(const Precisions& precisions) const override {
    std::vector<RewritePass> passes = cpu_->rewrites(precisions);
    for (RewritePass& pass : passes) {
      for (Rewrite& rewrite : pass) {
        if (rewrite.name == kRewrite) spoil(rewrite);
      }
    }
    return passes;
  }

  /// Only the algorithm that the backend picks by itself is faulty.
  Offer make_kernel(const KernelRequest& request) const override {
    if (!is_chosen(request.node()) || !kRewrite.empty() || !request.algorithm().empty())
      return cpu_->make_kernel(request);
    if (kFault == "bias") return without_bias(*cpu_, request);
    if (kFault == "block") return with_wrong_block(*cpu_, request);
    Offer offer = cpu_->make_kernel(request);
    if (!offer.kernel || !offer.kernel->prepare || (!kKernel.empty() && offer.kernel->name != kKernel)) return offer;
    const auto site =
        std::make_shared<Site>(request.node().sources.front().name, offer.kernel->output_layout, offer.kernel->appends);
    offer.kernel->prepare = [right = std::move(offer.kernel->prepare), site](const PrepareContext& context) {
      Prepared prepared = right(context);
      if (!prepared.run || !context.has_output(0)) return prepared;
      return kFault == "slow" ? slowed(std::move(prepared)) : with_wrong_output(std::move(prepared), site);
    };
    return offer;
  }

 private:
  std::shared_ptr<const Backend> cpu_ = find_backend("cpu");
};

}  // namespace
}  // namespace twinrun

int main(int argc, char** argv) {
  twinrun::add_backend(std::make_shared<twinrun::FaultyBackend>());
  return twinrun::run_command_line(argc, argv);
}
