// The C ABI of a plug-in: a shared library that exports `twinrun_plugin`. It links nothing of Twinrun's.
// plugin.hpp is the same in C++, and docs/backends.md is the guide.
//
// A function that returns `const char*` returns NULL, or else a line that says why not. That text, and any other that
// a plug-in hands back, must last until the same thread calls the plug-in again. No exception may cross this ABI.
// Any function may be called by several threads at once.
#ifndef TWINRUN_PLUGIN_H
#define TWINRUN_PLUGIN_H

// NOLINTBEGIN(modernize-*): this is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// A later version only adds fields at the end of the structs that are never held in arrays, and Twinrun goes on
/// loading plug-ins of every earlier one.
#define TWINRUN_PLUGIN_ABI 2

/// Element types have ONNX's numbers; these are the common ones. Strings never cross the ABI.
enum {
  TWINRUN_FLOAT32 = 1,
  TWINRUN_UINT8 = 2,
  TWINRUN_INT8 = 3,
  TWINRUN_UINT16 = 4,
  TWINRUN_INT16 = 5,
  TWINRUN_INT32 = 6,
  TWINRUN_INT64 = 7,
  TWINRUN_BOOL = 9,
  TWINRUN_FLOAT16 = 10,
  TWINRUN_FLOAT64 = 11,
  TWINRUN_UINT32 = 12,
  TWINRUN_UINT64 = 13,
  TWINRUN_BFLOAT16 = 16
};

/// Dense and row-major. A rank or a size that is not known yet is -1.
typedef struct TwinrunTensor {
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  /// The elements, or what `TwinrunDevice.allocate` gave for them. May be NULL if there are none. Inputs are read-only.
  void* data;
} TwinrunTensor;

/// At most one pointer is set, to `count` values. None is for an empty list or a subgraph.
typedef struct TwinrunAttribute {
  const char* name;
  size_t count;
  const int64_t* ints;
  const double* floats;
  const char* const* strings;
  const TwinrunTensor* tensor;
} TwinrunAttribute;

typedef struct TwinrunNode {
  const char* name;
  const char* domain;  ///< Empty for ONNX's own.
  const char* op;
  int32_t opset;  ///< Very large where the node has the newest meaning.
  /// Positions among the graph's values; -1 for one that is left out.
  const int32_t *inputs, *outputs;
  size_t input_count, output_count;
  const TwinrunAttribute* attributes;
  size_t attribute_count;
} TwinrunNode;

/// One node, or a partition of several in running order.
typedef struct TwinrunGraph {
  const TwinrunNode* nodes;
  size_t node_count;
  /// What is known before any run. Only constants have `data`, which is host memory here.
  const TwinrunTensor* values;
  size_t value_count;
  /// Positions among the values. Constants are not among the inputs.
  const int32_t *inputs, *outputs;
  size_t input_count, output_count;
  /// How many threads a run may use.
  int32_t threads;
  /// The graph as an ONNX model with those inputs and outputs. Only for use inside `offer` and `compile`.
  const char* (*to_onnx)(const struct TwinrunGraph* graph, const void** bytes, size_t* size);
  void* runtime;
} TwinrunGraph;

/// One run of a graph.
typedef struct TwinrunCall {
  const TwinrunGraph* graph;
  /// In the order of the graph's values: inputs and constants, and outputs with memory that is yet to be written.
  /// An output whose rank is -1 has no memory, and must be made. Under the fused plan, a group's inner values have
  /// their shapes.
  const TwinrunTensor* values;
  /// Gives such an output its type, shape and memory.
  const char* (*make_output)(const struct TwinrunCall* call, int32_t value, int32_t dtype, int32_t rank,
                             const int64_t* shape);
  void* runtime;
} TwinrunCall;

/// Which of the nodes that a backend takes it wants to compile together.
enum {
  TWINRUN_ALONE = 0,
  /// Up to 16 such nodes, each the only reader of the one before, with one output each and all of one shape.
  TWINRUN_IN_CHAINS = 1,
  /// As many such nodes as can run without waiting for another backend.
  TWINRUN_IN_PARTITIONS = 2,

  /// The rest are for the fused plan, and for nodes of one output. A group there is one kernel with no value in memory
  /// on the way: up to 40 nodes with 20 operands, and a Cast for each operand and result that lies in 16 bits. It holds
  /// Reshape and its kin too, unasked.
  ///
  /// Its result is input 0 seen through strides, or widened. Each of its readers gets a copy of the node.
  TWINRUN_AS_VIEW = 3,
  /// Each element follows from those at the same position, after broadcasting.
  TWINRUN_AS_ELEMENTWISE = 4,
  /// Each element follows from a few at any position.
  TWINRUN_AS_GATHER = 5,
  /// The core of a group, which has at most one. Its operands may be computed as it reads them, and elementwise nodes
  /// may follow it.
  TWINRUN_AS_FOLD = 6,
  /// A core that reads each element many times, so that only views come before it. Up to four matmuls of one value by
  /// constant matrices share a group, with an output each.
  TWINRUN_AS_PRODUCT = 7
};

