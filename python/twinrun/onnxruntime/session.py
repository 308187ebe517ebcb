"""InferenceSession."""

from __future__ import annotations

import copy
import functools
import hashlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._values import Feed
from ..errors import Error, UsageError
from ..loading import ModelProto, Source, anchored, load_with
from ..options import Options, for_core
from .environment import CPU, defaults
from .errors import MissingFile, translated
from .execution import Watcher, execution
from .files import as_bytes, save_optimized
from .io_binding import IOBinding
from .options import GraphOptimizationLevel, RunOptions, SessionOptions
from .ports import NodeArg, node_arg
from .profiling import Profiler
from .values import Buffers, OrtValue, unwrapped

Provider = str | tuple[str, Mapping[str, Any]]
# ONNX Runtime's own package for processors has this one too, and runs no node on it.
HOST_PROVIDERS = {CPU, "AzureExecutionProvider"}


def check_providers(providers: Sequence[Provider] | None) -> None:
    for provider in providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name not in HOST_PROVIDERS:
            warnings.warn(f"the provider {name} is not available, so the model runs on {CPU}", stacklevel=3)


def options_of(settings: SessionOptions) -> Options:
    threads = settings.intra_op_num_threads if settings.use_per_session_threads else defaults.shared_threads
    options: Options = {"threads": max(threads, 0), "seed": defaults.seed}
    if settings.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL:
        options["disabled_rewrites"] = ["all"]
    return options | execution().options


def load_model(source: Source, settings: SessionOptions) -> _core.Model:
    if isinstance(source, str | os.PathLike) and not Path(source).exists():
        raise MissingFile(f"cannot load '{os.fspath(source)}': there is no such file")
    options = _core.load_options(reloadable=True)
    initializers = {name: unwrapped(value) for name, value in settings._initializers.items()}
    options.edit(settings._dims, settings._denotations, initializers, settings._files)
    if isinstance(source, bytes | ModelProto):
        return _core.load_bytes(as_bytes(source), options, settings._weights_folder() or Path.cwd())
    return load_with(source, options)


def digest_of_edits(settings: SessionOptions) -> bytes:
    digest = hashlib.sha256(repr([settings._dims, settings._denotations, settings._weights_folder()]).encode())
    for name, data in settings._files.items():
        digest.update(name.encode() + data)
    for name, value in settings._initializers.items():
        digest.update(name.encode() + value.numpy().tobytes())
    return digest.digest()


def with_scalars(feed: Feed, names: Sequence[str]) -> Feed:
    """ONNX Runtime does not check the rank of an input that is declared a scalar, and programs rely on that."""
    if not names or not isinstance(feed, Mapping):
        return feed
    given = {name: unwrapped(feed[name]) for name in names if name in feed}
    return {
        **feed,
        **{name: np.reshape(value, ()) for name, value in given.items() if np.shape(value) and np.size(value) == 1},
    }


