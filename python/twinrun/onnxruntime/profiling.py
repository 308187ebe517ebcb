"""A session's profile, in the trace format that ONNX Runtime writes and Perfetto opens."""

import json
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._values import Feed
from .files import write_by_rename
from .values import Buffers

MOST_EVENTS = 1_000_000


class Profiler:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns // 10**6 % 1000:03}"
        self._file = f"{prefix}_{stamp}.json"
        self._events: list[dict[str, Any]] = []

    def now_us(self) -> float:
        return (time.time_ns() - self.start_ns) / 1000

    def add(self, category: str, name: str, start_us: float, us: float, **details: str) -> None:
        if len(self._events) < MOST_EVENTS:
            where = {"pid": os.getpid(), "tid": threading.get_native_id()}
            when = {"dur": round(us), "ts": round(start_us)}
            self._events.append({"cat": category, **where, **when, "ph": "X", "name": name, "args": details})

    def run(
        self,
        session: _core.Session,
        names: Sequence[str] | None,
        feed: Feed,
        options: _core.RunOptions | None,
        buffers: Buffers,
    ) -> list[Any]:
        start = self.now_us()
        outputs, steps = session.run_timed(names, feed, options, buffers)
        for node, op, kernel, start_ms, ms in steps:
            self.add("Node", f"{node}_kernel_time", start + 1000 * start_ms, 1000 * ms, op_name=op, provider=kernel)
        self.add("Session", "model_run", start, self.now_us() - start)
        return outputs

    def finish(self) -> str:
        write_by_rename(Path(self._file), json.dumps(self._events).encode())
        return self._file
