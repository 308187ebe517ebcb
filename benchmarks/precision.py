"""Times Twinrun on variants of the zoo against ONNX Runtime and OpenVINO, with each one's error."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import twinrun_command, worker
from benchmarks.job import Job, clear_blas_overrides
from benchmarks.measure import take_turn
from benchmarks.peers import describe_machine
from benchmarks.worker import TWINRUN
from models import compare, inputs, manifest, quantized, samples
from models.fetch import fetch_or_exit
from models.manifest import Model
from models.tables import print_table

# A shared machine changes its speed within a second, so turns are short and many.
ROUNDS, SECONDS = 60, 0.03
# A stream of inputs is cut into this many turns, and so is run several times. Each turn of decoding reads the prompt.
TURNS_OF_STREAM, LONG_ROUNDS = 10, 12
PADDED_SENTENCES = 32
CONTEXT, TOKENS = 512, 32
BUDGET = 0.05
# Rounding to bytes makes a network's error vary from input to input, so it is measured on this many rows of tokens.
# MiniLM's varies by as much as its mean. BERT's varies little, and takes the interpreter long.
TOKEN_ROWS = {"minilm": 256, "bert-base": 32}
# Only so many inputs are timed.
MOST_TIMED = 32
ORT = "onnxruntime"


@dataclass
class Figures:
    runtime: str
    ms: float
    # Relative RMS, against the interpreter on the same file, over the inputs.
    mean_error: float | None = None
    worst_error: float | None = None
    # The standard error of that mean.
    mean_error_spread: float | None = None


@dataclass
class Row:
    part: str
    work: str
    threads: int
    # Twinrun's first.
    figures: list[Figures]
    remark: str = ""


@cache
def _interpreted(file: Path, request: Path) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        twinrun_command.call("run", file, "--input-dir", request, "--backend", "interpreter", "--output-dir", folder)
        return twinrun_command.read_outputs(Path(folder), file)


def _race(entries: Sequence[tuple[str, Job]], rounds: int = ROUNDS) -> tuple[list[Figures], list[list[Any]]]:
    """Each runs in its own process, in alternating turns. Returns each one's first outputs too."""
    with ExitStack() as stack:
        processes = [stack.enter_context(worker.started(engine, job)) for engine, job in entries]
        times: list[list[float]] = [[] for _ in entries]
        for index in range(rounds):
            for number in np.roll(range(len(entries)), index):
                job, process = entries[number][1], processes[number]
                if job.setting == "decode":
                    times[number] += process.ask("time", count=TOKENS)
                elif len(job.stream) > 1:
                    process.ask("time")
                    timed = replace(job, stream=job.stream[:MOST_TIMED])
                    times[number] += take_turn(process, timed, index % TURNS_OF_STREAM, TURNS_OF_STREAM, SECONDS)
                else:
                    times[number] += take_turn(process, replace(job, stream=()), index, rounds, SECONDS)
        figures = []
        for (engine, job), process, own in zip(entries, processes, times, strict=True):
            kind = job.setting if job.setting in ("f32", "i16", "bf16") else "" if job.setting == "decode" else "tuned"
            figures.append(
                Figures(
                    f"{engine} {job.variant.stem.partition('.')[2] if job.variant else kind}".strip(),
                    # The mean over the inputs of each one's median.
                    float(np.median(np.reshape(own, (-1, len(job.requests[:MOST_TIMED]))), axis=0).mean()),
                )
            )
            if job.setting != "decode":
                file = job.variant or job.model.file
                errors = [
                    compare.worst_error(process.outputs(i), _interpreted(file, request))
                    for i, request in enumerate(job.requests)
                ]
                figures[-1].mean_error, figures[-1].worst_error = statistics.mean(errors), max(errors)
                if len(errors) > 1:
                    figures[-1].mean_error_spread = statistics.stdev(errors) / len(errors) ** 0.5
        return figures, [process.outputs() for process in processes]


