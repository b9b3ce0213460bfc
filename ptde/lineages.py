"""One lineage's cells and times, and the observed and permuted draws made from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ptde import _core
from ptde.knots import Floats, KnotRule, distinct_values, rescale
from ptde.strata import SUBSAMPLE_FRACTION, Strata, draw_cells

MIN_CELLS = 10
_POINTS_PER_INTERVAL = 40
MIN_SUBSAMPLE_CELLS = int(SUBSAMPLE_FRACTION * MIN_CELLS)


@dataclass(frozen=True, eq=False)
class Axis:
    """A lineage's range in the user's units, and its knots on [0, 1]."""

    start: float
    end: float
    knots: Floats
    placement: str
    # Times on [0, 1] at which curves are summarised: the points of a fine grid that have cells.
    occupied: Floats

    @classmethod
    def of(cls, start: float, end: float, knots: Floats, placement: str, time: Floats) -> Axis:
        """Make the axis of cells at these rescaled times."""
        steps = np.linspace(0, len(knots) - 1, (len(knots) - 1) * _POINTS_PER_INTERVAL + 1)
        grid = np.interp(steps, np.arange(len(knots)), knots)
        position = np.interp(time, knots, np.arange(len(knots))) * _POINTS_PER_INTERVAL
        held = np.bincount(np.rint(position).astype(np.intp), minlength=len(grid)) > 0
        return cls(start, end, knots, placement, grid[held])

    def to_user(self, time: Floats) -> Floats:
        """Map times on [0, 1] to the user's units."""
        return self.start * (1 - time) + self.end * time

    def from_user(self, time: Floats) -> Floats:
        """Map times in the user's units to [0, 1]."""
        return (time - self.start) / (self.end - self.start)


@dataclass(frozen=True, eq=False)
class Lineage:
    """The cells of one lineage, as rows of the counts, with their times on [0, 1]."""

    name: Any
    cells: NDArray[np.intp]
    time: Floats
    axis: Axis
    rule: KnotRule
    # All cells x subsamples; None to subsample `time` itself.
    subsamples: NDArray[np.floating] | None
    # The stratum of each of `cells`, for subsampling `time`.
    strata: Strata | None = None

    def observed_draw(self, _index: int = 0) -> _core.Draw:
        """Return every cell at its own time."""
        return _core.Draw(np.arange(len(self.cells), dtype=np.int32), self.time, self.axis.knots)

    def null_draw(self, seed: int, index: int) -> _core.Draw:
        """Return one subsample with its times permuted, whichever others are drawn."""
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index,)))
        while True:
            rows, time = self._permuted(rng, index)
            time = rescale(time)
            # Drawn again where a subsample misses one of very few distinct times.
            if placed := self.rule.place(time):
                return _core.Draw(rows.astype(np.int32), time, placed[0])

    def _permuted(self, rng: np.random.Generator, index: int) -> tuple[NDArray[Any], Floats]:
        if self.subsamples is None:
            chosen = draw_cells(rng, len(self.cells), SUBSAMPLE_FRACTION, self.strata)
            return np.sort(chosen), self.time[chosen]
        time = self.subsamples[:, index][self.cells]
        rows = np.isfinite(time).nonzero()[0]
        return rows, rng.permutation(time[rows].astype(np.float64, copy=False))


def make_lineage(
    name: Any,
    pseudotime: Floats,
    usable: NDArray[np.bool_],
    rule: KnotRule,
    subsamples: pd.DataFrame | None = None,
    strata: Strata | None = None,
) -> Lineage:
    """Check one column of pseudotime, and its subsamples, and place its knots."""
    cells = np.flatnonzero(np.isfinite(pseudotime) & usable)
    time = pseudotime[cells]
    check_times(time, MIN_CELLS, f"Lineage {name!r}")
    start, end = float(time.min()), float(time.max())
    rule, time = rule.within(start, end), rescale(time)
    placed = rule.place(time)
    assert placed is not None
    values = None
    if subsamples is not None:
        values = subsamples.to_numpy()
        for label, column in zip(subsamples.columns, values.T, strict=True):
            own = column[cells]
            what = f"In lineage {name!r}, subsample {label}"
            check_times(own[np.isfinite(own)], MIN_SUBSAMPLE_CELLS, what)
    return Lineage(
        name,
        cells,
        time,
        Axis.of(start, end, *placed, time),
        rule,
        values,
        None if strata is None else strata[cells],
    )


def fold_lineage(
    lineage: Lineage, pseudotime: NDArray[np.floating], usable: NDArray[np.bool_]
) -> Lineage:
    """Make a lineage's counterpart on a fold's pseudotime, which may hold other cells."""
    cells = np.flatnonzero(np.isfinite(pseudotime) & usable)
    time = pseudotime[cells].astype(np.float64)
    check_times(time, MIN_CELLS, f"In lineage {lineage.name!r}, a gene fold")
    time = rescale(time)
    placed = lineage.rule.place(time)
    assert placed is not None
    return Lineage(lineage.name, cells, time, Axis.of(0.0, 1.0, *placed, time), lineage.rule, None)


def check_times(time: NDArray[np.floating], least_cells: int, what: str) -> None:
    """Raise unless a curve can be fitted to these finite times."""
    if len(time) < least_cells:
        raise ValueError(
            f"{what} has {len(time)} cells with counts and a finite pseudotime; "
            f"it needs at least {least_cells}."
        )
    n_distinct = len(distinct_values(np.sort(rescale(time.astype(np.float64, copy=False)))))
    if n_distinct < _core.MIN_KNOTS:
        raise ValueError(
            f"{what} has {n_distinct} distinct pseudotime value{'s' * (n_distinct > 1)}; "
            f"a curve needs at least {_core.MIN_KNOTS}."
        )
