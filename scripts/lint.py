"""Checks the C++ with clang-format and clang-tidy, and the Python with ruff and mypy."""

import argparse
import hashlib
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "release"
TIDY_CONFIG = ROOT / ".clang-tidy"
SOURCE_SUFFIXES = {".cc", ".cpp"}
HEADER_SUFFIXES = {".h", ".hpp"}

TIDY_FLAGS = [
    "-w",  # Compiler warnings are the build's job.
    # Clang cannot read GCC's intrinsics, so the libraries must take their portable paths.
    # That also has Highway's kernels parsed once, not once for each instruction set.
    "-U__MMX__",
    "-U__SSE__",
    "-U__SSE2__",
    "-DHWY_COMPILE_ONLY_EMU128",
]

AARCH64 = ROOT / "backends/cpu/aarch64"
ONLY_FOR_X86 = [ROOT / "backends/cpu/x86", ROOT / "backends/cpu/onednn", ROOT / "benchmarks/avx2_only.cpp"]


@dataclass
class Unit:
    """A source file, as clang is to parse it."""

    source: Path
    arguments: list[str]
    project_files: set[Path] = field(default_factory=set)  # What it reads of ours, itself included.


def capture(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)


def output_of(*command: str | Path) -> str:
    result = capture(*command)
    if result.returncode != 0:
        sys.exit(f"lint: {shlex.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def run_on(files: Sequence[Path], *command: str) -> bool:
    names = [os.path.relpath(file, ROOT) for file in files]
    return not files or subprocess.run([*command, *names], cwd=ROOT, check=False).returncode == 0


def listed_files(paths: Sequence[Path]) -> list[Path]:
    """What git tracks or does not ignore, under `paths` or anywhere."""
    listing = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths)
    return sorted({ROOT / name for name in listing.split("\0") if (ROOT / name).is_file()})


@cache
def toolchain_flags(compiler: str) -> list[str]:
    """Gives clang the compiler's own search path, which holds its libstdc++ and its sysroot."""
    log = capture(compiler, "-xc++", "-E", "-Wp,-v", "-").stderr
    return ["-nostdlibinc", *(f"-idirafter{folder}" for folder in re.findall(r"^ (/.*)$", log, re.MULTILINE))]


def parsing_flags(flags: Sequence[str]) -> Iterator[str]:
    """Keeps the flags that say what the source means. Clang refuses some of GCC's others."""
    remaining = iter(flags)
    for flag in remaining:
        if flag in ("-isystem", "-iquote", "-include"):
            value = next(remaining)
            if "cmake_pch" not in value:  # A precompiled header is in GCC's format.
                yield from (flag, value)
        elif flag.startswith(("-I", "-D", "-U", "-std=", "-fopenmp")):
            yield flag


def read_units() -> dict[Path, Unit]:
    output_of("ninja", "-C", BUILD, "build.ninja")  # Has CMake take in new files.
    units = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.suffix in SOURCE_SUFFIXES:
            compiler, *flags = shlex.split(entry["command"])
            arguments = ["clang++", *parsing_flags(flags), *toolchain_flags(compiler), *TIDY_FLAGS, "-c", str(source)]
            units[source] = Unit(source, arguments)
    if tools := os.environ.get("TWINRUN_CROSS_TOOLS"):
        units |= {source: cross_unit(source, units, Path(tools)) for source in AARCH64.glob("*.cpp")}
    return units


def cross_unit(source: Path, units: dict[Path, Unit], tools: Path) -> Unit:
    """With the flags of its layer. The libraries' headers are the same for every processor."""
    target = "aarch64-conda-linux-gnu"
    flags = parsing_flags(units[ROOT / "backends/cpu/simd/rows.cpp"].arguments)
    search = [*toolchain_flags(f"{tools}/bin/{target}-g++"), f"-idirafter{sys.prefix}/include"]
    return Unit(
        source, ["clang++", f"--target={target}", *flags, *search, *TIDY_FLAGS, "-U__ARM_NEON", "-c", str(source)]
    )


def write_database(units: dict[Path, Unit], file: Path) -> None:
    entries = [{"directory": str(BUILD), "file": str(u.source), "arguments": u.arguments} for u in units.values()]
    file.write_text(json.dumps(entries))


def find_project_files(units: dict[Path, Unit], database: Path) -> None:
    """A unit that cannot be scanned is left with no files; clang-tidy will say what is wrong with it."""
    resolve = cache(lambda name: Path(name).resolve())  # Headers are reached through the layers' symlinks.
    rules = capture("clang-scan-deps", f"--compilation-database={database}").stdout
    for rule in rules.replace("\\\n", " ").splitlines():
        names = re.split(r"(?<!\\) +", rule.partition(": ")[2].strip())
        files = [resolve(name.replace("\\ ", " ")) for name in names]
        units[files[0]].project_files = {file for file in files if file.is_relative_to(ROOT)}


