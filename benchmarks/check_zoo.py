"""Checks every case of the zoo: against the interpreter, against ONNX Runtime, and for slow fallbacks."""

import argparse
import os
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import onnxruntime

from benchmarks import twinrun_command, worker
from benchmarks.job import EngineError, Job, clear_blas_overrides
from models import compare, manifest, quantized
from models.fetch import fetch_or_exit
from models.tables import print_table

HEAVY_OPERATORS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "FusedConv", "FusedMatMul", "FusedAttention"}
MAX_INTERPRETER_SHARE = 0.02
IN_FLOAT16_TOO = {"minilm", "resnet50"}
WHOLLY_ON_OPENCL = {
    *("minilm", "resnet18", "resnet50", "bert-base", "mobilenetv2", "vit-base", "detr-resnet50", "distilgpt2"),
    *("t5-small", "whisper-tiny", "wav2vec2-base", "mnist_mlp_forward", "LSTM_forward"),
}
MOST_LAUNCHES = {"resnet50": 60, "mobilenetv2": 58, "bert-base": 90}
ON_OPENCL = ("--backend", "opencl", "--no-fallback")


@dataclass(frozen=True)
class Finding:
    figure: str
    problem: str | None = None


def check_verify(job: Job) -> Finding:
    """A mismatch is a non-zero exit, which raises."""
    return Finding(f"{twinrun_command.cost('verify', job).seconds:.1f} s")


def check_agreement(job: Job) -> Finding:
    with worker.started(worker.TWINRUN, job) as ours, worker.started("onnxruntime", job) as theirs:
        error = compare.worst_error(ours.outputs(), theirs.outputs())
    problem = f"the outputs differ from ONNX Runtime's, relative RMS error {error:.1e}"
    return Finding(f"{error:.1e}", problem if error > compare.TOLERANCE else None)


def check_plan(job: Job) -> Finding:
    plan = twinrun_command.report("inspect", job, "--plan")["plan"]
    if not plan:
        return Finding("-", "the plan has no steps")
    heavy = [step for step in plan if step["backend"] == "interpreter" and step["op"] in HEAVY_OPERATORS]
    if not heavy:
        return Finding("0")
    return Finding(
        str(len(heavy)), f"{len(heavy)} heavy step(s) on the interpreter, first {heavy[0]['op']} {heavy[0]['nodes']}"
    )


def check_interpreter_share(job: Job) -> Finding:
    profile = twinrun_command.report("bench", job, "--profile", "--runs", 5)["results"][0]["profile"]
    total_ms = sum(step["ms"] for step in profile)
    if not total_ms > 0:
        return Finding("-", "the profile holds no time")
    shares: dict[str, float] = defaultdict(float)
    for step in profile:
        if step["backend"] == "interpreter":
            shares[step["op"]] += step["ms"] / total_ms
    share = sum(shares.values())
    largest = ", ".join(f"{op} {shares[op]:.1%}" for op in sorted(shares, key=lambda op: -shares[op])[:5])
    problem = f"{share:.1%} of the time is in the interpreter: {largest}"
    return Finding(f"{share:.2%}", problem if share >= MAX_INTERPRETER_SHARE else None)


def check_opencl(job: Job) -> Finding:
    if job.model.name not in WHOLLY_ON_OPENCL or job.case != job.model.cases[0]:
        return Finding("-")
    return Finding(f"{twinrun_command.cost('verify', job, *ON_OPENCL).seconds:.1f} s")


def check_launches(job: Job) -> Finding:
    if job.model.name not in MOST_LAUNCHES or job.case != job.model.cases[0]:
        return Finding("-")
    ports = twinrun_command.report("inspect", job)
    result = twinrun_command.report("bench", job, *ON_OPENCL, "--profile", "--runs", 1)["results"][0]
    most = {
        "launches": MOST_LAUNCHES[job.model.name],
        "uploads": len(ports["inputs"]),
        "downloads": len(ports["outputs"]),
        "waits": 1,
        "allocations": 0,
    }
    excess = [f"{result[key]} {key}, not {limit}" for key, limit in most.items() if result[key] > limit]
    return Finding(str(result["launches"]), f"a run on opencl has {'; '.join(excess)}" if excess else None)


def has_float16_form(job: Job) -> bool:
    return job.model.name in IN_FLOAT16_TOO and job.case == job.model.cases[0]


def check_float16(job: Job) -> Finding:
    if not has_float16_form(job):
        return Finding("-")
    return check_verify(replace(job, variant=quantized.float16(job.model)))


def check_onnxruntime(job: Job) -> Finding:
    if job.case != job.model.cases[0]:
        return Finding("-")
    library = f"onnxruntime.library={Path(onnxruntime.__file__).parent}"
    return Finding(
        f"{twinrun_command.cost('verify', job, '--backend', 'onnxruntime', '--option', library).seconds:.1f} s"
    )


CHECKS = {
    "verify": check_verify,
    "in float16": check_float16,
    "error vs onnxruntime": check_agreement,
    "heavy fallbacks": check_plan,
    "interpreter time": check_interpreter_share,
    "verify on opencl": check_opencl,
    "launches": check_launches,
    "on onnxruntime": check_onnxruntime,
}


def check(job: Job) -> list[Finding]:
    findings = []
    for run_check in CHECKS.values():
        try:
            findings.append(run_check(job))
        except EngineError as error:
            findings.append(Finding("failed", str(error)))
    return findings


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.check_zoo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="zoo models (default: all)")
    models = manifest.select(parser, parser.parse_args().names) or manifest.load()
    if not twinrun_command.WORKER.exists():
        parser.error(twinrun_command.NOT_BUILT)
    fetch_or_exit(models)
    clear_blas_overrides()

    # The interpreter's share grows with the other steps' threads, so it is measured at the same count everywhere.
    threads = min(2, len(os.sched_getaffinity(0)))
    rows, problems = [], []
    for model in models:
        for case in model.cases:
            print(f"{model.name} {case.name}", file=sys.stderr)
            findings = check(Job(model, case, threads))
            found = [f"{model.name} {case.name}: {finding.problem}" for finding in findings if finding.problem]
            rows.append([model.name, case.name, *(finding.figure for finding in findings), "FAIL" if found else "ok"])
            problems += found
    print_table(["model", "case"], [*CHECKS, "result"], rows)
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
