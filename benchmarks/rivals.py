"""Races the default algorithm of each class of matmul and convolution against the others, oneDNN and OpenBLAS too."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterator

from benchmarks import twinrun_command
from benchmarks.job import clear_blas_overrides
from models.tables import print_table

# Less is within the noise of a shared machine.
MOST_LEAD = 1.1


def _matmul(m: int, k: int, n: int, *, is_constant: bool = True) -> tuple[str, list[str]]:
    options = ["MatMul", "--shapes", f"{m}x{k},{k}x{n}", *(["--constant", "1"] if is_constant else [])]
    return f"{m}x{k} by {k}x{n}{'' if is_constant else ', both at run time'}", options


def _conv(
    side: int, channels: int, filters: int, width: int, stride: int = 1, groups: int = 1
) -> tuple[str, list[str]]:
    shapes = f"1x{channels}x{side}x{side},{filters}x{channels // groups}x{width}x{width}"
    options = ["Conv", "--shapes", shapes, "--constant", "1", "--layout", "channels-last" if channels > 3 else "plain"]
    for attribute in (f"group={groups}", f"strides={stride},{stride}", f"pads={','.join([str(width // 2)] * 4)}"):
        options += ["--attr", attribute]
    return f"{width}x{width}/{stride}, {channels} to {filters} in {groups} group(s), {side}x{side}", options


def _classes() -> Iterator[tuple[str, list[str]]]:
    for sizes in [(1, 768, 3072), (16, 384, 1536), (128, 768, 768), (128, 3072, 768), (3136, 96, 384), (3136, 384, 96)]:
        yield _matmul(*sizes)
    for sizes in [(8, 8, 8), (64, 64, 64), (1, 768, 768), (128, 64, 128), (256, 512, 256), (1024, 1024, 1024)]:
        yield _matmul(*sizes, is_constant=False)
    yield from (_conv(224, 3, 32, 3, 2), _conv(224, 3, 64, 7, 2))
    yield from (_conv(112, 32, 16, 1), _conv(56, 64, 256, 1), _conv(14, 1024, 256, 1), _conv(7, 512, 2048, 1))
    yield from (_conv(56, 64, 64, 3), _conv(14, 256, 256, 3), _conv(7, 512, 512, 3), _conv(56, 128, 128, 3, 2))
    yield _conv(35, 48, 64, 5)
    yield from (_conv(56, 144, 144, 3, 1, 144), _conv(14, 672, 672, 5, 1, 672), _conv(56, 96, 96, 7, 1, 96))
    yield from (_conv(56, 128, 128, 3, 1, 32), _conv(14, 320, 320, 3, 1, 20), _conv(14, 512, 512, 3, 1, 8))
    yield from (_conv(28, 240, 240, 1, 1, 3), _conv(27, 96, 256, 5, 1, 2))


def _race(options: list[str], threads: int, rounds: int) -> tuple[str, float, dict[str, float]]:
    """The default, its time, and each other algorithm's speed over it. Noise only adds time, so the least counts."""
    times = defaultdict(list)
    for _ in range(rounds):
        results = json.loads(twinrun_command.call("bench-op", *options, "--threads", threads, "--json"))["results"]
        for result in results:
            times[result["algorithm"]].append(result["latency_ms"]["min"])
    default = next(result["algorithm"] for result in results if result["default"])
    ms = min(times.pop(default))
    return default, ms, {name: ms / min(own) for name, own in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser("./dev rivals", description=__doc__)
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="default: 1")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: 3")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be positive")
    clear_blas_overrides()
    rows, losses = [], 0
    for work, options in _classes():
        default, ms, leads = _race(options, arguments.threads, arguments.rounds)
        rival = max(leads, key=leads.__getitem__)
        losses += leads[rival] > MOST_LEAD
        rows.append([work, default, rival, f"{ms:.4f}", f"{leads[rival]:.2f}"])
    print_table(["work", "default", "best rival"], ["default's ms", "rival's speed over it"], rows)
    print(f"\n{losses} of {len(rows)} defaults are over {MOST_LEAD} times as slow as a rival.")
    return 1 if losses else 0


if __name__ == "__main__":
    sys.exit(main())