def fingerprint(unit: Unit, tool_version: str) -> str:
    """Changes with anything that could change the verdict, but not with the checkout's place."""
    files = [TIDY_CONFIG, *sorted(unit.project_files)]
    parts = [tool_version, *unit.arguments, *(f"{file}\0{file.read_text(errors='replace')}" for file in files)]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def tidy_unit(unit: Unit, database: Path, tool_version: str) -> list[str]:
    """Returns the unit's findings. A pass is remembered."""
    key = fingerprint(unit, tool_version)
    passed = Path(os.environ["TWINRUN_CACHE"], "lint", key)
    if passed.exists():
        return []
    print(f"clang-tidy {unit.source.relative_to(ROOT)}\n", end="", file=sys.stderr)
    result = capture("clang-tidy", "--quiet", f"--config-file={TIDY_CONFIG}", "-p", database.parent, unit.source)
    if result.returncode != 0:
        place = re.compile(r"^/[^:\n]+(?=:\d+:\d+: )", re.MULTILINE)
        text = place.sub(lambda match: os.path.realpath(match[0]).removeprefix(f"{ROOT}/"), result.stdout)
        findings = re.split(r"^(?=.+:\d+:\d+: error: )", text, flags=re.MULTILINE)
        return [finding for finding in findings if finding] or [f"{unit.source}: clang-tidy failed\n{result.stderr}"]
    if unit.project_files and key == fingerprint(unit, tool_version):  # Unless it was edited meanwhile.
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return []


def choose_units(files: Sequence[Path], units: dict[Path, Unit]) -> tuple[list[Unit], list[Path]]:
    """Returns units that between them read all the files, and the files that no unit reads."""
    chosen = [units[file] for file in files if file in units]
    unread = []
    for file in files:
        if file in units or any(file in unit.project_files for unit in chosen):
            continue
        if readers := [unit for unit in units.values() if file in unit.project_files]:
            chosen.append(min(readers, key=lambda unit: len(unit.project_files)))
        else:
            unread.append(file)
    return chosen, unread


def tidy(files: Sequence[Path]) -> bool:
    if platform.machine() != "x86_64":
        files = [file for file in files if not any(map(file.is_relative_to, ONLY_FOR_X86))]
    if not files:
        return True
    units = read_units()
    # The rest of the version's text names the processor.
    tool_version = "".join(re.findall(r"version .*", output_of("clang-tidy", "--version")))
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "compile_commands.json")
        write_database(units, database)
        find_project_files(units, database)
        chosen, unread = choose_units(files, units)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            results = list(pool.map(partial(tidy_unit, database=database, tool_version=tool_version), chosen))
    # Every unit that includes a header repeats its findings.
    for finding in dict.fromkeys(finding for findings in results for finding in findings):
        print(finding, end="", flush=True)
    for file in unread:
        print(f"{file.relative_to(ROOT)}: error: the build never reads this file, so it cannot be checked", flush=True)
    return not any(results) and not unread


def main() -> int:
    parser = argparse.ArgumentParser("./dev lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="FILE", help="files or folders (default: all)")
    parser.add_argument("--fix", action="store_true", help="reformat, and apply ruff's safe fixes")
    arguments = parser.parse_args()
    if "TWINRUN_CACHE" not in os.environ:
        parser.error("run this as ./dev lint, which provides the tools")
    paths = [path.resolve() for path in arguments.paths]
    for path in paths:
        if not path.is_relative_to(ROOT) or not listed_files([path]):
            parser.error(f"{path} is missing, ignored by git, or outside the repository")

    files = listed_files(paths)
    cpp = [file for file in files if file.suffix in SOURCE_SUFFIXES | HEADER_SUFFIXES]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    if arguments.fix:
        run_on(cpp, "clang-format", "-i")
        run_on(python, "ruff", "check", "--quiet", "--fix-only")
        run_on(python, "ruff", "format", "--quiet")
    results = {
        "clang-format": run_on(cpp, "clang-format", "--dry-run", "--Werror"),
        "ruff check": run_on(python, "ruff", "check", "--quiet"),
        "ruff format": run_on(python, "ruff", "format", "--quiet", "--diff"),
        "mypy": run_on([f for f in python if not f.is_relative_to(ROOT / "tests")], "mypy", "--no-error-summary"),
        "clang-tidy": tidy(cpp),
    }
    if failed := [tool for tool, passed in results.items() if not passed]:
        print(f"lint: failed: {', '.join(failed)}", file=sys.stderr)
        return 1
    print(f"lint: {len(cpp)} C++ and {len(python)} Python files pass", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
