"""Cut genes into chunks and run them on threads.

Several chunks run at once, so that the NumPy stages of one overlap the kernel of the others.
Where there are too few genes for that, the kernel gets the spare threads.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ptde import _core
from ptde.chunk import Columns, Comparison, gather, run_chunk
from ptde.counts import Counts, Positions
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


def run_lineage(
    counts: Counts,
    genes: Positions,
    lineage: Lineage,
    offset: NDArray[np.float64],
    settings: Settings,
    report: Report,
) -> Columns:
    """Test genes along one lineage. `report` receives numbers of finished null fits."""
    model = _core.Model(offset, family=settings.family)
    null = None
    if settings.n_subsamples:
        draw = partial(lineage.null_draw, settings.seed)
        null = _core.Designs(model, draw, settings.n_subsamples, settings.n_threads)
    observed = _core.Designs(model, lineage.observed_draw, 1)
    comparison = Comparison(lineage.axis, observed, null, settings.n_subsamples, settings.keep_null)
    return _run_comparison(counts, genes, lineage.cells, comparison, settings.n_threads, report)


def _run_comparison(
    counts: Counts,
    genes: Positions,
    cells: Positions,
    comparison: Comparison,
    n_threads: int,
    report: Report,
) -> Columns:
    chunks, n_workers = plan_chunks(
        len(genes), max(counts.shape[0], comparison.n_subsamples), n_threads
    )
    every_cell = len(cells) == counts.shape[0]
    blocks = counts.gene_blocks([genes[rows] for rows in chunks], None if every_cell else cells)
    works = (partial(run_chunk, block, comparison, n_threads // n_workers) for block in blocks)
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