@functools.cache
def workers_of(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(2, "twinrun")


@dataclass
class Plan:
    """The model, compiled for runs that replace these stored inputs."""

    overridden: list[str]
    session: _core.Session
    model: _core.Model | None
    """Kept only while something may need it."""


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """The other keywords, such as `disabled_optimizers`, only steer ONNX Runtime's own optimizer."""
        check_providers(providers)
        try:
            self._open(path_or_bytes, (sess_options or SessionOptions())._copy(), kwargs.get("disabled_optimizers"))
        except Error as error:
            raise translated(error, is_loading=True) from None

    def _open(self, source: Source, settings: SessionOptions, disabled_optimizers: Iterable[str] | None = None) -> None:
        self._source, self._sess_options, self._options = anchored(source), settings, options_of(settings)
        # Libraries read these two of ONNX Runtime's.
        self._model_path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._providers = [CPU]
        self._profiler = Profiler(settings.profile_file_prefix) if settings.enable_profiling else None
        self._profiling_start_ns = self._profiler.start_ns if self._profiler else 0

        model = load_model(source, settings)
        self._metadata, self._stored_inputs = model.metadata, model.stored_inputs
        to_save = model if settings._edits_model() else self._source
        if settings.optimized_model_filepath:
            save_optimized(to_save, settings, set(disabled_optimizers or ()))
        self._watcher = None
        if execution().folder:
            self._watcher = Watcher(self._source, digest_of_edits(settings), to_save, self._options)
        # A run may need another plan, and by then the files may have changed. Else the weights go as they are packed.
        keeps_model = bool(self._stored_inputs) or (self._watcher is not None and self._watcher.needs_model)
        session = _core.compile(model, for_core(self._options), not keeps_model and model is not source)
        self._plan = self._other_plan = Plan([], session, model if keeps_model else None)
        self._inputs_meta = [node_arg(port) for port in session.inputs]
        self._scalars = [port.name for port in session.inputs if port.shape is not None and not port.shape]
        self._outputs_meta = [node_arg(port) for port in session.outputs]
        if self._profiler:
            self._profiler.add("Session", "session_initialization", 0, self._profiler.now_us())
        # Small models feel every call, so a plain session goes straight to the extension.
        is_plain = not (self._stored_inputs or self._watcher or self._profiler)
        self._run_directly = session.run if is_plain else None

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Any]:
        if isinstance(output_names, str):
            raise TypeError(f"output_names takes a list of names, such as [{output_names!r}]")
        try:
            names = output_names and list(output_names)
            if self._run_directly:
                try:
                    return self._run_directly(names or None, input_feed, run_options)
                except UsageError:
                    if not self._scalars:
                        raise
            return self._run_on_plan(names or None, input_feed, run_options)
        except Error as error:
            raise translated(error) from None

    def _run_on_plan(
        self, names: Sequence[str] | None, feed: Feed, options: _core.RunOptions | None, buffers: Buffers = None
    ) -> list[Any]:
        plan, feed = self._plan_for(feed), with_scalars(feed, self._scalars)
        run = functools.partial(self._profiler.run, plan.session) if self._profiler else plan.session.run
        if self._watcher is None:
            return run(names, feed, options, buffers)
        if buffers and self._watcher.reads_inputs:
            feed = copy.deepcopy(feed)  # A buffer may be an input too.
        outputs = self._watcher.run(run, plan.session, plan.model, names, feed, options, buffers)
        if not plan.overridden:
            self._watcher.record(plan.session, feed)
        elif execution().record:
            warnings.warn(f"runs that replace the initializer {plan.overridden[0]!r} are not recorded", stacklevel=3)
        if not self._stored_inputs:
            plan.model = None
        return outputs

    def _plan_for(self, feed: Feed) -> Plan:
        overridden = [name for name in self._stored_inputs if name in feed] if isinstance(feed, Mapping) else []
        plan = self._other_plan if overridden else self._plan
        if plan.overridden != overridden:
            model = self._with_inputs(overridden)
            self._other_plan = plan = Plan(overridden, _core.compile(model, for_core(self._options), False), model)
        return plan

    def _with_inputs(self, overridden: list[str]) -> _core.Model:
        if self._plan.model is None:
            raise UsageError("the model has no stored inputs")
        return _core.reload(self._plan.model, _core.load_options(overridden, reloadable=True))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, feed, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`. The error is empty if the run succeeds."""
        feed = dict(input_feed)

        def run() -> None:
            try:
                outputs, problem = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error)
            callback(outputs, user_data, problem)

        # The pool logs what a done callback raises, which would otherwise be lost.
        workers_of(os.getpid()).submit(run).add_done_callback(lambda future: future.result())

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(run_options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        ports = self._with_inputs(self._stored_inputs).inputs if self._stored_inputs else []
        return [node_arg(port) for port in ports if port.name in self._stored_inputs]

    def get_modelmeta(self) -> _core.Metadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options._copy()

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """There is no second provider to fall back to."""

    enable_fallback = disable_fallback

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_ns

    def end_profiling(self) -> str:
        """Writes the profile, and returns the file's name; or nothing, if there is no profile."""
        profiler, self._profiler = self._profiler, None
        return profiler.finish() if profiler else ""

    def __getstate__(self) -> Any:
        return self._source, self._sess_options

    def __setstate__(self, state: Any) -> None:
        self._open(*state)
