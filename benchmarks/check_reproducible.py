"""Checks on the zoo that `--reproducible` gives equal bits for any threads, batch and instruction set."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import twinrun_command
from models import manifest
from models.fetch import fetch_or_exit
from models.tables import print_table

THREADS = (2, 3, 8)
ON_AVX2 = {
    "TWINRUN_MAX_CPU_ISA": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENBLAS_L2_SIZE": "512",
}


def outputs_of(model: manifest.Model, inputs: Path, threads: int, variables: dict[str, str] | None = None) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        options = ("--input-dir", inputs, "--threads", threads, "--reproducible", "--output-dir", folder)
        twinrun_command.call("run", model.file, *options, variables=variables)
        return twinrun_command.read_outputs(Path(folder), model.file)


def have_equal_bits(first: list[Any], second: list[Any]) -> bool:
    def bits(value: Any) -> object:
        return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value

    return len(first) > 0 and list(map(bits, first)) == list(map(bits, second))


def batch_size(model: manifest.Model, case: manifest.Case) -> int:
    """1 for a model that does not leave its first axis free."""
    if not case.inputs:
        return 1
    first = onnx.load(model.file, load_external_data=False).graph.input[0]
    return 1 if first.type.tensor_type.shape.dim[0].dim_value else case.inputs[0].shape[0]


def comparisons(model: manifest.Model, case: manifest.Case, has_avx512: bool) -> Iterator[tuple[str, bool]]:
    inputs = model.input_folder(case)
    expected = outputs_of(model, inputs, 1)
    for threads in THREADS:
        yield f"{threads} threads", have_equal_bits(outputs_of(model, inputs, threads), expected)
    if has_avx512:
        yield "AVX2", have_equal_bits(outputs_of(model, inputs, 2, ON_AVX2), expected)
    if (rows := batch_size(model, case)) == 1:
        return
    for row in (0, rows - 1):
        with tempfile.TemporaryDirectory() as folder:
            for file in inputs.glob("*.npy"):
                np.save(Path(folder, file.name), np.load(file)[row : row + 1])
            alone = outputs_of(model, Path(folder), 2)
        yield f"row {row}", have_equal_bits(alone, [output[row : row + 1] for output in expected])


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.check_reproducible", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="zoo models (default: all)")
    models = manifest.select(parser, parser.parse_args().names) or manifest.load()
    fetch_or_exit(models)
    has_avx512 = "avx512vl" in Path("/proc/cpuinfo").read_text()
    if not has_avx512:
        print("This processor has no AVX-512, so instruction sets are not compared.")

    rows = []
    for model in models:
        for case in model.cases:
            print(f"{model.name} {case.name}", file=sys.stderr)
            found = dict(comparisons(model, case, has_avx512))
            equal, differing = (", ".join(name for name in found if found[name] is side) for side in (True, False))
            rows.append([model.name, case.name, equal, differing])
    print_table(["model", "case", "equal", "DIFFERENT"], [], rows)
    return 1 if any(differing for *_, differing in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
