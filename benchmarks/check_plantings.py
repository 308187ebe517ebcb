"""Plants faults in the zoo's models, and checks that a default `verify` fails on them and names the step."""

import argparse
import json
import math
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import twinrun_command
from benchmarks.job import EngineError
from models import manifest, quantized, samples
from models.fetch import fetch_or_exit
from models.tables import print_table

LEAST_CAUGHT = 0.99
FINE_SCALE, COARSE_SCALE = 1 + 2e-5, 1.01
MOST_TERMS = 3072
# Each may take a few gigabytes.
MOST_AT_ONCE = 4
# See tests/support/faults.h. These leave later steps numbers to work on, so one run can have one in every step.
LOCAL_FAULTS = ["scale", "element", "channel", "row", "column"]
SUMS = ("Conv", "ConvPair", "ConvTranspose", "MatMul", "Gemm", "Attention")
# Those whose faults are also planted one at a time, which takes a run of `verify` for each.
SMALL_MODELS = {"minilm", "resnet18", "mobilenetv2", "mnist_mlp_forward", "LSTM_forward"}


@dataclass(frozen=True)
class Subject:
    model: str
    precision: str
    file: Path
    inputs: Path
    options: tuple[object, ...] = ()


@dataclass(frozen=True)
class Fault:
    kind: str
    node: str = "*"
    factor: float = COARSE_SCALE
    runs: str = ""
    rewrite: str = ""

    @property
    def label(self) -> str:
        if self.rewrite:
            return "rewrite"
        return f"{self.runs} run" if self.runs else self.kind


@dataclass
class Tally:
    planted: Counter[tuple[str, str]] = field(default_factory=Counter)
    caught: Counter[tuple[str, str]] = field(default_factory=Counter)
    misses: list[str] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)

    def merge(self, other: "Tally") -> None:
        self.planted += other.planted
        self.caught += other.caught
        self.misses += other.misses
        self.alarms += other.alarms

    def add(self, subject: Subject, fault: Fault, where: str, *, is_caught: bool, is_alone: bool = False) -> None:
        key = subject.precision, fault.label + (", alone" if is_alone else "")
        self.planted[key] += 1
        self.caught[key] += is_caught
        if not is_caught:
            self.misses.append(f"{subject.model} in {subject.precision}: {key[1]} {fault.rewrite} at {where}")


def verify(subject: Subject, fault: Fault, threads: int, *options: str) -> tuple[Any, set[str], str]:
    """The report, the nodes at which the fault changed something, and the log."""
    settings = {
        "TWINRUN_FAULTY_NODE": fault.node,
        "TWINRUN_FAULT": fault.kind,
        "TWINRUN_FAULT_FACTOR": str(fault.factor),
        "TWINRUN_FAULTY_RUNS": fault.runs,
        "TWINRUN_FAULTY_REWRITE": fault.rewrite,
        "TWINRUN_EMULATE_BF16": "1",
        # Subjects run side by side, so idle workers must not spin.
        "OMP_WAIT_POLICY": "passive",
        "TWINRUN_LOG": "" if fault.node else "debug",
    }
    arguments = [subject.file, "--input-dir", subject.inputs, "--threads", threads, *subject.options, *options]
    command = [twinrun_command.FAULTY, "verify", "--backend", "faulty", "--json", *arguments]
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | settings, check=False
    )
    if done.returncode not in (0, 1):
        raise EngineError(f"{subject.model} with {fault}: {done.stderr[-600:]}")
    return json.loads(done.stdout), set(re.findall(r"^planted (.*)$", done.stderr, re.MULTILINE)), done.stderr


def terms_of(step: Any) -> int:
    first, second = ([int(size) for size in re.findall(r"\d+", text.partition("[")[2])] for text in step["inputs"][:2])
    if "Conv" in step["op"]:
        return math.prod(second[1:])
    # The summed axis is one that both operands have; a transposed first one hides which.
    return first[-1] if first[-1] in second or step["op"].startswith("Block") else max(set(first) & set(second))


