#include "tools/fuzz/peer_fuzz.h"

#include <algorithm>
#include <cmath>

#include "api/assembly.h"
#include "api/registry.h"
#include "runtime/core/elements.h"
#include "runtime/core/log.h"
#include "runtime/core/stopwatch.h"
#include "runtime/graph/opaque_model.h"
#include "serializer/files.h"
#include "serializer/onnx/single_node.h"
#include "serializer/value_file.h"
#include "tools/fuzz/specimens.h"
#include "tools/verify/compare.h"
#include "twinrun/error.h"

namespace twinrun::fuzzing {
namespace {

/// A specimen as a file would hold it, with its inputs.
struct WrittenModel {
  std::string bytes;
  std::vector<Value> inputs;
};

/// Some inputs become initializers, and the others may leave their first sizes, or all, to the run.
WrittenModel write(const Specimen& specimen, Dice& dice) {
  const size_t colons = specimen.op.find("::");
  SingleNode node{.op = specimen.op, .opset = specimen.opset, .outputs = specimen.outputs};
  if (colons != std::string::npos) {
    node.domain = specimen.op.substr(0, colons);
    node.op = specimen.op.substr(colons + 2);
  }
  for (const auto& [name, value] : specimen.attributes)
    node.attributes.emplace_back(name,
                                 std::visit([](const auto& content) { return Attribute(content); }, value.content()));
  const double constant_share = dice.pick({0.0, specimen.may_mix_initializers ? 0.5 : 0.0, 1.0});
  const int open_axes = dice.pick({0, 0, 2, 5});
  std::vector<Value> inputs;
  for (const Operand& operand : specimen.inputs) {
    Type& type = node.inputs.emplace_back(operand ? Type::of(*operand) : Type{});
    if (!operand || (!inputs.empty() && specimen.may_have_initializers && dice.chance(constant_share))) continue;
    type = type.without_value();
    for (int axis = 0; axis < std::min(open_axes, type.rank()); ++axis) (*type.dims)[axis] = Dim::symbol();
    inputs.emplace_back(*operand);
  }
  return {serialize_single_node(node), std::move(inputs)};
}

std::vector<Value> run(const Session& session, const std::vector<Value>& inputs) {
  std::vector<Value> outputs(session.outputs().size());
  session.run(inputs, outputs);
  return outputs;
}

void mask_with_infinity(Tensor& scores) {
  constexpr double kLowestFloat16 = -65504;
  for (int64_t i = 0; i < scores.size(); ++i) {
    if (get_double(scores, i) <= kLowestFloat16 / 2) set_double(scores, i, -HUGE_VAL);
  }
}

/// A byte may be rounded the other way, but few are: more mean a wrong zero point or scale.
Comparison compare_output(const Value& expected, const Value& got, double tolerance) {
  if (is_float(expected.dtype())) {
    if (expected.dtype() == DType::f16) tolerance = std::max(tolerance, 1e-2);
    return compare(expected, got, {.rtol = tolerance, .atol = tolerance});
  }
  Comparison exact = compare(expected, got, {});
  const bool is_quantized = expected.dtype() == DType::u8 || expected.dtype() == DType::i8;
  return is_quantized && exact.failures <= 2 + exact.elements / 4 ? compare(expected, got, {.atol = 1}) : exact;
}

class PeerFuzzer {
 public:
  explicit PeerFuzzer(const FuzzOptions& options)
      : options_(options),
        peer_{.backend = options.reference,
              .threads = 1,
              .fallback = false,
              .backend_options = options.session.backend_options} {
    const std::shared_ptr<const Backend> backend = first_backend(peer_);
    if (!backend->is_opaque()) {
      throw UsageError(
          message("the reference of fuzz is the interpreter, or a backend that reads ONNX itself, such as "
                  "onnxruntime; {} is neither",
                  options.reference));
    }
    // The peer's own rewrites are not what is tested.
    if (const std::vector<std::string> option = split(backend->cautious_option(), '='); option.size() == 2)
      peer_.backend_options.emplace(option[0], option[1]);
    // An empty model has the options checked, so that a misspelt one does not pass as a mismatch.
    const Session session(make_model(Graph(operators())), options.session);
    for (const auto family : {attention_specimens, layer_specimens, quantized_specimens, contrib_specimens})
      std::ranges::copy(family(), std::back_inserter(kinds_));
    for (const SpecimenKind& kind : kinds_) report_.operators[kind.op] = 0;
  }

