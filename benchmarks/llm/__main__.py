"""Races language models against ONNX Runtime and llama.cpp: on a prompt, on the tokens after it, and at a long context.

It exits with 1 if Twinrun parts from ONNX Runtime: in a token of float32 or float16, or by over 1% in the
perplexity of 4 bits.
"""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks import twinrun_command, worker
from benchmarks.job import clear_blas_overrides
from benchmarks.llm import files
from benchmarks.llm.engines import LLAMA_CPP, ONNXRUNTIME, TWINRUN
from benchmarks.llm.gguf_files import gguf_file
from models.tables import print_table

PROMPT, GENERATED, LONG_CONTEXT, TOKENS_IN_TURN = 512, 128, 4096, 16
SCORED_TOKENS, MOST_PERPLEXITY_ERROR = 2048, 0.01
Times = dict[str, list[float]]


@dataclass
class Race:
    model: str
    precision: str
    threads: int

    def __post_init__(self) -> None:
        self.folder = files.onnx_folder(self.model, self.precision)
        self.files = {TWINRUN: self.folder, ONNXRUNTIME: self.folder}
        if self.precision == "int4":
            self.files[LLAMA_CPP] = gguf_file(self.model)

    def start(self, processes: ExitStack, context: int) -> dict[str, worker.Worker]:
        def command(name: str, file: Path) -> list[object]:
            return [
                sys.executable,
                "-m",
                "benchmarks.llm.engines",
                name,
                file,
                self.threads,
                context,
                files.text_file(),
            ]

        return {
            name: processes.enter_context(worker.launched(name, command(name, file)))
            for name, file in self.files.items()
        }

    def held_bytes(self, tokens: int) -> int:
        """The file, and the cache of so many tokens."""
        sizes = json.loads((self.folder / "genai_config.json").read_text())["model"]["decoder"]
        elements = 2 * tokens * sizes["num_hidden_layers"] * sizes["num_key_value_heads"] * sizes["head_size"]
        file_bytes = sum(file.stat().st_size for file in self.folder.glob("model.onnx*"))
        return file_bytes + elements * (2 if self.precision == "fp16" else 4)

    def peak_mb(self) -> float:
        """Of the command, so that Python's own memory does not count."""
        lengths = ["--prompt", PROMPT, "--generate", GENERATED, "--runs", 1, "--threads", self.threads]
        report = twinrun_command.call("bench", self.folder / "model.onnx", *lengths, "--json")
        return json.loads(report)["results"][0]["peak_rss_mb"]

    def row(self, work: str, tokens: int, times: Times, note: str) -> list[str]:
        speeds = {name: 1000 * tokens / statistics.median(ms) for name, ms in times.items()}
        lead = speeds[TWINRUN] / max(speed for name, speed in speeds.items() if name != TWINRUN)
        cells = [f"{speeds[name]:.1f}" if name in speeds else "-" for name in (TWINRUN, ONNXRUNTIME, LLAMA_CPP)]
        return [self.model, self.precision, work, str(self.threads), *cells, f"{lead:.2f}", note]


def in_turns(workers: dict[str, worker.Worker], command: str, count: int, rounds: int) -> Times:
    """Each round starts with another runtime, so that a drift in the machine's speed favours none."""
    names = list(workers)
    times: Times = {name: [] for name in names}
    for index in range(rounds):
        for name in names[index % len(names) :] + names[: index % len(names)]:
            times[name] += workers[name].ask(command, count=count)
    return times


def decoding_row(race: Race, workers: dict[str, worker.Worker], context: int, faults: list[str]) -> list[str]:
    times = in_turns(workers, "decode", TOKENS_IN_TURN, GENERATED // TOKENS_IN_TURN)
    ours, theirs = (workers[name].ask("tokens") for name in (TWINRUN, ONNXRUNTIME))
    same = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b), len(ours))
    note = f"the first {same} of {len(ours)} tokens are the same"
    if race.precision != "int4" and same < len(ours):
        # In float16, two tokens can have the very same score.
        workers[ONNXRUNTIME].ask("prompt", count=context)
        gaps = [workers[ONNXRUNTIME].ask("follow", count=int(token))[0] for token in ours]
        note += f"; after ours, {gaps.count(0)} have its best score"
        if max(gaps) > 0:
            faults.append(f"{race}: ONNX Runtime scores one of the tokens {max(gaps):.3g} below its best")
    return race.row(f"decoding from {context}", 1, times, note)


def compare_perplexity(race: Race, faults: list[str]) -> None:
    with ExitStack() as processes:
        surprises = in_turns(race.start(processes, SCORED_TOKENS + 2), "surprise", SCORED_TOKENS, 1)
    found = {name: math.exp(surprise) for name, (surprise,) in surprises.items()}
    print("Perplexity:", ", ".join(f"{name} {value:.3f}" for name, value in found.items()), flush=True)
    if not abs(found[TWINRUN] / found[ONNXRUNTIME] - 1) <= MOST_PERPLEXITY_ERROR:
        faults.append(f"{race}: the perplexity is not ONNX Runtime's")


def rows_of(race: Race, options: argparse.Namespace, faults: list[str]) -> Iterator[list[str]]:
    memory = f"peak {race.peak_mb():.0f} MB, for {race.held_bytes(PROMPT + GENERATED) / 2**20:.0f} of file and cache"
    with ExitStack() as processes:
        workers = race.start(processes, PROMPT + GENERATED + 2)
        in_turns(workers, "prompt", TOKENS_IN_TURN, 1)
        yield race.row("prompt", PROMPT, in_turns(workers, "prompt", PROMPT, options.rounds), memory)
        yield decoding_row(race, workers, PROMPT, faults)
    # Random weights have no perplexity to speak of, and the threads do not change it.
    if (race.model, race.precision, race.threads) == ("smollm2", "int4", max(options.threads)) and not options.short:
        compare_perplexity(race, faults)
    if race.precision == "int4" and not options.short:
        with ExitStack() as processes:
            workers = race.start(processes, LONG_CONTEXT + GENERATED + 2)
            in_turns(workers, "prompt", LONG_CONTEXT, 1)
            yield decoding_row(race, workers, LONG_CONTEXT, faults)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev llm", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=files.MODELS, default=files.MODELS)
    parser.add_argument("--precisions", nargs="+", choices=files.PRECISIONS, default=files.PRECISIONS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="prompts for each runtime")
    parser.add_argument(
        "--short", action="store_true", help=f"leave out the context of {LONG_CONTEXT} and the perplexity"
    )
    options = parser.parse_args()
    clear_blas_overrides()
    rows = []
    faults: list[str] = []
    for model in options.models:
        for precision in options.precisions:
            for threads in options.threads:
                for row in rows_of(Race(model, precision, threads), options, faults):
                    print(*row, file=sys.stderr, flush=True)
                    rows.append(row)
    print_table(["model", "precision", "work"], ["threads", TWINRUN, ONNXRUNTIME, LLAMA_CPP, "vs fastest", ""], rows)
    print("\nSpeeds are in tokens a second. A ratio above 1 means that Twinrun is faster.", *faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