def is_lowered(step: Any) -> bool:
    return step["op"].startswith(("LowPrecision", "Int16", "Block", "QLinear")) or not step["inputs"][0].startswith(
        "float32"
    )


def scale_for(step: Any) -> float:
    is_fine = step["op"].endswith(SUMS) and not is_lowered(step) and terms_of(step) <= MOST_TERMS
    return FINE_SCALE if is_fine else COARSE_SCALE


def sites_of(subject: Subject, report: Any) -> list[Any]:
    """The steps that compute, and whose first node is no other step's, so that a planting names one of them."""
    steps = [step for step in report["steps"] if not step["kernel"].startswith(("reorder", "view", "reference"))]
    counts = Counter(step["nodes"][0] for step in steps)
    heavy = [step for step in steps if step["op"].endswith(SUMS)]
    sites = [step for step in steps if counts[step["nodes"][0]] == 1 or step in heavy]
    return sites if subject.precision in ("f32", "f16") else list(filter(is_lowered, sites))


def plant_together(subject: Subject, fault: Fault, sites: dict[int, Any], threads: int, tally: Tally) -> None:
    """Each step is checked from its own inputs, so one run can have a fault in all of them. But a fault in a mask can
    leave later steps only NaNs, so those that were missed are planted again without those that were caught."""
    while sites:
        found, planted, _ = verify(subject, fault, threads, "--no-blame")
        # A fault can end a run early.
        reached = {at: site for at, site in sites.items() if at < len(found["steps"])}
        steps = {at: found["steps"][at] for at, site in reached.items() if site["nodes"][0] in planted}
        is_whole = len(reached) == len(sites)
        caught = {at for at, step in steps.items() if not step["ok"] and not found["ok"]}
        for at in caught or steps:
            where = f"{steps[at]['nodes'][0]} ({steps[at]['kernel']}, sensitivity {steps[at]['sensitivity']})"
            tally.add(subject, fault, where, is_caught=at in caught)
        sites = {at: site for at, site in sites.items() if at not in caught}
        if not caught or (is_whole and len(caught) == len(steps) and len(sites) <= len(caught)):
            return
        fault = replace(fault, node="\n".join(site["nodes"][0] for site in sites.values()))


def plant_everywhere(subject: Subject, sites: Sequence[Any], report: Any, turn: int, tally: Tally) -> None:
    positions = {id(step): position for position, step in enumerate(report["steps"])}
    faults = [Fault(kind) for kind in LOCAL_FAULTS] + [Fault("scale", factor=FINE_SCALE)]
    for number, fault in enumerate(faults):
        wanted = [site for site in sites if fault.kind != "scale" or scale_for(site) == fault.factor]
        plant_together(subject, fault, {positions[id(site)]: site for site in wanted}, 1 + (turn + number) % 2, tally)


def lone_faults(sites: Sequence[Any], log: str, count: int, dice: random.Random) -> Iterator[Fault]:
    heavy = [site for site in sites if site["op"].endswith(SUMS)]
    names = {site["nodes"][0] for site in sites} | {name for site in heavy for name in site["nodes"]}
    applied = re.findall(r"rewrite \d+, ([\w-]+): \[([^,\]]*)", log)
    rewrites = [(name, node) for name, node in applied if node in names]
    for _ in range(count):
        for kind, runs in [(dice.choice(LOCAL_FAULTS), ""), ("poison", ""), ("scale", "first"), ("scale", "second")]:
            site = dice.choice(heavy)
            yield Fault(kind, site["nodes"][0], COARSE_SCALE if runs else scale_for(site), runs)
        name, node = dice.choice(rewrites)
        step = next(site for site in sites if node in site["nodes"])
        yield Fault("scale", node, scale_for(step), rewrite=name)


