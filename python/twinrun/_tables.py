"""Results that read well in a terminal and in a notebook. Text from a model stays text in both."""

import html
from abc import ABC, abstractmethod


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class Tabular(ABC):
    @abstractmethod
    def _summary(self) -> str: ...

    @abstractmethod
    def _rows(self) -> list[list[str]]:
        """The headings come first."""

    def __repr__(self) -> str:
        rows = [list(map(printable, row)) for row in self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, printable(self._summary())])

    def _repr_html_(self) -> str:
        def line(tag: str, row: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in row) + "</tr>"

        headings, *rows = self._rows()
        body = line("th", headings) + "".join(line("td", row) for row in rows)
        # The classes keep a notebook from typesetting what stands between dollar signs.
        summary = html.escape(printable(self._summary()))
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{body}</table><p>{summary}</p></div>'
