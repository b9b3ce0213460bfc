"""Read a text table of numbers, with names down its side and across its top, in blocks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptde.io.cells import CELL_HEADER
from ptde.io.genes import GENE_HEADER
from ptde.io.numbers import MISSING, Numbers, is_number
from ptde.io.text import Layout, counts_rows, is_blank, split

_BLOCK_VALUES = 1 << 19
_TOTALS = {"total", "totals", "sum", "grand total"}


class Grid:
    """The names of a table's columns and, once `blocks` is exhausted, of its rows."""

    def __init__(self, layout: Layout, decimal: str | None, *, allow_missing: bool) -> None:
        self._layout, self._allow_missing = layout, allow_missing
        self._numbers = Numbers(layout.path, layout.separator, decimal)
        self._first = 2 if _is_numbered(layout) else 1
        self.corner = layout.header[self._first - 1]
        self.columns = layout.header[self._first :]
        self.rows: list[str] = []
        mark = re.escape(layout.separator)
        field = rf'(?:"([^"]*)"|([^"{mark}]+)){mark}'
        numbered = rf"[^{mark}]*{mark}" * (self._first - 1)
        self._name = re.compile(mark * layout.margin + numbered + field)
        self._check_header()

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Yield the values, some rows at a time."""
        body = enumerate(self._layout.body(), self._layout.header_line + 1)
        filled = (each for each in body if not is_blank(each[1]))
        # One row at first, whose careful reading may settle the decimal mark for the rest.
        size, most = 1, max(1, _BLOCK_VALUES // len(self.columns))
        while block := list(islice(filled, size)):
            values = self._quickly([line for _, line in block])
            yield np.array([self._carefully(*each) for each in block]) if values is None else values
            size = min(2 * size, most)
        self._numbers.check()
        for name in (self.rows[-1], self.columns[-1]):
            if name.casefold() in _TOTALS:
                raise ValueError(f"{self._layout.path} ends with totals, {name!r}. Remove them.")

    def _check_header(self) -> None:
        path, names = self._layout.path, self.columns
        if not names:
            raise ValueError(f"{path} has one column, but needs names and then values.")
        if "" in names:
            raise ValueError(f"{path}: column {names.index('') + self._first + 1} has no name.")
        if self.corner and all(is_number(name) or name in MISSING for name in names):
            distinct = len(set(names)) == len(names)
            if not (distinct and all(name.isdigit() for name in names)):
                raise ValueError(f"{path} starts with numbers: it needs a header of names.")
        side = [row[self._first - 1] for row in self._layout.sample]
        if all(map(is_number, side)) and (len(set(side)) < len(side) or "." in "".join(side)):
            raise ValueError(
                f"{path}: the first column holds values, but must name the rows. Save it with "
                "row names, as write.csv and to_csv do by default."
            )

    def _quickly(self, block: list[str]) -> NDArray[Any] | None:
        """Parse plain rows with NumPy; None if any needs a closer look."""
        separator = self._layout.separator
        names = [found for line in block if (found := self._name.match(line))]
        if len(names) < len(block):
            return None
        text = "".join(found.string[found.end() :] for found in names)
        marks = [mark for mark in ".," if mark != separator and mark in text]
        if not all(map(self._numbers.settled, marks)) and not self._plain_points(marks):
            return None
        if "," in marks:
            text = text.replace(",", ".")
        if self._allow_missing:
            text = _with_nan(text, separator)
        # Whole numbers parse faster.
        for dtype in (np.float64,) if marks else (np.int64, np.float64):
            with suppress(ValueError):
                rows = text.removesuffix("\n").split("\n")
                values = np.loadtxt(rows, dtype, None, separator, quotechar='"', ndmin=2)
                complete = self._allow_missing or np.isfinite(values).all()
                if complete and values.shape == (len(block), len(self.columns)):
                    self.rows += [(found[1] or found[2] or "").strip() for found in names]
                    return values
        return None

    def _plain_points(self, marks: list[str]) -> bool:
        """Tell whether points have been seen before, where they can only be decimal."""
        usual = self._layout.separator != ";" and self._numbers.decimal != ","
        return marks == ["."] and usual and self._numbers.has_seen(".")

    def _carefully(self, line: int, text: str) -> list[float]:
        layout = self._layout
        _, fields = next(split(layout.path, [text], layout.separator, line - 1))
        name, *texts = layout.fitted(line, fields)[self._first - 1 :]
        if not name:
            raise ValueError(f"{layout.path}, line {line} has no name in its first column.")
        known: dict[str, float] = {}
        for each, column in zip(texts, self.columns, strict=True):
            if each in known:
                continue
            known[each] = self._numbers.parse(each, line, column)
            if not (self._allow_missing or np.isfinite(known[each])):
                raise ValueError(
                    f"{layout.path}, line {line}, column {column!r}: {each!r} is missing or "
                    "infinite, but every cell needs a value for every gene."
                )
        self.rows.append(name)
        return [known[each] for each in texts]


def _with_nan(text: str, separator: str) -> str:
    text = ("\n" + text.removesuffix("\n") + "\n").replace("NA", "nan")
    for before, after in [(separator, separator)] * 2 + [("\n", separator), (separator, "\n")]:
        text = text.replace(before + after, f"{before}nan{after}")
    return text[1:]


def _is_numbered(layout: Layout) -> bool:
    """Tell whether row numbers come before the column of names."""
    rows = layout.sample
    if layout.header[0] or any(len(row) < 3 for row in rows):
        return False
    named = not any(is_number(row[1]) or row[1] in MISSING for row in rows)
    headed = any(pattern.fullmatch(layout.header[1]) for pattern in (CELL_HEADER, GENE_HEADER))
    return (named or headed) and counts_rows([row[0] for row in rows])
