"""Compiled models."""

from __future__ import annotations

import copy
import functools
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _core
from ._values import Array, Feed
from .loading import Source, anchored, load
from .options import Options, for_core
from .verifying import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack


def warn(notices: Sequence[str]) -> None:
    for notice in notices:
        warnings.warn(notice, stacklevel=3)


class Session:
    """A model compiled for a backend, for inputs of any shape that the model allows. Threads may share it.

    Pickled, it is its source and its options, so the other process must find a model's file in the same place.
    """

    def __init__(
        self,
        model: Source,
        *,
        overridden_initializers: Sequence[str] = (),
        independent_dims: bool = False,
        map_weights: bool = False,
        **options: Unpack[Options],
    ) -> None:
        compiling = for_core(options)
        loading: dict[str, Any] = {
            "overridden_initializers": overridden_initializers,
            "independent_dims": independent_dims,
            "map_weights": map_weights,
        }
        loaded = load(model, **loading)
        self.metadata = loaded.metadata
        self._session = _core.compile(loaded, compiling, loaded is not model)
        self.inputs = self._session.inputs
        self.outputs = self._session.outputs
        self._remake = functools.partial(Session, anchored(model), **loading, **options)
        warn(self._session.notices)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: _core.RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all for None. Dense arrays of NumPy or DLPack are read in place, and never written."""
        return self._session.run(output_names, input_feed, run_options)

    def to_device(self, array: Any) -> _core.DeviceTensor:
        """A copy in the memory of the first backend's device, or in the host's if that has none."""
        return self._session.to_device(array)

    def run_bound(
        self,
        input_feed: Feed,
        outputs: Mapping[str, _core.DeviceTensor] | None = None,
        run_options: _core.RunOptions | None = None,
    ) -> list[Any]:
        """As `run(None, input_feed)`, which may hold DeviceTensors. `outputs` are written in place, and give None."""
        bound = {name: value for name, value in input_feed.items() if isinstance(value, _core.DeviceTensor)}
        rest = {name: value for name, value in input_feed.items() if name not in bound}
        return self._session.run_bound(rest, bound, dict(outputs or {}), run_options)

    def release_memory(self) -> None:
        """Gives back what was kept to make later runs quick."""
        self._session.release_memory()

    def __reduce__(self) -> tuple[Callable[[], Session], tuple[()]]:
        return self._remake, ()

    def __repr__(self) -> str:
        return f"Session({[port.name for port in self.inputs]} -> {[port.name for port in self.outputs]})"


class StatefulSession:
    """Carries values from run to run, such as a KV cache. `bindings` maps outputs to the inputs they feed."""

    def __init__(self, model: Source, bindings: Mapping[str, str], **options: Unpack[Options]) -> None:
        loaded = load(model)
        self._session = _core.compile_stateful(loaded, dict(bindings), for_core(options), loaded is not model)
        self._options = options
        self._take_new_lock()
        self.inputs = self._session.inputs
        self.outputs = self._session.outputs
        warn(self._session.notices)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: _core.RunOptions | None = None
    ) -> list[Any]:
        """Takes and returns only what is not bound. A bound input starts empty, or as zeros."""
        with self._turn:
            return self._session.run(output_names, input_feed, run_options)

    def verify_run(self, model: Source, input_feed: Feed, *, steps: bool = False) -> tuple[list[Any], Report]:
        """As `run(None, input_feed)`, with the report on that run. A session does not keep its `model`."""
        loaded, options = load(model), _core.verify_options(for_core(self._options), "interpreter", None, None, steps)
        with self._turn:
            outputs, forms = _core.verify_stateful_run(loaded, self._session, input_feed, options)
        return outputs, Report(*forms)

    def state(self, name: str) -> Array:
        with self._turn:
            return self._session.state(name)

    def set_state(self, name: str, value: Any) -> None:
        with self._turn:
            self._session.set_state(name, value)

    def reset(self) -> None:
        with self._turn:
            self._session.reset()

    def branch(self) -> StatefulSession:
        """Shares the compiled model, and goes its own way from the present state."""
        other = copy.copy(self)
        with self._turn:
            other._session = self._session.copy()
        other._take_new_lock()
        return other

    def _take_new_lock(self) -> None:
        self._turn = threading.Lock()
        _stateful_sessions.add(self)


_stateful_sessions: weakref.WeakSet[StatefulSession] = weakref.WeakSet()


def _unlock_in_child() -> None:
    """The thread whose turn it was does not exist here. A run changes the state only as it ends."""
    for session in list(_stateful_sessions):
        session._take_new_lock()


os.register_at_fork(after_in_child=_unlock_in_child)
