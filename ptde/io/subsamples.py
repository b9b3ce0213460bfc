"""Read one lineage's subsample pseudotimes, wide or long."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ptde.io.cells import CELL_HEADER
from ptde.io.grid import Grid
from ptde.io.numbers import MISSING, Numbers
from ptde.io.text import Layout, find_layout


def read_subsamples(path: str | Path, *, decimal: str | None = None) -> pd.DataFrame:
    """Return cells x subsamples, with NaN where a cell was left out.

    A wide file is laid out like that. A long one has the columns `cell` and `pseudotime`, and
    one more that names the subsample.
    """
    layout = find_layout(Path(path))
    names = [name.casefold() for name in layout.header]
    if names.count("pseudotime") == 1 and (sum(map(bool, names)) <= 3 or "subsample" in names):
        return _widened(layout.path, _long_table(layout, names, decimal))
    grid = Grid(layout, decimal, allow_missing=True)
    values = np.concatenate(list(grid.blocks()), dtype=np.float64)
    return pd.DataFrame(values, grid.rows, grid.columns, copy=False)


def _long_table(layout: Layout, names: list[str], decimal: str | None) -> pd.DataFrame:
    """Return the cell, subsample and pseudotime of each row."""
    cell = [i for i, name in enumerate(names) if CELL_HEADER.fullmatch(name)]
    time = names.index("pseudotime")
    other = [i for i, name in enumerate(names) if name and i not in (*cell, time)]
    other = [i for i in other if names[i] == "subsample"] or other
    if len(cell) != 1 or len(other) != 1:
        raise ValueError(
            f"{layout.path}: a long table needs the columns subsample, cell and pseudotime, as "
            'from R\'s dplyr::bind_rows(sub.tbl, .id = "subsample").'
        )
    order = [*cell, *other, time]
    if layout.separator in ",\t" and not layout.margin and decimal != ",":
        # Such files run to millions of rows. One that is not plain gets the careful reader.
        missing: Any = {time: sorted(MISSING)}
        types: Any = {cell[0]: str, other[0]: str, time: np.float64}
        with suppress(ValueError):
            table = pd.read_csv(
                layout.path,
                sep=layout.separator,
                skiprows=layout.header_line,
                header=None,
                dtype=types,
                na_values=missing,
                keep_default_na=False,
            )
            if table.shape[1] == len(names) and all(_are_plain(table[i]) for i in order[:2]):
                return table.iloc[:, order]
    table = layout.table().iloc[:, order]
    if (unnamed := (table.iloc[:, :2] == "").any(axis=1)).any():
        raise ValueError(f"{layout.path}, line {unnamed.idxmax()} lacks its cell or subsample.")
    times = Numbers(layout.path, layout.separator, decimal).parse_column(table.iloc[:, 2])
    return table.iloc[:, :2].assign(pseudotime=times)


def _are_plain(names: pd.Series[Any]) -> bool:
    return not names.hasnans and all(each and each == each.strip() for each in names.unique())


def _widened(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    (rows, cells), (columns, subsamples) = (pd.factorize(table.iloc[:, i]) for i in (0, 1))
    seen = np.zeros((len(cells), len(subsamples)), dtype=bool)
    seen[rows, columns] = True
    if seen.sum() < len(table):
        cell, subsample = table[table.iloc[:, :2].duplicated()].iloc[0, :2]
        raise ValueError(f"{path}: subsample {subsample!r} repeats the cell {cell!r}.")
    values = np.full(seen.shape, np.nan)
    values[rows, columns] = table.iloc[:, 2]
    return pd.DataFrame(values, list(cells), list(subsamples), copy=False)
