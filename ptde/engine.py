"""Cut genes into chunks and run them on threads.

Several chunks run at once, so that the NumPy stages of one overlap the kernel of the others.
Where there are too few genes for that, the kernel gets the spare threads.
"""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from ptde import _core
from ptde.chunk import Columns, Comparison, LazyDesigns, fit_fold, gather, run_chunk
from ptde.counts import Counts, Positions
from ptde.families import KERNEL_FAMILIES
from ptde.folds import FAILED
from ptde.lineages import Lineage

# The kernel fits this many genes at once.
_BLOCK = 16
CHUNK_GENES = 256
# A chunk below this size pays more for NumPy's calls than overlapping them saves.
_LEAST_CHUNK_GENES = 64
# Counts or null statistics held by one chunk, and by all running chunks.
_CHUNK_VALUES = 1 << 22
_RUNNING_VALUES = 1 << 25

Report = Callable[[int], object]
Work = Callable[[Report], Columns]


@dataclass(frozen=True)
class Settings:
    """What all lineages of a call share."""

    family: str
    n_subsamples: int
    seed: int
    keep_null: bool
    n_threads: int


@dataclass(frozen=True, eq=False)
class Folds:
    """The fold of each gene of the counts, and one lineage as inferred without a given fold."""

    numbers: NDArray[np.intp]
    lineage: Callable[[int], Lineage]


def run_lineage(
    counts: Counts,
    genes: Positions,
    lineage: Lineage,
    folds: Folds | None,
    size_factors: NDArray[np.float64],
    settings: Settings,
    report: Report,
) -> Columns:
    """Test genes along one lineage. `report` receives numbers of finished null fits."""
    held_out = None if folds is None else _fit_folds(counts, genes, folds, size_factors, settings)
    comparison = _comparison(lineage, size_factors, settings)
    return _run_comparison(
        counts, genes, lineage.cells, comparison, held_out, settings.n_threads, report
    )


def _comparison(
    lineage: Lineage, size_factors: NDArray[np.float64], settings: Settings
) -> Comparison:
    family, count, seed = settings.family, settings.n_subsamples, settings.seed
    models = [lineage.model(name, size_factors) for name in KERNEL_FAMILIES[family]]
    designs = partial(_designs, models, settings.n_threads)
    null = designs(partial(lineage.null_draw, seed), count) if count else None
    all_cells = LazyDesigns(partial(designs, partial(lineage.all_cell_draw, seed), count))
    observed = designs(lineage.observed_draw, 1)
    return Comparison(lineage.axis, family, observed, null, all_cells, count, settings.keep_null)


def _designs(
    models: list[_core.Model], n_threads: int, draw: Callable[[int], _core.Draw], count: int
) -> dict[str, _core.Designs]:
    first, *others = models
    laid_out = _core.Designs(first, draw, count, n_threads if count > 1 else 1)
    by_family = {first.family: laid_out}
    # Layouts do not depend on the family, so they are shared.
    for model in others:
        by_family[model.family] = copy.copy(laid_out)
        by_family[model.family].model = model
    return by_family


def _fit_folds(
    counts: Counts,
    genes: Positions,
    folds: Folds,
    size_factors: NDArray[np.float64],
    settings: Settings,
) -> Columns:
    """Fit each gene that has a fold along that fold's pseudotime."""
    numbers = folds.numbers[genes]
    chunks: list[Positions] = []
    for number in np.unique(numbers[numbers >= 0]):
        rows = np.flatnonzero(numbers == number)
        chunks += [rows[part] for part in plan_chunks(len(rows), counts.shape[0], 1)[0]]
    n_workers = plan_chunks(max(1, sum(map(len, chunks))), counts.shape[0], settings.n_threads)[1]

    @lru_cache(maxsize=1)
    def along(number: int) -> tuple[Positions, Comparison]:
        lineage = folds.lineage(number)
        return lineage.cells, _comparison(lineage, size_factors, replace(settings, n_subsamples=0))

    def work(rows: Positions, block: NDArray[np.floating]) -> Work:
        cells, comparison = along(int(numbers[rows[0]]))
        return lambda _: fit_fold(block, cells, comparison, settings.n_threads // n_workers)

    works = map(work, chunks, counts.gene_blocks([genes[rows] for rows in chunks]))
    failed = np.flatnonzero(numbers == FAILED)
    untested = failed, {"status": np.full(len(failed), "no pseudotime without it", object)}
    with closing(_on_threads(works, n_workers, lambda _: None)) as done:
        return gather([untested, *((chunks[index], part) for index, part in done)], len(genes))


def _run_comparison(
    counts: Counts,
    genes: Positions,
    cells: Positions,
    comparison: Comparison,
    held_out: Columns | None,
    n_threads: int,
    report: Report,
) -> Columns:
    chunks, n_workers = plan_chunks(
        len(genes), max(counts.shape[0], comparison.n_subsamples), n_threads
    )
    every_cell = len(cells) == counts.shape[0]
    blocks = counts.gene_blocks([genes[rows] for rows in chunks], None if every_cell else cells)

    def work(rows: Positions, block: NDArray[np.floating]) -> Work:
        own = None if held_out is None else {name: held_out[name][rows] for name in held_out}
        return partial(run_chunk, block, comparison, own, n_threads // n_workers)

    works = map(work, chunks, blocks)
    with closing(_on_threads(works, n_workers, report)) as done:
        return gather(((chunks[index], columns) for index, columns in done), len(genes))


def plan_chunks(n_genes: int, values_per_gene: int, n_threads: int) -> tuple[list[Positions], int]:
    """Return chunks of nearly equal size, and how many to run at once: a divisor of n_threads."""
    size = max(_BLOCK, min(CHUNK_GENES, _CHUNK_VALUES // values_per_gene) // _BLOCK * _BLOCK)
    most = min(
        n_threads,
        n_genes // min(size, _LEAST_CHUNK_GENES),
        _RUNNING_VALUES // (size * values_per_gene),
    )
    n_workers = max(count for count in range(1, max(most, 1) + 1) if n_threads % count == 0)
    n_blocks = math.ceil(n_genes / _BLOCK)
    n_chunks = min(n_blocks, n_workers * math.ceil(n_genes / (size * n_workers)))
    edges = np.arange(1, n_chunks) * n_blocks // n_chunks * _BLOCK
    return np.split(np.arange(n_genes), edges), n_workers


def _on_threads(
    works: Iterator[Work], n_workers: int, report: Report
) -> Generator[tuple[int, Columns], None, None]:
    """Yield each work's position and result, reading the next only when a worker is free."""
    if n_workers == 1:
        yield from enumerate(work(report) for work in works)
        return
    stopping, lock = threading.Event(), threading.Lock()

    def report_or_stop(n_fits: int) -> None:
        if stopping.is_set():
            raise CancelledError
        with lock:
            report(n_fits)

    running: dict[Future[Columns], int] = {}

    def drain(limit: int) -> Iterator[tuple[int, Columns]]:
        while len(running) > limit:
            # The timeout lets Ctrl-C through on every platform.
            for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    with ThreadPoolExecutor(n_workers) as pool:
        try:
            for index, work in enumerate(works):
                running[pool.submit(work, report_or_stop)] = index
                yield from drain(n_workers - 1)
            yield from drain(0)
        finally:
            stopping.set()
