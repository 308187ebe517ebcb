"""Checks a backend against the interpreter, and names the step where it goes wrong."""

from __future__ import annotations

import html
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from . import _core
from ._values import Feed, as_dict
from .loading import Source, load
from .options import Options, for_core

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Output:
    name: str
    ok: bool
    verdict: str
    evidence: str
    max_abs_error: float
    at: list[int]
    expected: float
    got: float
    relative_rms_error: float


@dataclass(frozen=True)
class Step:
    nodes: list[str]
    op: str
    backend: str
    kernel: str
    ok: bool
    verdict: str
    evidence: str
    relative_rms_error: float
    """Against the interpreter, on the step's own inputs."""
    checked: bool
    """Whether it was held to a bound by code other than its own."""
    sensitivity: float | None
    """The smallest relative fault that would fail."""


@dataclass(frozen=True)
class Fault(Step):
    cause: str | None
    """"kernel" or "rewrite", where either could be shown to be at fault."""
    workaround: str | None


def picked(kind: type[Output] | type[Step], entry: dict[str, Any]) -> dict[str, Any]:
    # JSON spells NaN and the infinities as strings.
    entry = entry.get("local", {}) | entry
    return {
        field.name: float(entry[field.name]) if field.type == "float" else entry[field.name] for field in fields(kind)
    }


class Report:
    """True if no output and no step fails. `details` has the keys of `twinrun verify --json`."""

    def __init__(self, document: str, text: str, page: str, generated_inputs: Sequence[str] = ()) -> None:
        self.details: dict[str, Any] = json.loads(document)
        self.ok: bool = self.details["ok"]
        self.outputs = [Output(**picked(Output, output)) for output in self.details["outputs"]]
        self.steps = [Step(**picked(Step, step)) for step in self.details["steps"]]
        wrong = self.details["first_wrong"]
        self.first_wrong = Fault(**picked(Fault, wrong)) if wrong else None
        self.generated_inputs = list(generated_inputs)
        self.html = page
        """One self-contained page."""
        self._notice = f"Generated the inputs {self.generated_inputs}.\n" if generated_inputs else ""
        self._text = text.rstrip()

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self._notice + self._text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        frame = f'<iframe sandbox srcdoc="{html.escape(self.html)}" style="width: 100%; height: 30em"></iframe>'
        summary = f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(repr(self))}</pre>'
        return f"{summary}<details><summary>The whole report</summary>{frame}</details>"


def generate_inputs(
    model: Source,
    given: Feed | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """`given`, and random values for the inputs that it leaves out, as the command makes them."""
    given = {} if given is None else as_dict(given)
    return given | _core.generate_inputs(load(model), given, shapes or {}, dims or {}, ranges or {}, seed)


def verify(
    model: Source,
    inputs: Feed | None = None,
    *,
    reference: str = "interpreter",
    steps: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[Options],
) -> Report:
    """Compares `backend` with `reference`. Inputs that are not given are generated.

    Every step is checked. With `steps`, the report shows them too.
    """
    loaded = load(model)
    feed = generate_inputs(loaded, inputs, seed=options.get("seed", 0))
    forms = _core.verify(loaded, feed, _core.verify_options(for_core(options), reference, rtol, atol, steps))
    return Report(*forms, [name for name in feed if inputs is None or name not in inputs])


class Verifier:
    """As `verify`, but compiled once for many sets of inputs."""

    def __init__(
        self,
        model: Source,
        *,
        reference: str = "interpreter",
        steps: bool = False,
        rtol: float | None = None,
        atol: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        loaded = load(model)
        self.inputs = loaded.inputs
        self._verifier = _core.Verifier(loaded, _core.verify_options(for_core(options), reference, rtol, atol, steps))

    def run(self, inputs: Feed) -> Report:
        return Report(*self._verifier.run(inputs))
