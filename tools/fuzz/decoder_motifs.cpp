// The parts of a language model: attention with a KV cache, and embeddings that also score the words.
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "tools/fuzz/motifs.h"

namespace twinrun::fuzzing {
namespace {

struct DecoderSizes {
  explicit DecoderSizes(Dice& d)
      : dtype(d.pick({DType::f32, DType::f32, DType::f16, DType::bf16})),
        batch(d.between(1, 2)),
        shared(d.between(1, 2)),
        group(d.pick({1, 2, 5})),
        size(d.pick({4, 16, 22})),
        fresh(d.pick({1, 1, 2, 9})),
        past(d.pick({0, 3, 33, 100})) {}

  Shape cache() const { return {batch, shared, past, size}; }

  DType dtype;
  int64_t batch, shared, group, size, fresh, past;
};

Wire* counts(Sketch& s, const Shape& shape, const Shape& values) {
  return s.input(tensor_from_ints(DType::i32, shape, values));
}

/// Sequences may be shorter than the cache, which may have room to spare.
void group_query(Sketch& s) {
  Dice& d = s.dice();
  const DecoderSizes n(d);
  const int64_t held = d.chance(0.7) ? n.past : d.between(0, n.past), total = held + n.fresh;
  Shape last(n.batch, total - 1);
  if (d.chance(0.4)) last.front() = d.between(0, total - 1);
  const auto tokens = [&](int64_t heads) { return s.operand(n.dtype, {n.batch, n.fresh, heads * n.size}); };
  const Shape table{total, d.chance(0.7) ? n.size / 2 : 1};
  const std::vector<Wire*> outputs =
      s.add_multiple("com.microsoft::GroupQueryAttention",
                     {tokens(n.shared * n.group), tokens(n.shared), tokens(n.shared), s.operand(n.dtype, n.cache()),
                      s.operand(n.dtype, n.cache()), counts(s, {n.batch}, last), counts(s, {}, {total}),
                      s.weights(n.dtype, table), s.weights(n.dtype, table)},
                     3,
                     {{"num_heads", n.shared * n.group},
                      {"kv_num_heads", n.shared},
                      {"do_rotary", d.flag()},
                      {"rotary_interleaved", d.flag()},
                      {"local_window_size", d.pick({-1, -1, 2, 40})},
                      {"softcap", d.pick({0.0, 0.0, 2.0})}});
  for (Wire* present : {outputs[1], outputs[2]}) s.add("Identity", {present});
  s.add("MatMul", {outputs[0], s.weights(n.dtype, {n.shared * n.group * n.size, d.size()})});
}

/// Each head of the cache is repeated for the queries that share it.
void repeated_keys(Sketch& s) {
  Dice& d = s.dice();
  const DecoderSizes n(d);
  const int64_t heads = n.shared * n.group, total = n.past + n.fresh;
  const auto repeated = [&] {
    Wire* past = s.input(d.tensor(n.dtype, n.cache(), false));
    Wire* present = s.add("Concat", {past, s.operand(n.dtype, {n.batch, n.shared, n.fresh, n.size})}, {{"axis", 2}});
    s.add("Identity", {present});
    Wire* copies = s.near_miss()
                       ? s.add("Expand", {s.add("Unsqueeze", {present, s.ints({1})}), s.ints({n.group, 1, 1, 1})})
                       : s.add("Expand", {s.add("Unsqueeze", {present, s.ints({2})}), s.ints({n.group, 1, 1})});
    return s.add("Reshape", {copies, s.ints({n.batch, heads, total, n.size})});
  };
  Wire* scores = s.add("MatMul", {s.operand(n.dtype, {n.batch, heads, n.fresh, n.size}),
                                  s.add("Transpose", {repeated()}, {{"perm", {0, 1, 3, 2}}})});
  if (d.chance(0.3)) scores = s.add_either("Mul", s.add("Tanh", {scores}), s.scalar(scores, 3));
  if (d.chance(0.5)) scores = s.add_either("Add", scores, s.operand(n.dtype, {n.fresh, total}));
  s.add("MatMul", {s.add("Softmax", {scores}), repeated()});
}

void tied_embeddings(Sketch& s) {
  Dice& d = s.dice();
  const DType dtype = d.pick({DType::f32, DType::f16});
  const int64_t words = d.between(1, 90), width = d.pick({32, 64});
  Wire* ids = s.input(d.uniform_tensor(DType::i64, {d.between(1, 2), d.between(1, 12)}, static_cast<double>(-words),
                                       static_cast<double>(words - 1)));
  Wire* logits = nullptr;
  if (d.chance(0.6)) {
    Wire* head = s.weights(dtype, {width, words});
    logits = s.add("MatMul", {s.add("Gather", {s.add("Transpose", {head}), ids}), head});
  } else {
    Wire *fields = s.constant(d.uniform_tensor(DType::u8, {words, width / 2}, 0, 255)),
         *scales = s.weights(dtype, {words, width / 32}, 0);
    Wire* x = s.add("com.microsoft::GatherBlockQuantized", {fields, ids, scales}, {{"block_size", 32}});
    logits = s.add("com.microsoft::MatMulNBits", {x, fields, scales},
                   {{"K", width}, {"N", words}, {"block_size", 32}, {"accuracy_level", d.pick({0, 4})}});
  }
  if (d.chance(0.4)) s.add("Gather", {logits, s.ints({-1})}, {{"axis", 1}});
}

}  // namespace

std::vector<Motif> decoder_motifs() { return {group_query, repeated_keys, tied_embeddings}; }

}  // namespace twinrun::fuzzing
