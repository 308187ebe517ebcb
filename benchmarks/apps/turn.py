"""One program's turn on whatever `import onnxruntime` gives: its answer, and the time that its models take."""

import pickle
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import onnxruntime

from benchmarks.apps.programs import PROGRAMS

LEAST_SECONDS, LEAST_PASSES = 0.5, 3


class Meter:
    """Gives every session of either engine the same threads, and adds up the time of their runs."""

    def __init__(self, threads: int, is_exact: bool) -> None:
        self.seconds = 0.0
        open_session, run = onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run

        def open_with_threads(
            session: Any, path_or_bytes: Any, sess_options: Any = None, *rest: Any, **named: Any
        ) -> None:
            options = sess_options or onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            if is_exact:
                options.add_session_config_entry("session.x64quantprecision", "1")
            open_session(session, path_or_bytes, options, *rest, **named)

        def timed_run(*arguments: Any, **named: Any) -> Any:
            start = time.perf_counter()
            outputs = run(*arguments, **named)
            self.seconds += time.perf_counter() - start
            return outputs

        onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run = open_with_threads, timed_run


def main(name: str, threads: str, materials: str, result: str, mode: str = "") -> None:
    meter, program = Meter(int(threads), mode == "exact"), PROGRAMS[name]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work = program.load(int(threads), Path(materials)) if program.is_native else program.load(Path(materials))
        # The first pass holds the check, and whatever an engine prepares.
        answer = work()
    times: list[float] = []
    end = time.perf_counter() + LEAST_SECONDS
    while len(times) < LEAST_PASSES or time.perf_counter() < end:
        meter.seconds, start = 0, time.perf_counter()
        work()
        times.append(time.perf_counter() - start if program.is_native else meter.seconds)
    said = {str(warning.message) for warning in caught}
    Path(result).write_bytes(pickle.dumps((answer, statistics.median(times), said)))


if __name__ == "__main__":
    main(*sys.argv[1:])
