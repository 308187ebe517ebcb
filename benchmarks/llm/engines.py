"""One runtime with one language model, as a worker: see benchmarks/worker.py. It answers these commands:

prompt 0 COUNT   the milliseconds to the first token after COUNT tokens of the text
decode 0 COUNT   the milliseconds of each of COUNT more greedy tokens
tokens           those that it has picked since the prompt
follow 0 TOKEN   how far that token's last score was below the best; it is then read
surprise 0 COUNT the mean negative log-likelihood of the text's first COUNT tokens, each decoded in turn
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np

TWINRUN, ONNXRUNTIME, LLAMA_CPP = "twinrun", "onnxruntime", "llama.cpp"


class Engine(Protocol):
    def reset(self) -> None: ...

    def read(self, tokens: Sequence[int]) -> Any:
        """The logits of the token after these."""


def _settings(folder: Path) -> Any:
    return json.loads((folder / "genai_config.json").read_text())


def _past_of(present: str) -> str:
    return present.replace("present", "past_key_values")


def _feed(tokens: Sequence[int], earlier: int, has_positions: bool) -> dict[str, Any]:
    length = earlier + len(tokens)
    feed = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, length), np.int64)}
    if has_positions:
        feed["position_ids"] = np.arange(earlier, length)[None]
    return feed


class Twinrun:
    def __init__(self, folder: Path, threads: int, _context: int) -> None:
        import twinrun

        model = twinrun.load(folder / "model.onnx")
        presents = [port.name for port in model.outputs if port.name.startswith("present")]
        bindings = {name: _past_of(name) for name in presents}
        self._session = twinrun.StatefulSession(model, bindings, threads=threads)
        self._has_positions = any(port.name == "position_ids" for port in self._session.inputs)
        self._length = 0

    def reset(self) -> None:
        self._session.reset()
        self._length = 0

    def read(self, tokens: Sequence[int]) -> Any:
        feed = _feed(tokens, self._length, self._has_positions)
        self._length += len(tokens)
        return self._session.run(None, feed)[0][0, -1]


class OnnxRuntime:
    """Through onnxruntime-genai, which lets it extend its cache in place."""

    def __init__(self, folder: Path, threads: int, context: int) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(folder))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        self._model = genai.Model(config)
        self._settings = genai.GeneratorParams(self._model)
        self._settings.set_search_options(max_length=context)
        self._start = genai.Generator
        self.reset()

    def reset(self) -> None:
        self._generator = self._start(self._model, self._settings)

    def read(self, tokens: Sequence[int]) -> Any:
        self._generator.append_tokens(np.array(tokens, np.int32))
        return self._generator.get_logits().reshape(-1)


class PlainOnnxRuntime:
    """For a file whose cache cannot grow in place. The builder declares some of its lengths wrongly, so ONNX Runtime
    decodes it only with the reuse of buffers off, for which onnxruntime-genai has no setting."""

    def __init__(self, folder: Path, threads: int, _context: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_reuse = False
        self._session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        self._sizes = _settings(folder)["model"]["decoder"]
        self._presents = [port.name for port in self._session.get_outputs() if port.name.startswith("present")]
        self.reset()

    def reset(self) -> None:
        empty = np.zeros((1, self._sizes["num_key_value_heads"], 0, self._sizes["head_size"]), np.float16)
        self._cache = [empty] * len(self._presents)

    def read(self, tokens: Sequence[int]) -> Any:
        feed = _feed(tokens, self._cache[0].shape[2], "position_ids" in self._sizes["inputs"])
        feed.update(zip(map(_past_of, self._presents), self._cache, strict=True))
        logits, *self._cache = self._session.run(["logits", *self._presents], feed)
        return logits[0, -1]


def _onnxruntime(folder: Path, threads: int, context: int) -> Engine:
    grows_in_place = _settings(folder)["search"]["past_present_share_buffer"]
    return (OnnxRuntime if grows_in_place else PlainOnnxRuntime)(folder, threads, context)


class LlamaCpp:
    def __init__(self, file: Path, threads: int, context: int) -> None:
        import llama_cpp

        self._library = llama_cpp
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(bytes(file), llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = context
        settings.n_threads = settings.n_threads_batch = threads
        self._context = llama_cpp.llama_init_from_model(model, settings)
        self._words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def reset(self) -> None:
        self._library.llama_memory_clear(self._library.llama_get_memory(self._context), False)

    def read(self, tokens: Sequence[int]) -> Any:
        given = (self._library.llama_token * len(tokens))(*tokens)
        if status := self._library.llama_decode(self._context, self._library.llama_batch_get_one(given, len(tokens))):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(self._library.llama_get_logits_ith(self._context, -1), [self._words])


ENGINES: dict[str, Callable[[Path, int, int], Engine]] = {
    TWINRUN: Twinrun,
    ONNXRUNTIME: _onnxruntime,
    LLAMA_CPP: LlamaCpp,
}


def _surprise(engine: Engine, text: list[int]) -> float:
    engine.reset()
    total = 0.0
    for token, following in pairwise(text):
        logits = engine.read([token]).astype(np.float64)
        total += logits.max() + np.log(np.exp(logits - logits.max()).sum()) - logits[following]
    return total / (len(text) - 1)


def main(name: str, file: str, threads: str, context: str, text_file: str) -> None:
    engine = ENGINES[name](Path(file), int(threads), int(context))
    text, picked = np.load(text_file)[0].tolist(), []
    logits = np.zeros(0)

    def pick_after(tokens: Sequence[int]) -> float:
        nonlocal logits
        start = time.perf_counter()
        logits = engine.read(tokens)
        ms = (time.perf_counter() - start) * 1000
        picked.append(int(logits.argmax()))
        return ms

    print(0, flush=True)
    for command, _first, count in map(str.split, sys.stdin):
        numbers: Sequence[float] = picked
        if command == "prompt":
            engine.reset()
            picked.clear()
            numbers = [pick_after(text[: int(count)])]
        elif command == "decode":
            numbers = [pick_after(picked[-1:]) for _ in range(int(count))]
        elif command == "follow":
            numbers = [float(logits.max() - logits[int(count)])]
            pick_after([int(count)])
        elif command == "surprise":
            numbers = [_surprise(engine, text[: int(count)])]
        print(*numbers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