/// For a kernel that rounds otherwise than a plain sum of each output's own terms does. `verify` widens its bounds by
/// this, and reports how far. Zeros say that it does not.
typedef struct TwinrunErrorPattern {
  /// For a convolution by transforms, such as Winograd's: how many positions outside its window a pixel can lie and
  /// still reach an output's rounding error; how many times larger than the window's largest such a pixel can be; and
  /// by what factor the transforms enlarge the error.
  int32_t reach;
  double most_ratio, growth;
  /// For a product that rounds its data to 24 bits below the largest of each block: the terms in a block.
  int64_t block;
} TwinrunErrorPattern;

/// It arrives filled with zeros.
typedef struct TwinrunOffer {
  /// The kernel's name in plans and reports. A chain or a partition has that of its last node.
  const char* kernel;
  int32_t grouping;
  /// With a device: bit N asks for input N in host memory, as for axes or a shape. Such a node joins no chain and no
  /// partition.
  uint64_t host_inputs;
  TwinrunErrorPattern error_pattern;
} TwinrunOffer;

/// Memory of the backend's own. These and its kernels must take effect in the order of the calls on one thread, but
/// may return earlier. A buffer may be released while work on it is pending. No size is 0.
typedef struct TwinrunDevice {
  const char* (*allocate)(void* backend, size_t size, void** buffer);
  void (*release)(void* backend, void* buffer);
  /// Has done with `from` when it returns.
  const char* (*write)(void* backend, void* buffer, const void* from, size_t size);
  /// Need not have filled `to` until `wait` returns.
  const char* (*read)(void* backend, void* buffer, void* to, size_t size);
  /// Waits for the calling thread's work, and reports its failures.
  const char* (*wait)(void* backend);
  /// For profiles: the device's own time for the thread's work between the two calls. May be NULL.
  const char* (*start_timer)(void* backend);
  const char* (*stop_timer)(void* backend, double* milliseconds);

  /// Since version 2, and both or neither may be NULL. With them a run's values lie in one arena, and a caller can bind
  /// inputs and outputs to the device. A part stands for a buffer's bytes from `offset` on, which is a multiple of 256.
  /// It goes to `release` before its buffer does.
  const char* (*part)(void* backend, void* buffer, size_t offset, void** part);
  const char* (*copy)(void* backend, void* to, void* from, size_t size);
  /// Since version 2, for profiles: the kernels that the calling thread has started since it last asked, and the bytes
  /// that they read and write. May be NULL.
  void (*count)(void* backend, int64_t* launches, int64_t* bytes);
} TwinrunDevice;

/// An operator in a domain of the plug-in's own. Every backend can run it, and `reference` is what they are held to.
typedef struct TwinrunOperator {
  const char* domain;
  const char* name;
  int32_t since_opset;
  int32_t least_inputs, most_inputs, outputs;
  /// The names that a node may have, with spaces between them.
  const char* attributes;
  /// Calls `make_output` for each output, which here takes -1 for a size and gives no memory. It runs when a model is
  /// loaded and again for each shape, and knows the inputs' types and ranks. Only constants have `data`.
  const char* (*shape)(const TwinrunCall* call);
  /// Works in host memory.
  const char* (*reference)(const TwinrunCall* call);
} TwinrunOperator;

typedef struct TwinrunSetting {
  const char *key, *value;
} TwinrunSetting;

typedef struct TwinrunPlugin {
  uint32_t abi;  ///< TWINRUN_PLUGIN_ABI
  /// Lower-case letters, digits and '_'. The alias may be NULL.
  const char *name, *alias;
  const char* description;

  /// Called once for each set of options, whose keys come without "NAME.". The backend lasts as long as the process.
  const char* (*open)(const TwinrunSetting* options, size_t count, void** backend);
  /// What `twinrun backends` shows, up to an entry without a key. May be NULL.
  const TwinrunSetting* (*details)(void* backend);
  /// Takes a graph of one node, or says why not.
  const char* (*offer)(void* backend, const TwinrunGraph* graph, TwinrunOffer* offer);
  /// Once for each node or group that it has taken, for all shapes. The graph lasts until `release`.
  const char* (*compile)(void* backend, const TwinrunGraph* graph, void** kernel);
  const char* (*run)(void* kernel, const TwinrunCall* call);
  void (*release)(void* kernel);

  /// NULL for a backend that works in host memory.
  const TwinrunDevice* device;
  const TwinrunOperator* operators;
  size_t operator_count;

  /// Not 0 for a whole runtime with an optimizer of its own. It is offered the nodes as they were loaded, those with
  /// subgraphs too, and makes all its outputs.
  int32_t is_opaque;
  /// "KEY=VALUE" that turns that optimizer off, which `verify` tries as a way round a fault. May be NULL.
  const char* cautious_option;

  /// Since version 2. Not 0 to get the fused plan of docs/gpu.md: the operators FusedConv, FusedMatMul and
  /// FusedAttention of the domain "twinrun", and groups by the TWINRUN_AS_ roles.
  int32_t takes_fused_plan;
} TwinrunPlugin;

__attribute__((visibility("default"))) const TwinrunPlugin* twinrun_plugin(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif
