"""One lineage's cells and times, and the observed and permuted draws made from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ptde import _core
from ptde.knots import Floats, KnotRule, distinct_values, rescale

SUBSAMPLE_FRACTION = 0.8
MIN_CELLS = 10
_MIN_SUBSAMPLE_CELLS = int(SUBSAMPLE_FRACTION * MIN_CELLS)


@dataclass(frozen=True, eq=False)
class Axis:
    """A lineage's range in the user's units, and its knots on [0, 1]."""

    start: float
    end: float
    knots: Floats
    placement: str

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
    subsamples: Floats | None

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
            chosen = rng.permutation(len(self.cells))[: int(SUBSAMPLE_FRACTION * len(self.cells))]
            return np.sort(chosen), self.time[chosen]
        time = self.subsamples[:, index][self.cells]
        rows = np.isfinite(time).nonzero()[0]
        return rows, rng.permutation(time[rows])


def make_lineage(
    name: Any,
    pseudotime: Floats,
    usable: NDArray[np.bool_],
    rule: KnotRule,
    subsamples: pd.DataFrame | None,
) -> Lineage:
    """Check one column of pseudotime, and its subsamples, and place its knots."""
    cells = np.flatnonzero(np.isfinite(pseudotime) & usable)
    time = pseudotime[cells]
    _check_times(time, MIN_CELLS, f"Lineage {name!r}")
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
            _check_times(own[np.isfinite(own)], _MIN_SUBSAMPLE_CELLS, what)
    return Lineage(name, cells, time, Axis(start, end, *placed), rule, values)


def _check_times(time: Floats, least_cells: int, what: str) -> None:
    if len(time) < least_cells:
        raise ValueError(
            f"{what} has {len(time)} cells with counts and a finite pseudotime; "
            f"it needs at least {least_cells}."
        )
    n_distinct = len(distinct_values(np.sort(rescale(time))))
    if n_distinct < _core.MIN_KNOTS:
        raise ValueError(
            f"{what} has {n_distinct} distinct pseudotime value{'s' * (n_distinct > 1)}; "
            f"a curve needs at least {_core.MIN_KNOTS}."
        )
