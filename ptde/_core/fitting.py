"""Fit genes to designs: carefully for the observed data, and quickly for the null."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptde._core import arrange, batch, builds
from ptde._core.design import Designs, Model
from ptde._core.spline import Array
from ptde._core.task import Field, Search

Progress = Callable[[int], object]

_QUICK = {"search": Search.FROM_SCAN, "brief": True, "max_passes": 50, "tolerance": 0.005}
_CAREFUL = {"search": Search.FROM_SCAN, "brief": False, "max_passes": 400, "tolerance": 1e-6}
_RETRY = {**_QUICK, "max_passes": 400}
_FLAT = {**_CAREFUL, "max_passes": 60, "tolerance": 1e-3}


@dataclass(frozen=True)
class Fit:
    """Fully converged fits; each array has a row for each gene."""

    statistic: Array
    rank: Array
    edf: Array
    theta: Array
    aic: Array
    criterion: Array  # the REML criterion, up to a constant
    smoothing: Array  # 1/λ
    fixed_statistics: Array  # the statistic of p_fixed, with each sign of its last term
    coefficients: Array  # η at the knots: no offset, the first level, covariates at zero
    covariance: Array
    converged: NDArray[np.bool_]


def _work(job: batch.Batch, n_threads: int, on_progress: Progress | None) -> None:
    """Run a batch in fresh threads.

    That leaves this thread free for Ctrl-C and progress, and gives OpenMP a new team: the old
    one would hang in a forked child.
    """
    teams = [n_threads] if batch.has_openmp else [1] * n_threads
    reported = 0
    with ThreadPoolExecutor(len(teams)) as pool:
        try:
            running = [pool.submit(job.work, size) for size in teams]
            waiting = True
            while waiting:
                waiting = bool(wait(running, timeout=0.1).not_done)
                if on_progress:
                    finished = job.n_finished
                    on_progress(finished - reported)
                    reported = finished
        finally:
            job.cancel()
    for future in running:
        future.result()


class _Packed:
    """The chosen genes, in blocks for one kernel."""

    def __init__(self, genes: "_Genes", precision: str, chosen: NDArray[np.intp]) -> None:
        self.kernel = builds.load("kernel", precision, genes.build)
        self.n_threads, self.chosen = genes.n_threads, chosen
        shape = (-(-len(chosen) // self.kernel.lanes), len(genes.values), self.kernel.lanes)
        memory = np.empty(np.prod(shape) + 16, precision)
        first = -memory.ctypes.data % 64 // memory.itemsize
        self.blocks = memory[first : first + np.prod(shape)].reshape(shape)
        self.has_fractions = np.empty(shape[0], np.uint8)
        arrange.pack_genes(genes.values, chosen, genes.shift, self.blocks, self.has_fractions)

    def run(
        self,
        designs: Designs,
        control: dict[str, Any],
        start: Array,
        on_progress: Progress | None = None,
        records: Array | None = None,
    ) -> Array:
        """Records of every fit, as gene × design × field. Given some, fill in their failures."""
        p = len(designs.model.columns) + max(len(basis.norm) for basis in designs.bases)
        size = 1 if control["brief"] else Field.COEFFICIENTS + designs.model.n_levels + (p + 1) ** 2
        start = start[self.chosen]
        if records is None:
            records = np.full((len(start), designs.count, size), np.nan)
        job = batch.Batch(
            self.kernel, designs.table, control, self.blocks, self.has_fractions, start, records
        )
        _work(job, min(self.n_threads, len(self.blocks) * designs.count), on_progress)
        return records


class _Genes:
    """Some genes' values, and their flat fits."""

    def __init__(self, values: NDArray[Any], model: Model, n_threads: int, build: str | None):
        if values.ndim != 2 or len(values) != len(model.offset):
            raise ValueError("The values need a row for each of the model's cells.")
        self.values = values if values.dtype in (np.float32, np.float64) else values.astype(float)
        self.model, self.n_threads, self.build = model, n_threads, build
        self.mean = arrange.column_means(self.values)
        self.shift = self.mean if model.family == "gaussian" else np.zeros_like(self.mean)

    @cached_property
    def double(self) -> _Packed:
        return _Packed(self, "double", np.arange(len(self.mean)))

    @cached_property
    def start(self) -> Array:
        model = self.model
        guess = np.zeros((len(self.mean), Field.COEFFICIENTS + model.n_levels + len(model.columns)))
        if model.family != "gaussian":
            level = np.log((self.mean + 1e-9) / np.exp(model.offset).mean())
            guess[:, Field.COEFFICIENTS :][:, : model.n_levels] = level[:, None]
            guess[:, Field.MEAN], guess[:, Field.DISPERSION] = self.mean, 1
        flat = self.double.run(model.flat, _FLAT, guess)[:, 0, : guess.shape[1]]
        return np.where(np.isnan(flat[:, [Field.STATISTIC]]), guess, flat)

    def careful(self, designs: Designs) -> Array:
        """Records for one design. The criterion can have several minima: keep the lowest found."""
        best = self.double.run(designs, _CAREFUL, self.start)[:, 0]
        if self.model.family != "gaussian":
            for search in (Search.FROM_LINE, Search.FROM_ROUGH):
                other = self.double.run(designs, {**_CAREFUL, "search": search}, self.start)[:, 0]
                lower = other[:, Field.CRITERION] < best[:, Field.CRITERION] - 1e-5
                better = _converged(other) & (lower | ~_converged(best))
                best[better] = other[better]
        return best


