// Prints docs/operators.md.
#include <algorithm>
#include <iostream>
#include <map>

#include "api/registry.h"
#include "backends/cpu/cpu_backend.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {
namespace {

constexpr std::string_view kHead = R"(# Operators

This page is generated from the operator registry, and a test fails when it is stale. After a build, regenerate it with:

```sh
build/release/bin/twinrun-operator-table > docs/operators.md
```

- **Opsets** are the versions of the operator's domain. `7+` runs to the newest one that Twinrun loads.
- **Types** are the element types that the operator's main input may have. "floats" are float16, bfloat16, float32 and
  float64, and "integers" those of 8 to 64 bits.
- **Backend** says what runs the operator:

| Entry | Meaning |
|---|---|
| interpreter | Only the interpreter has a kernel. The `cpu` backend falls back on it. |
| interpreter; cpu: *algorithms* | The `cpu` backend has kernels too. It falls back for types and shapes that they decline. |
| interpreter; cpu: expanded | The `cpu` backend rewrites the node into simpler operators where it can, and runs those. |
| replaced at load | The loader writes the node as other operators, for every backend. |

`twinrun inspect MODEL --plan` shows the choice for each node of a model.

## Operators that are replaced at load

Both sides of `verify` run the same replacement, so it is tested from outside: by ONNX's conformance suite, and by

```sh
twinrun fuzz --reference onnxruntime --option onnxruntime.library=PATH
```

This writes random models of one node, and Twinrun and [ONNX Runtime](backends.md) each load the same bytes. The report
counts the models of each operator that both ran. A mismatch is saved with ONNX Runtime's outputs, for `twinrun test`.
Use ONNX Runtime 1.32 or later, since older releases have faults in attention. Nodes on which that release is known to be
wrong are not drawn. One is QLinearAveragePool with both `ceil_mode` and `count_include_pad`: Twinrun divides as AveragePool does.

## Attention

The standard's operators follow ONNX 1.24, and those of `com.microsoft` follow ONNX Runtime 1.32 on a processor.

| Operator | Case | Result |
|---|---|---|
| Attention | `is_causal` or a window, with `nonpad_kv_seqlen` | The queries are the last valid tokens of the cache |
| Attention | A query that sees no key | Zeros |
| Attention | A negative `softcap` | Refused: ONNX applies it and ONNX Runtime ignores it |
| MultiHeadAttention | `unidirectional` with one query | It sees every key |
| MultiHeadAttention | `unidirectional` with several queries and more new keys | Refused: it has no one meaning |
| GroupQueryAttention | Keys and values of length 0 | The queries are the last tokens of the past, a shared KV cache |
| GroupQueryAttention | `position_ids` on a first prompt | Every sequence counts on from the very first element |
| GroupQueryAttention | A quantized KV cache, `q_norm_weight`, `query_seqlens` | Refused: not supported |

## Other operators of ONNX Runtime

| Operator | Case | Result |
|---|---|---|
| MoE, QMoE | Two experts with equal logits | The later one is chosen |
| MoE, QMoE | `use_sparse_mixer` | Refused: ONNX Runtime applies it on a GPU and ignores it on a processor |
| QMoE | No `router_weights` | The chosen experts' weights add up to 1, whatever `normalize_routing_weights` says |
| QMoE | A `quant_type` other than `int` | Refused: not supported |
| QMoE, MatMulNBits | Weights that are prepacked for a GPU | Refused |
| MatMulNBits | Empty weights | The bias, or zeros |
| MatMulBnb4 | Constant weights, on `cpu` | They are dequantized once, and then take as much memory as float32 weights |
| GatherBlockQuantized | An index out of range | Zeros |
| Inverse | A singular matrix | Infinities and NaNs, or very large numbers |
| Any of `com.microsoft.nchwc` | A file that was saved at the level `ORT_ENABLE_ALL` | Refused: its layout depends on the processor that saved it |
)";

std::string backend_of(const OpDef& def) {
  if (!def.reference) return "replaced at load";
  std::vector<std::string> ways =
      cpu_algorithms(def.domain == kMicrosoftDomain ? message("{}::{}", def.domain, def.name) : std::string(def.name));
  if (def.expand) ways.emplace_back("expanded");
  return ways.empty() ? "interpreter" : "interpreter; cpu: " + join(ways);
}

/// One row for each run of an operator's definitions that look the same in the table.
void print_rows(const std::vector<const OpDef*>& versions) {
  for (auto first = versions.begin(); first != versions.end();) {
    const OpDef& def = **first;
    const auto next = std::find_if(first, versions.end(), [&](const OpDef* other) {
      return to_text(other->types) != to_text(def.types) || backend_of(*other) != backend_of(def);
    });
    std::string opsets = to_text(def.since);
    if (next == versions.end()) {
      opsets += "+";
    } else if ((*next)->since > def.since + 1) {
      opsets += message("-{}", (*next)->since - 1);
    }
    std::cout << message("| {} | {} | {} | {} |\n", def.name, opsets, def.types, backend_of(def));
    first = next;
  }
}

void print_page() {
  std::map<std::string_view, std::map<std::string_view, std::vector<const OpDef*>>> domains;
  for (const OpDef* def : operators().all()) {
    // Only rewrites make the operators of Twinrun's own domain.
    if (def->domain != kTwinrunDomain) domains[def->domain][def->name].push_back(def);
  }
  std::cout << kHead;
  for (const auto& [domain, members] : domains) {
    std::cout << message("\n## {}\n\n| Operator | Opsets | Types | Backend |\n|---|---|---|---|\n",
                         domain.empty() ? "ai.onnx" : domain);
    for (const auto& [name, versions] : members) print_rows(versions);
  }
}

}  // namespace
}  // namespace twinrun

int main() { twinrun::print_page(); }
