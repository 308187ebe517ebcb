"""Makes an installation stand alone: copies in its libraries from a conda environment, with their licences.

The copies are private. Their files and their symbols get new names, so that a process may also hold another protobuf,
OpenMP or BLAS without either side binding to the other's.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import lief

LIBRARY_FOLDER = "lib/twinrun"
LICENCE_FOLDER = "share/twinrun/licenses"
# The system's own loader knows best where its drivers are. A copy looks in the standard place.
OPENCL = "libOpenCL."
DRIVERS = b"/etc/OpenCL/vendors"
# These keep their symbols' names: a program that has a C++ runtime of its own must share it, for exceptions' sake.
RUNTIMES = ("libstdc++.", "libgcc_s.")
# No bundled library leads to these: only their headers are used, or, of ocl-icd, the loader in the GPU bundle.
ALSO_CREDITED = ("cli11", "nlohmann_json", "nanobind", "onnxruntime-cpp", "ocl-icd")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def is_binary(file: Path) -> bool:
    with file.open("rb") as stream:
        return not file.is_symlink() and stream.read(4) == b"\x7fELF"


def private_name(library: Path) -> str:
    return library.name.replace(".so", "-twinrun.so", 1)


def weaken_unique_symbols(file: Path) -> None:
    """The loader merges "unique" symbols across a process, which would mix up the locales of two C++ runtimes."""
    library = lief.ELF.parse(file)
    if library is None:
        raise SystemExit(f"{file} is not an ELF library")
    for symbol in library.dynamic_symbols:
        if symbol.binding == lief.ELF.Symbol.BINDING.GNU_UNIQUE:
            symbol.binding = lief.ELF.Symbol.BINDING.WEAK
    library.write(str(file))


@dataclass
class Bundler:
    environment: Path
    nm: Path
    strip: Path
    root: Path
    memo: Path | None
    """For a build folder: remembers the libraries that have been copied, which are then not copied again."""
    is_for_manylinux: bool

    def patchelf(self, *arguments: str | Path) -> str:
        return output_of(self.environment / "bin/patchelf", *arguments)

    def symbols(self, file: Path) -> set[str]:
        lines = output_of(self.nm, "--dynamic", "--defined-only", file).splitlines()
        # An absolute symbol is the name of a version.
        return {name.partition("@")[0] for _, kind, name in map(str.split, lines) if kind != "A"}

    def find_libraries(self, binaries: list[Path]) -> dict[str, Path]:
        """By the name that it is asked for, each file that the binaries need, directly or not."""
        found: dict[str, Path] = {}
        pending = list(binaries)
        while pending:
            for name in self.patchelf("--print-needed", pending.pop()).split():
                file = self.environment / "lib" / name
                if name not in found and file.exists() and (self.is_for_manylinux or not name.startswith(OPENCL)):
                    found[name] = file.resolve()
                    pending.append(file)
        return found

    def copy_library(self, library: Path) -> Path:
        contents = library.read_bytes()
        if library.name.startswith("libomp."):
            # LLVM's OpenMP ends a process in which another copy has registered under this name.
            contents = contents.replace(b"__KMP_REGISTERED_LIB_", b"__TWR_REGISTERED_LIB_")
        if library.name.startswith(OPENCL):
            own_drivers = os.fsencode(self.environment) + DRIVERS
            contents = contents.replace(own_drivers, DRIVERS.ljust(len(own_drivers), b"\0"))
        copy = self.root / LIBRARY_FOLDER / private_name(library)
        # A running program may have the old file mapped.
        copy.unlink(missing_ok=True)
        copy.write_bytes(contents)
        # GCC's libraries come with debugging data, which is most of their size.
        if library.name.startswith((*RUNTIMES, "libgfortran.", "libquadmath.")):
            output_of(self.strip, "--strip-debug", copy)
        if library.name.startswith(RUNTIMES):
            weaken_unique_symbols(copy)
        self.patchelf("--set-soname", copy.name, copy)
        return copy

    def relink(self, file: Path, libraries: dict[str, Path], renames: Path) -> None:
        if self.is_for_manylinux:
            output_of(sys.executable, "-I", Path(__file__).with_name("symbol_versions.py"), file)
        folders = [os.path.relpath(self.root / folder, file.parent) for folder in ("lib", LIBRARY_FOLDER)]
        needed = [name for name in self.patchelf("--print-needed", file).split() if name in libraries]
        replacements = [part for name in needed for part in ("--replace-needed", name, private_name(libraries[name]))]
        # A build folder has the environment's OpenCL.
        search = [f"$ORIGIN/{folder}" for folder in folders] + [f"{self.environment}/lib"] * (self.memo is not None)
        self.patchelf(*replacements, "--set-rpath", ":".join(search), file)
        self.patchelf("--rename-dynamic-symbols", renames, file)

    def copy_licences(self, libraries: set[Path]) -> None:
        files = {str(library.relative_to(self.environment)) for library in libraries}
        folder = self.root / LICENCE_FOLDER
        index = ["package\tversion\tlicence\n"]
        for record in sorted((self.environment / "conda-meta").glob("*.json")):
            package = json.loads(record.read_text())
            if package["name"] not in ALSO_CREDITED and files.isdisjoint(package["files"]):
                continue
            index.append(f"{package['name']}\t{package['version']}\t{package['license']}\n")
            texts = Path(package["extracted_package_dir"], "info/licenses")
            if not texts.parent.is_dir():
                raise SystemExit(f"{texts.parent} is gone, and a licence with it; delete {self.environment} and retry")
            (folder / package["name"]).mkdir(parents=True, exist_ok=True)
            if texts.is_dir():
                shutil.copytree(texts, folder / package["name"], dirs_exist_ok=True)
            for name in filter(re.compile("share/licenses/").match, package["files"]):
                shutil.copy(self.environment / name, folder / package["name"])
        (folder / "index.tsv").write_text("".join(index))

    def private_symbols(self, files: set[Path]) -> set[str]:
        shared = set().union(*(self.symbols(file) for file in files if file.name.startswith(RUNTIMES)))
        return set().union(*map(self.symbols, files)) - shared

    def bundle(self, installed: list[Path]) -> None:
        binaries = list(filter(is_binary, installed))
        libraries = self.find_libraries(binaries)
        for program in binaries:
            if self.is_for_manylinux and program.parent.name == "bin":
                # The sysroot's start-up code marks every program as needing x86-64-v2.
                output_of(self.strip, "--remove-section=.note.gnu.property", program)
        files = set(libraries.values())
        (self.root / LIBRARY_FOLDER).mkdir(parents=True, exist_ok=True)
        key = repr(sorted(files))
        remembered = json.loads(self.memo.read_text()).get(key) if self.memo and self.memo.exists() else None
        private = remembered or sorted(self.private_symbols(files))
        with tempfile.NamedTemporaryFile("w") as renames, ThreadPoolExecutor(os.cpu_count()) as pool:
            renames.writelines(f"{name} {name}.twinrun\n" for name in private)
            renames.flush()
            copies = [] if remembered else list(pool.map(self.copy_library, files))
            list(pool.map(lambda file: self.relink(file, libraries, Path(renames.name)), binaries + copies))
        if self.memo:
            self.memo.write_text(json.dumps({key: private}))
        else:
            self.copy_licences(files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", type=Path, required=True)
    parser.add_argument("--nm", type=Path, required=True)
    parser.add_argument("--strip", type=Path, required=True)
    parser.add_argument("--memo", type=Path, help="for a build folder: a file that spares later calls the copying")
    parser.add_argument("--manylinux", action="store_true", help="for a wheel, which also needs OpenCL's loader")
    parser.add_argument("root", type=Path, help="the installation's prefix")
    parser.add_argument("installed", type=Path, nargs="+", help="its files")
    arguments = parser.parse_args()
    Bundler(
        arguments.environment, arguments.nm, arguments.strip, arguments.root, arguments.memo, arguments.manylinux
    ).bundle(arguments.installed)


if __name__ == "__main__":
    main()
