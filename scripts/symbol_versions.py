"""Drops a binary's demands for versions of the C++ runtime that manylinux_2_34 lacks.

A wheel meets those with its private copy, but auditwheel counts them whichever library they are made of. It would tag
the wheel for a newer glibc than that needs.
"""

import re
import struct
import sys
from pathlib import Path

import lief

NEWEST = {"GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (7, 0, 0)}
# Elf64_Verneed and Elf64_Vernaux.
LIBRARY, VERSION = struct.Struct("<HHIII"), struct.Struct("<IHHII")
UNVERSIONED = 1


def is_too_new(name: str) -> bool:
    found = re.fullmatch(r"(GLIBCXX|CXXABI|GCC)_([0-9.]+)", name)
    return found is not None and tuple(map(int, found[2].split("."))) > NEWEST[found[1]]


def drop_new_runtime_versions(file: Path) -> None:
    """The symbols become unversioned, and each such demand turns into a second one for an older version."""
    binary, contents = lief.ELF.parse(file), bytearray(file.read_bytes())
    if binary is None or (demands := binary.get_section(".gnu.version_r")) is None:
        return
    names, symbols = (binary.get_section(name) for name in (".dynstr", ".gnu.version"))

    def name_at(place: int) -> str:
        start = names.offset + VERSION.unpack_from(contents, place)[3]
        return contents[start : contents.index(0, start)].decode()

    dropped, library = set(), demands.offset
    for _ in range(demands.information):
        _, count, _, first, following = LIBRARY.unpack_from(contents, library)
        places = [library + first]
        while len(places) < count:
            places.append(places[-1] + VERSION.unpack_from(contents, places[-1])[4])
        for place in [place for place in places if is_too_new(name_at(place))]:
            older = next(other for other in places if not is_too_new(name_at(other)))
            digest, _, _, name, _ = VERSION.unpack_from(contents, older)
            _, flags, index, _, step = VERSION.unpack_from(contents, place)
            VERSION.pack_into(contents, place, digest, flags, index, name, step)
            dropped.add(index)
        library += following
    for place in range(symbols.offset, symbols.offset + symbols.size, 2):
        if struct.unpack_from("<H", contents, place)[0] in dropped:
            struct.pack_into("<H", contents, place, UNVERSIONED)
    file.write_bytes(contents)


if __name__ == "__main__":
    drop_new_runtime_versions(Path(sys.argv[1]))
