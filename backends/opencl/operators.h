#pragma once

#include "device.h"
#include "indexing.h"

namespace twinrun::opencl {

using plugin::NodeView;
using plugin::Offer;
using plugin::TensorView;

/// One that runs alone. `offer` throws to refuse. `run` gets outputs that have memory, not all of them empty.
struct Operator {
  Offer (*offer)(const NodeView&);
  void (*run)(Device&, const NodeView&);
};
using Operators = std::map<std::string, Operator>;

void add_moving_operators(Operators& operators);
void add_products(Operators& operators);
void add_row_operators(Operators& operators);
void add_window_operators(Operators& operators);

/// Throws to refuse a node that cannot be a link of an elementwise chain.
Offer offer_link(const NodeView& node);
plugin::Kernel compile_chain(Device& device, const plugin::GraphView& graph);

/// The name of an element type in OpenCL C. Throws for one that has no arithmetic here.
std::string type_name(int32_t dtype);

/// Refuses a node unless its first `count` inputs, where given, and its only output are float32.
inline void require_floats(const NodeView& node, size_t count) {
  for (size_t i = 0; i < count; ++i)
    require(!node.has_input(i) || node.input(i).dtype == TWINRUN_FLOAT32, "it computes only in float32");
  for (size_t i = 1; i < node.output_count(); ++i) require(!node.has_output(i), "it gives only the first output");
}

/// A list that older opsets give as an attribute, and newer ones as an input that is asked for in host memory.
Sizes list_from(const NodeView& node, std::string_view attribute, size_t input);

void copy(Device& device, int32_t dtype, const Sizes& sizes, const Strided& to, const Strided& from);
void fill(Device& device, const TensorView& tensor, const void* element = nullptr);

/// C = alpha × A × B + beta × C, for one or more dense float32 matrices. An operand with a stride of 0 is shared.
struct Product {
  struct Matrices {
    void* buffer;
    int64_t offset = 0, stride = 0;
    bool is_transposed = false;
  };
  int64_t rows, columns, depth;
  Matrices a, b, c;
  float alpha = 1, beta = 0;
  int64_t count = 1;
};
/// No size may be 0.
void multiply(Device& device, const Product& product);

}  // namespace twinrun::opencl