  FuzzReport run_all() {
    const Stopwatch clock;
    for (; report_.graphs < options_.count && (options_.seconds == 0 || clock.ms() < 1000 * options_.seconds);
         ++report_.graphs) {
      const int64_t number = options_.first + report_.graphs;
      if (options_.progress) options_.progress(number);
      Dice dice(options_.seed, number);
      for (int attempts = 1; !try_model(dice, number); ++attempts) {
        if (attempts == kMostAttempts)
          throw UsageError(message("{} runs none of the random graphs: {}", options_.reference, refusal_));
      }
    }
    return report_;
  }

 private:
  static constexpr int kMostAttempts = 100;

  /// False if the peer refuses the model, so that another must be drawn.
  bool try_model(Dice& dice, int64_t number) {
    const SpecimenKind kind = dice.pick(kinds_);
    Specimen specimen{.op = kind.op};
    kind.draw(dice, specimen);
    const WrittenModel model = write(specimen, dice);
    log_info("graph {}: {}", number, describe(specimen));
    if (!options_.last_graph.empty()) save(options_.last_graph, model, {}, specimen.tolerance);
    std::vector<Value> expected;
    try {
      expected = run_on_peer(model, specimen.outputs);
    } catch (const ModelError& error) {
      log_info("{} refuses {}: {}", options_.reference, kind.op, refusal_ = error.what());
      return false;
    }
    ++report_.operators[kind.op];
    if (specimen.peer_masks_with_lowest) mask_with_infinity(expected.back().tensor());
    const std::string difference = difference_from(expected, model, specimen.tolerance);
    if (difference.empty()) return true;
    FuzzMismatch& mismatch = report_.mismatches.emplace_back(number, message("{}: {}", describe(specimen), difference));
    if (!options_.folder.empty()) {
      mismatch.folder = options_.folder / message("seed-{}-node-{}", options_.seed, number);
      save(mismatch.folder, model, expected, specimen.tolerance);
    }
    return true;
  }

  std::vector<Value> run_on_peer(const WrittenModel& model, std::vector<DType> outputs) const {
    std::vector<Type> inputs(model.inputs.size());
    std::ranges::transform(model.inputs, inputs.begin(), [](const Value& x) { return Type::of(x).without_value(); });
    std::erase(outputs, DType::undefined);
    return run(Session(make_model(graph_of_opaque_model(model.bytes, inputs, outputs, operators())), peer_),
               model.inputs);
  }

  std::string difference_from(const std::vector<Value>& expected, const WrittenModel& model, double tolerance) const {
    std::vector<Value> got;
    try {
      got =
          run(Session(Model::load_from_memory(std::as_bytes(std::span(model.bytes))), options_.session), model.inputs);
    } catch (const ModelError& error) {
      return error.what();
    }
    for (size_t i = 0; i < expected.size(); ++i) {
      const Comparison comparison = compare_output(expected[i], got[i], tolerance);
      if (!comparison.ok()) return message("output {}: {}", i, comparison.summary());
    }
    return {};
  }

  /// In ONNX's test layout.
  static void save(const std::filesystem::path& folder, const WrittenModel& model, const std::vector<Value>& outputs,
                   double tolerance) {
    const std::filesystem::path set = folder / "test_data_set_0";
    std::filesystem::remove_all(set);
    std::filesystem::create_directories(set);
    write_file(folder / "model.onnx", {model.bytes});
    write_file(folder / "data.json", {"{", message(R"("rtol": {}, "atol": {})", tolerance, tolerance), "}\n"});
    for (size_t i = 0; i < model.inputs.size(); ++i) write_value(set / message("input_{}.pb", i), model.inputs[i]);
    for (size_t i = 0; i < outputs.size(); ++i) write_value(set / message("output_{}.pb", i), outputs[i]);
  }

  const FuzzOptions& options_;
  SessionOptions peer_;
  std::vector<SpecimenKind> kinds_;
  FuzzReport report_;
  std::string refusal_;
};

}  // namespace

FuzzReport fuzz_against_peer(const FuzzOptions& options) { return PeerFuzzer(options).run_all(); }

}  // namespace twinrun::fuzzing
