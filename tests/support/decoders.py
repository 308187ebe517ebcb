"""Small language models, in the forms that their exporters write."""

import zlib
from dataclasses import dataclass

import numpy as np
from support.models import ints, parse, quantized, random

HEADS, KV_HEADS, HEAD_SIZE, LAYERS, POSITIONS = 8, 2, 32, 2, 400
HIDDEN, SHARED, WORDS = HEADS * HEAD_SIZE, KV_HEADS * HEAD_SIZE, 520
CACHES = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
BINDINGS = {f"present.{name}": f"past_key_values.{name}" for name in CACHES}


@dataclass
class Decoder:
    """`style` is "group_query" (onnxruntime-genai), "repeated" (Optimum) or "standard" (Attention of opset 23)."""

    style: str = "group_query"
    dtype: type = np.float32
    accuracy_level: int | None = None  # With one, the weights have 4 bits.
    window: int = -1

    def model(self):
        self.lines, self.weights = [], {}
        self._embed()
        self._positions()
        for layer in range(LAYERS):
            self._layer(layer)
        self._project(f"x{LAYERS}", "logits", "table", HIDDEN, WORDS)
        kind = "float" if self.dtype == np.float32 else "float16"
        # The builder of onnxruntime-genai gives the head size only a name.
        size = "kv_cache_dim" if self.style == "group_query" else HEAD_SIZE
        inputs = ["int64[batch, new] input_ids", "int64[batch, total] attention_mask", "int64[batch, new] position_ids"]
        inputs += [f'{kind}[batch, {KV_HEADS}, past, {size}] "{name}"' for name in BINDINGS.values()]
        outputs = ", ".join(["logits", *(f'"{name}"' for name in BINDINGS)])
        text = f"({', '.join(inputs)}) => ({outputs}) {{ {' '.join(self.lines)} }}"
        model = parse(text, opset=23 if self.style == "standard" else 21, **self.weights)
        for node in model.graph.node:
            node.name = node.output[0]
        return model

    def first_past(self, batch=1):
        return {name: np.zeros((batch, KV_HEADS, 0, HEAD_SIZE), self.dtype) for name in BINDINGS.values()}

    def _add(self, text, **weights):
        self.lines.append(text)
        self.weights |= weights

    def _store(self, name, rows, columns):
        seed = zlib.crc32(name.encode())
        if self.accuracy_level is None:
            self.weights[name] = (random(rows, columns, seed=seed) * 2 / rows**0.5).astype(self.dtype)
            return
        self.weights[name] = quantized(columns, rows // 32, 16, seed=seed)
        self.weights[f"{name}_scales"] = (random(columns, rows // 32, seed=seed) / 2 / rows**0.5).astype(self.dtype)

    def _project(self, x, y, name, rows, columns):
        if name not in self.weights:
            self._store(name, rows, columns)
        if self.accuracy_level is None:
            return self._add(f"{y} = MatMul({x}, {name})")
        sizes = f"K = {rows}, N = {columns}, bits = 4, block_size = 32, accuracy_level = {self.accuracy_level}"
        return self._add(f"{y} = com.microsoft.MatMulNBits<{sizes}>({x}, {name}, {name}_scales)")

    def _embed(self):
        """The table is tied to the last projection."""
        self._store("table", HIDDEN, WORDS)
        if self.accuracy_level is None:
            return self._add("words = Transpose<perm = [1, 0]>(table) x0 = Gather(words, input_ids)")
        return self._add(
            """words = Reshape(table, flat) x0 = com.microsoft.GatherBlockQuantized
               <bits = 4, block_size = 32, gather_axis = 0, quantize_axis = 1>(words, input_ids, table_scales)""",
            flat=ints(WORDS, HIDDEN // 2),
        )

    def _positions(self):
        angles = np.outer(np.arange(POSITIONS), 1000 ** -np.linspace(0, 1, HEAD_SIZE // 2))
        self.weights |= {"cos": np.cos(angles).astype(self.dtype), "sin": np.sin(angles).astype(self.dtype)}
        self._add("sizes = Shape(attention_mask) total = Gather(sizes, one)", one=np.int64(1), axis1=ints(1))
        if self.style == "group_query":
            self._add("""counts = ReduceSum<keepdims = 0>(attention_mask, axis1) wide = Sub(counts, one)
                         last = Cast<to = 6>(wide) length = Cast<to = 6>(total)""")
        elif self.style == "repeated":
            self._add(
                """keys = Range(zero, total, one) queries = Unsqueeze(position_ids, axes13)
                   seen = LessOrEqual(keys, queries) bias = Where(seen, nothing, lowest)""",
                zero=np.int64(0),
                axes13=ints(1, 3),
                nothing=self.dtype(0),
                lowest=np.finfo(self.dtype).min,
            )

    def _layer(self, n):
        self._add(f"n{n} = SimplifiedLayerNormalization(x{n}, gain)", gain=np.ones(HIDDEN, self.dtype))
        for name, columns in (("q", HIDDEN), ("k", SHARED), ("v", SHARED)):
            self._project(f"n{n}", f"{name}{n}", f"w{name}{n}", HIDDEN, columns)
        past, present = (f'"{side}.{n}.key", "{side}.{n}.value"' for side in ("past_key_values", "present"))
        if self.style == "group_query":
            self._add(f"""a{n}, {present} = com.microsoft.GroupQueryAttention<num_heads = {HEADS}, do_rotary = 1,
                kv_num_heads = {KV_HEADS}, local_window_size = {self.window}>
                (q{n}, k{n}, v{n}, {past}, last, length, cos, sin)""")
        elif self.style == "standard":
            for name, heads in (("q", HEADS), ("k", KV_HEADS)):
                self._add(f"r{name}{n} = RotaryEmbedding<num_heads = {heads}>({name}{n}, cos, sin, position_ids)")
            self._add(f"""a{n}, {present} = Attention<q_num_heads = {HEADS}, kv_num_heads = {KV_HEADS}, is_causal = 1>
                (rq{n}, rk{n}, v{n}, , {past})""")
        else:
            self._repeated_attention(n)
        self._project(f"a{n}", f"o{n}", f"wo{n}", HIDDEN, HIDDEN)
        self._add(f"h{n} = Add(x{n}, o{n})")
        self._project(f"h{n}", f"g{n}", f"wg{n}", HIDDEN, 512)
        self._add(f"s{n} = Sigmoid(g{n}) u{n} = Mul(g{n}, s{n})")
        self._project(f"u{n}", f"d{n}", f"wd{n}", 512, HIDDEN)
        self._add(f"x{n + 1} = Add(h{n}, d{n})")

    def _repeated_attention(self, n):
        for name in "qk":
            self._add(f"r{name}{n} = com.microsoft.RotaryEmbedding({name}{n}, position_ids, cos, sin)")
        for x, source in (("q", "rq"), ("k", "rk"), ("v", "v")):
            self._add(
                f"{x}4_{n} = Reshape({source}{n}, apart) {x}h{n} = Transpose<perm = [0, 2, 1, 3]>({x}4_{n})",
                apart=ints(0, 0, -1, HEAD_SIZE),
            )
        for x, part in (("k", "key"), ("v", "value")):
            self._add(
                f""""present.{n}.{part}" = Concat<axis = 2>("past_key_values.{n}.{part}", {x}h{n})
                    {x}5_{n} = Unsqueeze("present.{n}.{part}", axis2) {x}e{n} = Expand({x}5_{n}, times)
                    {x}b{n} = Shape<end = 1>({x}e{n}) {x}t{n} = Shape<start = 3, end = 4>({x}e{n})
                    {x}s{n} = Concat<axis = 0>({x}b{n}, heads, {x}t{n}, size) {x}r{n} = Reshape({x}e{n}, {x}s{n})""",
                axis2=ints(2),
                times=ints(1, 1, HEADS // KV_HEADS, 1, 1),
                heads=ints(HEADS),
                size=ints(HEAD_SIZE),
            )
        self._add(
            f"""kc{n} = Transpose<perm = [0, 1, 3, 2]>(kr{n}) p{n} = MatMul(qh{n}, kc{n}) ps{n} = Mul(p{n}, scale)
                pm{n} = Add(ps{n}, bias) pw{n} = Softmax(pm{n}) y{n} = MatMul(pw{n}, vr{n})
                yt{n} = Transpose<perm = [0, 2, 1, 3]>(y{n}) a{n} = Reshape(yt{n}, together)""",
            scale=self.dtype(HEAD_SIZE**-0.5),
            together=ints(0, 0, HIDDEN),
        )


def merged_attention():
    """As Optimum merges a decoder's two graphs: one makes the cache, and one extends it. Both read the same weights."""

    def branch(name, present):
        return f"""{name} () => (float[1, 2, N, 64] y_{name}, float[1, 2, U, 64] p_{name}) {{
            k_{name} = MatMul(x, w) p_{name} = {present} t_{name} = Transpose<perm = [0, 1, 3, 2]>(p_{name})
            s_{name} = MatMul(x, t_{name}) a_{name} = Softmax(s_{name}) y_{name} = MatMul(a_{name}, p_{name}) }}"""

    text = f"""(float[1, 2, N, 64] x, float[1, 2, T, 64] past, bool[1] use_cache_branch) => (y, present) {{
        y, present = If<then_branch = {branch("later", "Concat<axis = 2>(past, k_later)")},
                        else_branch = {branch("first", "Identity(k_first)")}>(use_cache_branch) }}"""
    return parse(text, w=random(64, 64) / 8)


def token_feeds(tokens, first, end):
    """For the tokens from `first` to `end` of each row, after those before them."""
    return {
        "input_ids": np.ascontiguousarray(tokens[:, first:end]),
        "attention_mask": np.ones((len(tokens), end), np.int64),
        "position_ids": np.tile(np.arange(first, end), (len(tokens), 1)),
    }