def _converged(records: Array) -> NDArray[np.bool_]:
    return np.isfinite(records[:, Field.STATISTIC])


def _curves(records: Array, designs: Designs) -> tuple[Array, Array]:
    """η at the knots, and its covariance."""
    model, at_knots = designs.model, designs.bases[0].at_knots
    x = np.column_stack([np.tile(-model.centre / model.spread, (len(at_knots), 1)), at_knots])
    p = x.shape[1]
    intercepts, beta, covariance, centre, rest = np.split(
        records[:, Field.COEFFICIENTS :], np.cumsum([model.n_levels, p, p * p, p]), axis=1
    )
    centred = x - centre[:, None]
    return (
        intercepts[:, :1] + (x * beta[:, None]).sum(axis=2),
        rest[:, :1, None] + centred @ covariance.reshape(-1, p, p) @ centred.mT,
    )


def fit(
    values: NDArray[Any], designs: Designs, n_threads: int = 1, build: str | None = None
) -> Fit:
    """Fit each column of `values` to the one design."""
    genes = _Genes(values, designs.model, n_threads, build)
    records = genes.careful(designs)
    coefficients, covariance = _curves(records, designs)
    with np.errstate(divide="ignore"):
        theta = 1 / records[:, Field.DISPERSION]
    return Fit(
        statistic=records[:, Field.STATISTIC],
        rank=records[:, Field.RANK],
        edf=records[:, Field.EDF],
        theta=np.full_like(theta, np.nan) if designs.model.family == "gaussian" else theta,
        aic=2 * (records[:, Field.EDF] + 1 - records[:, Field.LOG_LIKELIHOOD]),
        criterion=records[:, Field.CRITERION],
        smoothing=records[:, Field.SMOOTHING],
        fixed_statistics=records[:, [Field.FIXED_PLUS, Field.FIXED_MINUS]],
        coefficients=coefficients + genes.shift[:, None],
        covariance=covariance,
        converged=_converged(records),
    )


def null_statistics(
    values: NDArray[Any],
    designs: Designs,
    n_threads: int = 1,
    on_progress: Progress | None = None,
    build: str | None = None,
) -> Array:
    """The statistic of each column of `values` under each design; NaN where the fit failed.

    Fits are in single precision, and those that do not converge are made again in double.
    """
    genes = _Genes(values, designs.model, n_threads, build)
    start = genes.start
    del genes.double
    # A block takes as many passes as its slowest gene, so group genes of like information.
    order = np.argsort(genes.mean / (1 + start[:, Field.DISPERSION] * genes.mean))
    statistics = np.empty((len(start), designs.count, 1))
    quick = _Packed(genes, "single", order)
    statistics[order] = quick.run(designs, _QUICK, start, on_progress)
    failed = np.flatnonzero(np.isnan(statistics).any(axis=(1, 2)))
    if len(failed):
        again = _Packed(genes, "double", failed)
        for search in Search:
            control = {**_RETRY, "search": search}
            statistics[failed] = again.run(designs, control, start, records=statistics[failed])
    return statistics[:, :, 0]
