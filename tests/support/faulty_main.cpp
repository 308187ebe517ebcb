// The twinrun command with one more backend, "faulty": the CPU backend with a known fault in it.
//
// TWINRUN_FAULTY_NODE names a node, or an operator, or is * for all. TWINRUN_FAULT says what goes wrong in its kernel:
// see `spoil`; the default is "scale". With TWINRUN_FAULTY_REWRITE, that rewrite goes wrong at the node instead.
// A fault that changes a result says "planted" on standard error.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "api/internals.h"
#include "runtime/core/shape.h"
#include "runtime/core/stopwatch.h"
#include "runtime/core/storage.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/command.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr float kFactor = 1.001F;
constexpr double kSlowdown = 1.2;
constexpr int kBias = 2;

std::string_view setting(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

const std::string_view kNode = setting("TWINRUN_FAULTY_NODE"), kFault = setting("TWINRUN_FAULT", "scale"),
                       kRewrite = setting("TWINRUN_FAULTY_REWRITE");

bool is_chosen(const Node& node) {
  return kNode == "*" || std::ranges::any_of(node.sources, [](const SourceNode& source) {
           return source.name == kNode || source.op == kNode;
         });
}

void announce() { std::fputs("planted\n", stderr); }

/// The last column repeats the one before it, as if the padding there had been forgotten.
void spoil_edge(Tensor& output, Layout layout) {
  if (output.rank() == 0 || output.shape().back() < 2) return;
  const int64_t stride = strides_of(output.shape(), layout).back(), width = output.shape().back();
  const std::span<float> values = output.values<float>();
  for (int64_t i = 0; i < output.size(); ++i) {
    if (i / stride % width == width - 1) values[i] = values[i - stride];
  }
}

void spoil(Tensor& output, Layout layout, float last_before) {
  const std::span<float> values = output.values<float>();
  if (kFault == "scale") {
    for (float& value : values) value *= kFactor;
  } else if (kFault == "element") {
    values[values.size() * 2 / 3] += 0.01F * (1 + std::abs(values[values.size() * 2 / 3]));
  } else if (kFault == "edge") {
    spoil_edge(output, layout);
  } else if (kFault == "nan") {
    std::ranges::replace_if(values, [](float value) { return std::isnan(value); }, 0.0F);
  } else if (kFault == "unwritten") {
    values.back() = last_before;
  } else if (kFault == "overrun") {
    *(values.data() + values.size()) = 0;
  } else {
    throw UsageError(message("there is no fault '{}'", kFault));
  }
}

Prepared with_wrong_output(Prepared prepared, Layout layout) {
  prepared.run = [right = std::move(prepared.run), layout](const RunContext& context) {
    if (context.output().dtype() != DType::f32) {
      right(context);
      if (kFault == "index") context.output().values<int64_t>().back() = context.input(0).size() - 1;
      return;
    }
    const float last_before = context.output().values<float>().back();
    right(context);
    const Tensor before = context.output().clone();
    spoil(context.output(), layout, last_before);
    if (std::memcmp(before.data(), context.output().data(), before.byte_size()) != 0) announce();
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
  node.inputs[kBias] = zeros.get();
  std::vector<Layout> layouts;
  std::vector<Slot> slots;
  for (int i = 0; i < request.input_count(); ++i) {
    layouts.push_back(request.layout(i));
    slots.push_back(request.has_input(i) ? i : -1);
  }
  Offer offer = cpu.make_kernel(KernelRequest(node, layouts, request.algorithm()));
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
      if (!std::isnan(real.out()[0])) announce();
    };
    return prepared;
  };
  return offer;
}

void spoil(Rewrite& rewrite) {
  rewrite.apply = [right = std::move(rewrite.apply)](Patch& patch) {
    Outcome outcome = right(patch);
    const bool is_own_work = patch.node().is("Mul") && !patch.node().rewrites.empty();
    if (outcome.replacements.size() != 1 || outcome.replacements[0]->type.dtype != DType::f32 ||
        !is_chosen(patch.node()) || is_own_work)
      return outcome;
    announce();
    return Outcome(patch.add("Mul", {outcome.replacements[0], patch.scalar_like(outcome.replacements[0], 1.01)}));
  };
}

class FaultyBackend final : public Backend {
 public:
  BackendInfo info() const override { return {"faulty", true, "the CPU backend, with a planted fault"}; }
  std::vector<std::string> algorithms() const override { return cpu_->algorithms(); }
  Kernel make_reorder(Layout from, Layout to) const override { return cpu_->make_reorder(from, to); }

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
    Offer offer = cpu_->make_kernel(request);
    if (!offer.kernel || !offer.kernel->prepare) return offer;
    offer.kernel->prepare = [right = std::move(offer.kernel->prepare),
                             layout = offer.kernel->output_layout](const PrepareContext& context) {
      Prepared prepared = right(context);
      if (!prepared.run || !context.has_output(0)) return prepared;
      return kFault == "slow" ? slowed(std::move(prepared)) : with_wrong_output(std::move(prepared), layout);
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
