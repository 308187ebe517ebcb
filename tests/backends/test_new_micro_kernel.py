"""Builds the micro-kernel that CONTRIBUTING.md shows into a copy of the command."""

import json
import re
import shlex
from functools import partial

import numpy as np
from support.checks import case_folder
from support.command import BIN, ROOT, call, twinrun, twinrun_json
from support.models import parse, random

FOLDER = "backends/cpu/gemm/micro_kernels"
in_build_folder = partial(call, cwd=BIN.parent)


def build_with_example(overlay):
    section = (ROOT / "CONTRIBUTING.md").read_text().partition("## A micro-kernel")[2]
    source, line = re.findall(r"```cpp\n(.*?)```", section, re.DOTALL)[:2]
    (overlay / FOLDER).mkdir(parents=True)
    (overlay / FOLDER / "int32.cpp").write_text(source)
    (overlay / FOLDER / "table.def").write_text((ROOT / FOLDER / "table.def").read_text() + line)

    entries = json.loads((BIN.parent / "compile_commands.json").read_text())
    (table,) = (entry for entry in entries if entry["file"].endswith(f"{FOLDER}/table.cpp"))
    compiler, *flags = shlex.split(table["command"].partition(" -o ")[0])
    objects = [overlay / "int32.o", overlay / "table.o"]
    for file, result in zip([overlay / FOLDER / "int32.cpp", table["file"]], objects, strict=True):
        in_build_folder(compiler, f"-I{overlay}", *flags, "-c", file, "-o", result)

    # The test command links the layers as archives, so an object that comes first replaces theirs.
    link = shlex.split(in_build_folder("ninja", "-t", "commands", "-s", "bin/twinrun-faulty").split("&&")[1])
    link = [word for word in link if "--dependency-file" not in word]
    link[link.index("-o") + 1] = overlay / "twinrun"
    in_build_folder(link[0], *objects, *link[1:])
    return overlay / "twinrun"


def test_one_file_and_one_line_put_a_type_on_the_driver(tmp_path):
    def integers(*shape):
        return random(*shape, dtype=np.int32, low=-900, high=900)

    weights = integers(1100, 150)
    model = parse("(int32[M, 1100] x) => (y) { y = MatMul(x, w) }", w=weights)
    data_sets = [({"x": x}, [x @ weights]) for x in (integers(rows, 1100) for rows in (1, 7, 300))]
    extended = build_with_example(tmp_path)
    with case_folder(model, data_sets) as folder:
        for program, is_packed in [("twinrun", False), (extended, True)]:
            (step,) = twinrun_json("inspect", folder / "model.onnx", "--plan", program=program)["plan"]
            assert (step["kernel"] == "matmul.packed") == is_packed
        for threads in (1, 3):
            twinrun("test", folder, "--threads", threads, "--rtol", 0, "--atol", 0, program=extended)