def plant_alone(subject: Subject, fault: Fault, threads: int, tally: Tally) -> None:
    report, planted, _ = verify(subject, fault, threads)
    if not planted:
        return
    wrong = report["first_wrong"] or {"nodes": [], "rewrite": None}
    named = wrong["nodes"] + (wrong["rewrite"]["nodes"] if wrong["rewrite"] else [])
    tally.add(subject, fault, fault.node, is_caught=not report["ok"] and fault.node in named, is_alone=True)


def subjects_of(model: manifest.Model, folder: Path) -> Iterator[Subject]:
    # The case with the least work.
    case = min(model.cases, key=lambda case: sum(math.prod(spec.shape) for spec in case.inputs))
    inputs = model.input_folder(case)
    yield Subject(model.name, "f32", model.file, inputs)
    if model.name in ("minilm", "resnet18", "mobilenetv2"):
        yield Subject(model.name, "bf16", model.file, inputs, ("--precision", "bf16"))
    if model.name in ("minilm", "resnet18"):
        yield Subject(model.name, "i16", model.file, inputs, ("--precision", "i16"))
    if model.name == "minilm":
        yield Subject(model.name, "f16", quantized.float16(model), inputs)
        yield Subject(model.name, "int8", quantized.dynamic_int8(model), inputs)
        yield Subject(model.name, "int4", quantized.four_bits(model), inputs)
    if model.name == "resnet18":
        photographs = samples.photographs(folder).given
        yield Subject(model.name, "int8", quantized.static_qdq(model, photographs), photographs[0])
        settings = folder / "tuned.json"
        twinrun_command.call(
            "tune", model.file, "--input-dir", photographs[0].parent, "--max-error", 0.2, "--output", settings
        )
        yield Subject(model.name, "tuned", model.file, photographs[0], ("--config", settings))


def plant(subject: Subject, number: int, rounds: int) -> Tally:
    print(f"{subject.model} in {subject.precision}\n", end="", file=sys.stderr)
    tally = Tally()
    report, _, log = verify(subject, Fault("scale", node=""), 2)
    if report["first_wrong"]:
        tally.alarms.append(f"{subject.model} in {subject.precision} fails with no fault planted")
    sites = sites_of(subject, report)
    plant_everywhere(subject, sites, report, number, tally)
    if subject.model in SMALL_MODELS and sites:
        dice = random.Random(f"{subject.model} {subject.precision}")
        for turn, fault in enumerate(lone_faults(sites, log, rounds, dice)):
            plant_alone(subject, fault, 1 + turn % 2, tally)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.check_plantings", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="zoo models (default: all)")
    parser.add_argument("--rounds", type=int, default=2, help="of five lone faults, for each form of a small model")
    arguments = parser.parse_args()
    models = manifest.select(parser, arguments.names) or manifest.load()
    if not twinrun_command.FAULTY.exists():
        parser.error(twinrun_command.NOT_BUILT)
    fetch_or_exit(models)

    tally, workers = Tally(), min(MOST_AT_ONCE, len(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:
        subjects = [subject for model in models for subject in subjects_of(model, Path(folder))]
        for own in pool.map(partial(plant, rounds=arguments.rounds), subjects, range(len(subjects))):
            tally.merge(own)

    print_table(
        ["precision", "fault"],
        ["planted", "caught"],
        ([*key, str(count), str(tally.caught[key])] for key, count in sorted(tally.planted.items())),
    )
    print("\n".join([*(f"missed: {miss}" for miss in tally.misses), *tally.alarms]))
    share = tally.caught.total() / max(tally.planted.total(), 1)
    print(
        f"Caught {tally.caught.total()} of {tally.planted.total()}, {share:.2%}; at least {LEAST_CAUGHT:.0%} must be."
    )
    return 0 if share >= LEAST_CAUGHT and not tally.alarms else 1


if __name__ == "__main__":
    sys.exit(main())