class Parts:
    """Each public method is one part of the table."""

    def __init__(self, threads: Sequence[int], models: Sequence[str], folder: Path) -> None:
        self._threads, self._models, self._folder = threads, models, folder
        self._photographs = samples.photographs(folder / "photographs")

    def _jobs(self, *names: str) -> Iterator[Job]:
        models = {model.name: model for model in manifest.load()}
        for name in filter(self._models.__contains__, names):
            fetch_or_exit([models[name]])
            yield from (Job(models[name], models[name].cases[0], count) for count in self._threads)

    def i16(self) -> Iterator[Row]:
        for job in self._jobs("minilm", "bert-base", "vit-base", "resnet50"):
            entrants = [(TWINRUN, replace(job, setting="i16")), (TWINRUN, job), (ORT, job), ("openvino", job)]
            yield Row("i16", job.work, job.threads, _race(entrants)[0])

    def bf16(self) -> Iterator[Row]:
        for job in self._jobs("resnet18", "resnet50", "mobilenetv2", "minilm", "bert-base"):
            narrow = replace(job, setting="bf16")
            yield Row("bf16", job.work, job.threads, _race([(TWINRUN, narrow), (ORT, job), ("openvino", narrow)])[0])

    def f16(self) -> Iterator[Row]:
        for job in self._jobs("resnet50", "minilm"):
            narrow = replace(job, variant=quantized.float16(job.model))
            yield Row("f16", job.work, job.threads, _race([(TWINRUN, narrow), (TWINRUN, job)])[0])

    def padded(self) -> Iterator[Row]:
        # Both have BERT's vocabulary.
        vocabulary = next(model for model in manifest.load() if model.name == "minilm")
        batch = samples.padded_sentences(vocabulary, PADDED_SENTENCES, self._folder / "padded")
        mask = inputs.load(batch)[1]
        for job in self._jobs("minilm", "bert-base"):
            same = replace(job, variant=quantized.pooled(job.model), stream=(batch,))
            figures, _ = _race([(TWINRUN, same), (ORT, same), ("openvino", same)], LONG_ROUNDS)
            yield Row("padded", job.model.name, job.threads, figures, f"{mask.sum()} of {mask.size} tokens are real")

    def _seeded_tokens(self, model: Model) -> tuple[Path, ...]:
        folder = self._folder / f"{model.name}-tokens"
        if not folder.exists():
            ids, *rest = inputs.load(model.input_folder(model.cases[0]))
            low, high = model.cases[0].inputs[0].range
            for seed in range(TOKEN_ROWS[model.name]):
                inputs.write(
                    [np.random.default_rng(seed).integers(int(low), int(high), ids.shape), *rest], folder / str(seed)
                )
        return tuple(sorted(folder.iterdir()))

    def int8(self) -> Iterator[Row]:
        for job in self._jobs("resnet50"):
            file = quantized.static_qdq(job.model, self._photographs.given)
            same = replace(job, variant=file, stream=tuple(self._photographs.unseen))
            yield Row("int8", job.work, job.threads, _race([(TWINRUN, same), (ORT, same)])[0])
        for job in self._jobs("minilm", "bert-base"):
            same = replace(job, variant=quantized.dynamic_int8(job.model), stream=self._seeded_tokens(job.model))
            yield Row("int8", job.work, job.threads, _race([(TWINRUN, same), (ORT, same)])[0])

    def decode(self) -> Iterator[Row]:
        for job in self._jobs("distilgpt2"):
            # The timed tokens lie on both sides of the context's length.
            prompt = samples.prompt(job.model, CONTEXT - TOKENS // 2, self._folder / f"prompt-{job.threads}")
            for variant in (None, quantized.four_bits(job.model)):
                same = replace(job, variant=variant, stream=(prompt,), setting="decode")
                figures, ((ours,), (theirs,)) = _race([(TWINRUN, same), (ORT, same)], LONG_ROUNDS)
                remark = f"{np.cumprod(ours == theirs).sum()} of {len(ours)} greedy tokens agree"
                yield Row("decode int4" if variant else "decode f32", job.model.name, job.threads, figures, remark)

    def tune(self) -> Iterator[Row]:
        for job in self._jobs("resnet50", "minilm"):
            folder = self._folder / f"{job.model.name}-{job.threads}"
            data = samples.sentences(job.model, folder) if job.model.transformer_type else self._photographs
            settings, start = folder.with_suffix(".json"), time.monotonic()
            options = [
                "--input-dir",
                data.given[0].parent,
                "--threads",
                job.threads,
                "--max-error",
                BUDGET,
                "--output",
                settings,
                "--json",
            ]
            chosen = [
                layer["precision"]
                for layer in json.loads(twinrun_command.call("tune", job.model.file, *options))["layers"]
            ]
            counts = ", ".join(f"{chosen.count(name)} {name}" for name in ("int8", "bf16", "i16", "f32"))
            remark = f"tuned in {time.monotonic() - start:.0f} s on {len(data.given)} samples ({counts})"
            remark += f"; {len(data.unseen)} unseen"
            unseen = replace(job, stream=tuple(data.unseen))
            figures, _ = _race([(TWINRUN, replace(unseen, setting=str(settings))), (ORT, unseen)])
            yield Row("tune", job.model.name, job.threads, figures, remark)


def _print(rows: Sequence[Row]) -> None:
    def cells(row: Row, figures: Figures) -> list[str]:
        is_ours = figures is row.figures[0]
        errors = [
            "-" if error is None else f"{error:.1e}"
            for error in (figures.mean_error, figures.mean_error_spread, figures.worst_error)
        ]
        labels = [row.part, row.work, str(row.threads)] if is_ours else [""] * 3
        return [
            *labels,
            figures.runtime,
            f"{figures.ms:.2f}",
            "" if is_ours else f"{figures.ms / row.figures[0].ms:.2f}",
            *errors,
            row.remark if is_ours else "",
        ]

    print_table(
        ["part", "work", "threads", "runtime"],
        ["ms", "ratio", "mean error", "+/-", "worst error", ""],
        (cells(row, each) for row in rows for each in row.figures),
    )
    print("\nA ratio above 1 means that Twinrun, in the row above, is faster.")
    for threads in sorted({row.threads for row in rows if row.part == "bf16"}):
        races = [row.figures for row in rows if (row.part, row.threads) == ("bf16", threads)]
        means = [statistics.geometric_mean(race[peer].ms / race[0].ms for race in races) for peer in (1, 2)]
        print(
            f"bf16, {threads} thread(s), geometric mean: {means[0]:.2f} vs {ORT} f32, {means[1]:.2f} vs openvino bf16"
        )


def main() -> int:
    names = [name for name in vars(Parts) if not name.startswith("_")]
    parser = argparse.ArgumentParser(
        "./dev precision", description=__doc__, epilog="example: ./dev precision bf16 int8 --threads 1"
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], metavar="N", help="default: 1 2")
    models = [model.name for model in manifest.load()]
    parser.add_argument("--models", nargs="+", choices=models, default=models, metavar="NAME", help="only these")
    worker.add_avx2_option(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(names):
        parser.error(f"unknown part {', '.join(sorted(unknown))}; the parts are {', '.join(names)}")
    if min(arguments.threads) < 1:
        parser.error("--threads must be positive")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"no folder {arguments.json.parent}")
    if not twinrun_command.WORKER.exists():
        parser.error(twinrun_command.NOT_BUILT)
    clear_blas_overrides()
    if arguments.avx2:
        worker.hold_to_avx2()

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        parts = Parts(list(dict.fromkeys(arguments.threads)), arguments.models, Path(folder))
        for name in dict.fromkeys(arguments.parts or names):
            for row in getattr(parts, name)():
                rows.append(row)
                print(
                    f"{row.part}, {row.work}, {row.threads} thread(s): {row.figures[1].ms / row.figures[0].ms:.2f}",
                    file=sys.stderr,
                )
    _print(rows)
    if arguments.json:
        document = {"format_version": 1, **describe_machine(), "results": list(map(asdict, rows))}
        arguments.json.write_text(json.dumps(document, indent=2) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
