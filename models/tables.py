"""Prints the tables of the zoo's tools."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table


def print_table(left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints `rows` under the left-aligned headings `left` and the right-aligned headings `right`."""
    table = Table(*left, box=None, pad_edge=False)
    for heading in right:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*row)
    # Wide enough that no figure is ever cut short to fit.
    Console(width=1000, markup=False, highlight=False).print(table)
