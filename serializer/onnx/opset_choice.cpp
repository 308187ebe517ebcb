#include "serializer/onnx/opset_choice.h"

#include <onnx/defs/schema.h>

#include "runtime/graph/domains.h"

namespace twinrun {
namespace {

/// Since `first`, operators have only gained types, inputs and attributes. `last` is ONNX Runtime 1.26's newest.
struct Domain {
  std::string_view name;
  int first, last;
};
constexpr Domain kDomains[] = {{"", 22, 26}, {kMlDomain, 3, 5}, {kMicrosoftDomain, 1, 1}};

/// The one change of meaning since then: how infinities saturate in the 8-bit floats.
constexpr int kSaturationOpset = 24;

int ir_version_for(int opset) { return 10 + std::clamp(opset, kDomains[0].first, 25) - kDomains[0].first; }

/// Says why one of `wires` does not suit its place among `formals`, or nothing.
std::string type_obstacle(const onnx::OpSchema& schema, const std::vector<onnx::OpSchema::FormalParameter>& formals,
                          std::span<Wire* const> wires, int opset) {
  for (size_t i = 0; i < wires.size(); ++i) {
    if (wires[i] == nullptr || !wires[i]->type.is_tensor() || wires[i]->type.dtype == DType::undefined) continue;
    const DType dtype = wires[i]->type.dtype;
    const std::string wanted =
        message("tensor({})", lowercase(onnx::TensorProto::DataType_Name(static_cast<int>(dtype))));
    const auto& allowed = formals[std::min(i, formals.size() - 1)].GetTypes();
    const bool is_too_old = schema.domain().empty() && kTinyFloats.contains(dtype) && opset < kSaturationOpset;
    if (is_too_old || std::ranges::none_of(allowed, [&](const std::string* type) { return *type == wanted; }))
      return message("it has no form for {}", dtype);
  }
  return {};
}

/// Says why the node cannot be written at `opset`, or nothing.
std::string obstacle(const WrittenNode& written, const Domain& domain, int opset) {
  // ONNX has no schemas for these, and they have one version.
  if (domain.name == kMicrosoftDomain) return {};
  const auto& [node, proto] = written;
  const auto schema_at = [&](int version) {
    return onnx::OpSchemaRegistry::Schema(proto->op_type(), version, proto->domain());
  };
  const onnx::OpSchema* schema = schema_at(opset);
  if (schema == nullptr) return "there is no such operator";
  // Below `first`, a node from a newer opset must mean the same by our own definitions.
  const bool keeps_meaning =
      opset >= domain.first ? node->opset >= domain.first || schema_at(node->opset) == schema_at(domain.first)
                            : schema_at(node->opset) == schema || (node->opset > opset && node->def->since <= opset);
  if (!keeps_meaning) return message("it has the meaning of opset {}", node->opset);
  try {
    schema->Verify(*proto);
  } catch (const std::exception& error) {
    return split(error.what(), '\n').front();
  }
  const std::string reason = type_obstacle(
      *schema, schema->inputs(), std::span(node->inputs).first(node->inputs.size() - node->capture_count), opset);
  return reason.empty() ? type_obstacle(*schema, schema->outputs(), node->outputs, opset) : reason;
}

/// The lowest of the domain's range that suits all nodes; or else the older opset that they were loaded with.
int lowest_opset(const std::vector<WrittenNode>& nodes, const Domain& domain, OpsetChoice wish) {
  const auto misfit_at = [&](int opset) {
    return std::ranges::find_if(nodes, [&](const auto& n) { return !obstacle(n, domain, opset).empty(); });
  };
  int oldest = kNewestOpset;
  for (const WrittenNode& written : nodes) oldest = std::min(oldest, written.node->opset);
  const bool can_stay = oldest <= domain.last && misfit_at(oldest) == nodes.end();
  if (can_stay && wish == OpsetChoice::as_loaded) return oldest;
  for (int opset = domain.first; opset <= domain.last; ++opset) {
    if (misfit_at(opset) == nodes.end()) return opset;
  }
  if (can_stay) return oldest;
  const WrittenNode& misfit = *misfit_at(domain.last);
  NodeView(*misfit.node)
      .fail("cannot be saved as {} of opset {}: {}", misfit.node->op(), domain.last,
            obstacle(misfit, domain, domain.last));
}

int plugin_opset(const std::vector<WrittenNode>& nodes) {
  int opset = 1;
  for (const WrittenNode& written : nodes) opset = std::max(opset, written.node->def->since);
  return opset;
}

}  // namespace

void choose_opsets(std::span<const WrittenNode> nodes, OpsetChoice wish, onnx::ModelProto& model) {
  std::map<std::string_view, std::vector<WrittenNode>> by_domain{{"", {}}};
  for (const WrittenNode& written : nodes) by_domain[written.node->def->domain].push_back(written);
  for (const auto& [name, members] : by_domain) {
    const auto* domain = std::ranges::find(kDomains, name, &Domain::name);
    if (domain == std::end(kDomains) && is_built_in_domain(name))
      NodeView(*members[0].node).fail("cannot be saved: other runtimes do not know the domain '{}'", name);
    const int opset = domain != std::end(kDomains) ? lowest_opset(members, *domain, wish) : plugin_opset(members);
    onnx::OperatorSetIdProto& import = *model.add_opset_import();
    import.set_domain(name);
    import.set_version(opset);
    if (name.empty()) model.set_ir_version(ir_version_for(opset));
  }
}

}  // namespace twinrun
