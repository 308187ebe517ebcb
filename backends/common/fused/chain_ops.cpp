#include "backends/common/fused/chain.h"
#include "backends/common/fused/decomposed.h"
#include "ops/common/op.h"
#include "ops/common/wiring.h"

namespace twinrun {

Chain::Chain(const NodeView& fused) {
  const std::vector<int64_t>&intervals = fused.ints_attr("parts"), &operands = fused.ints_attr("operands");
  const std::vector<double>& settings = fused.floats_attr("settings");
  for (size_t at = 0; at < intervals.size(); at += 3)
    parts.push_back(intervals[at] < 0 ? std::nullopt
                                      : std::optional(Interval{intervals[at], intervals[at + 1], intervals[at + 2]}));
  for (size_t at = 0; const std::string& op : fused.strings_attr("ops")) {
    links.push_back({op, operands[at], operands[at + 1], settings[at], settings[at + 1]});
    at += 2;
  }
}

Attributes Chain::attributes() const {
  std::vector<int64_t> intervals, operands;
  std::vector<std::string> ops;
  std::vector<double> settings;
  for (const std::optional<Interval>& part : parts) {
    const auto [axis, begin, end] = part.value_or(Interval{-1, 0, 0});
    intervals.insert(intervals.end(), {axis, begin, end});
  }
  for (const Link& link : links) {
    ops.push_back(link.op);
    operands.insert(operands.end(), {link.a, link.b});
    settings.insert(settings.end(), {link.alpha, link.beta});
  }
  return {{"parts", intervals}, {"ops", ops}, {"operands", operands}, {"settings", settings}};
}

namespace {

void chain_shape(ShapeContext& c) {
  const std::vector<int64_t>& parts = c.ints_attr("parts");
  Dims result;
  for (int i = 0; i < c.input_count(); ++i) {
    c.require_same_type({0, i});
    Dims dims = c.dims(i);
    if (parts[3 * i] >= 0) dims[parts[3 * i]] = parts[3 * i + 2] - parts[3 * i + 1];
    result = c.broadcast(result, dims);
  }
  c.set_dims(0, result);
}

Wire* expand_link(Expansion& e, const Chain::Link& link, Wire* a, Wire* b) {
  const std::string& op = link.op;
  if (op == "Clip") return e.add(op, {a, e.scalar_like(a, link.alpha), e.scalar_like(a, link.beta)});
  if (op == "Pow") return e.add(op, {a, e.scalar_like(a, link.alpha)});
  if (op == "Gelu") return e.add(op, {a}, {{"approximate", link.alpha != 0 ? "tanh" : "none"}});
  const OpDef& def = *e.graph().ops().find("", op, kNewestOpset);
  if (def.inputs.most > 1) return e.add(op, {a, b});
  Attributes attributes;
  for (const std::string& name : split(def.attributes, ' ')) {
    if (name == "alpha" || name == "beta") attributes.emplace_back(name, name == "alpha" ? link.alpha : link.beta);
  }
  return e.add(op, {a}, attributes);
}

Wire* expand_chain(Expansion& e) {
  const Chain chain(e);
  std::vector<Wire*> inputs = e.node().inputs, results;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const std::optional<Interval>& part = chain.parts[i])
      inputs[i] = slice(e, inputs[i], part->axis, part->begin, part->end);
  }
  const auto operand = [&](int64_t number) { return number >= 0 ? inputs[number] : results[-1 - number]; };
  results.reserve(chain.links.size());
  for (const Chain::Link& link : chain.links) results.push_back(expand_link(e, link, operand(link.a), operand(link.b)));
  return results.back();
}

}  // namespace

void add_chain_ops(OpRegistry& ops) {
  add_decomposed(ops,
                 {.name = "FusedElementwise",
                  .inputs = {1, kMany},
                  .attributes = "parts ops operands settings",
                  .shape = chain_shape},
                 expand_chain);
}

}  // namespace twinrun
