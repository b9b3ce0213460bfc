"""Negative binomial counts along a known trajectory, with the truth that made them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_LINEAGES = {"line": 1, "cycle": 1, "fork": 2, "three-way": 3}
_THETA = {"low": 10.0, "medium": 2.0, "high": 0.5}
# Each shape maps progress u in [0, 1] and the time of the gene's event to a level in [0, 1].
_SHAPES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "monotone": lambda u, time: u,
    "switch": lambda u, time: 1 / (1 + np.exp(-25 * (u - time))),
    "transient": lambda u, time: np.exp(-40 * (u - time) ** 2),
}
_BRANCH_TIME = 1 / 3
_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Simulation:
    """Simulated counts and the truth behind them.

    Attributes
    ----------
    counts
        Cells x genes: a DataFrame, or a CSR matrix with ``sparse=True``.
    pseudotime
        Cells x lineages, in [0, 1]; NaN outside a lineage. Lineages share their first third.
    size_factors
        Each cell's depth, with geometric mean 1.
    donors
        Each cell's donor.
    truth
        A row a gene: ``changing``; ``shape`` (``"flat"`` if not changing); ``log2_effect``, the
        signed height of the change; ``time`` of a switch or peak, as a share of the stretch over
        which the gene changes; ``lineage``, the only one in which it changes, or ``"all"``;
        ``mean``, its level midway through the change on the log scale; and ``theta``.
    """

    counts: Any
    pseudotime: pd.DataFrame
    size_factors: pd.Series
    donors: pd.Series
    truth: pd.DataFrame


def simulate(
    n_cells: int = 500,
    n_genes: int = 200,
    *,
    topology: str = "line",
    changing: float = 0.2,
    rising: float = 0.5,
    shapes: str | Sequence[str] = tuple(_SHAPES),
    log2_effect: float | tuple[float, float] = (1.0, 3.0),
    mean: float = 5.0,
    mean_sd: float = 1.0,
    dispersion: str | float = "medium",
    dropout: float = 0.0,
    depth_drift: float = 1.0,
    depth_sd: float = 0.3,
    n_donors: int = 1,
    donor_sd: float = 0.3,
    sparse: bool = False,
    rng: int | np.random.Generator = 0,
) -> Simulation:
    """Simulate counts along a trajectory.

    Parameters
    ----------
    n_cells, n_genes
        The size of the matrix.
    topology
        ``"line"``, ``"fork"``, ``"three-way"`` or ``"cycle"``. Where there are branches, half of
        the changing genes change in one branch only.
    changing, rising
        The share of genes that change, and the share of those that go up rather than down.
    shapes
        Any of ``"monotone"``, ``"switch"`` and ``"transient"``, used in equal numbers.
    log2_effect
        The height of a change, or a range from which heights are drawn.
    mean, mean_sd
        The median of the genes' means, and the standard deviation of their logarithms.
        About 50 is like Smart-seq, and 0.1 like a whole 10x matrix.
    dispersion
        ``"low"``, ``"medium"`` or ``"high"`` (theta of 10, 2 and 0.5), or 1 / theta itself.
        The variance is mu + mu^2 / theta, so 0 gives Poisson counts.
    dropout
        The chance that a value whose expectation is ``mean`` is lost. Its odds fall as 1 / mu.
    depth_drift, depth_sd
        Depth at the end over depth at the start (on a cycle, at the far side), and the standard
        deviation of log depth about that trend.
    n_donors, donor_sd
        Donors cover overlapping stretches of pseudotime. Each has its own level of each gene,
        with this standard deviation on the log scale.
    sparse
        Return the same counts as a CSR matrix, without ever holding them dense.
    rng
        A seed or a numpy Generator.
    """
    shapes = [shapes] if isinstance(shapes, str) else list(shapes)
    _check_choices("topology", [topology], _LINEAGES)
    _check_choices("shapes", shapes, _SHAPES)
    _check_sizes(n_cells=n_cells, n_genes=n_genes, n_donors=n_donors)
    _check("from 0 to 1", lambda x: 0 <= x <= 1, changing=changing, rising=rising)
    _check("at least 0 and under 1", lambda x: 0 <= x < 1, dropout=dropout)
    _check("positive", lambda x: 0 < x < np.inf, mean=mean, depth_drift=depth_drift)
    _check("0 or more", _not_negative, mean_sd=mean_sd, depth_sd=depth_sd, donor_sd=donor_sd)
    low, high = np.sort(np.broadcast_to(log2_effect, 2))
    for height in low, high:
        _check("0 or more", _not_negative, log2_effect=height)
    theta = _theta(dispersion)
    rng = np.random.default_rng(rng)

    time = rng.uniform(size=n_cells)
    pseudotime = _assign_lineages(time, _LINEAGES[topology], rng)
    truth = _draw_changes(n_genes, changing, rising, shapes, (low, high), pseudotime.columns, rng)
    truth = truth.assign(mean=mean * rng.lognormal(0, mean_sd, n_genes), theta=theta)
    cyclic = topology == "cycle"
    log_depth = np.log(depth_drift) * (_out_and_back(time) if cyclic else time)
    log_depth += rng.normal(0, depth_sd, n_cells)
    depth = np.exp(log_depth - log_depth.mean())
    donor = np.argsort(np.argsort(time + rng.normal(0, 0.2, n_cells))) * n_donors // n_cells
    donor_levels = rng.lognormal(0, donor_sd * (n_donors > 1), (n_donors, n_genes))
    levels = donor_levels * truth["mean"].to_numpy()
    changed = np.flatnonzero(truth["changing"])
    phases = rng.uniform(size=changed.size) if cyclic else None

    blocks: list[Any] = []
    step = max(1, _BLOCK_VALUES // n_genes)
    for start in range(0, n_cells, step):
        rows = slice(start, start + step)
        mu = depth[rows, None] * levels[donor[rows]]
        mu[:, changed] *= _fold_changes(pseudotime.iloc[rows], truth.iloc[changed], phases)
        block = _draw_counts(mu, theta, mean * dropout / (1 - dropout), rng)
        blocks.append(scipy.sparse.csr_matrix(block) if sparse else block)

    cells = pseudotime.index
    return Simulation(
        counts=scipy.sparse.vstack(blocks, format="csr")
        if sparse
        else pd.DataFrame(np.vstack(blocks), index=cells, columns=truth.index),
        pseudotime=pseudotime,
        size_factors=pd.Series(depth, index=cells, name="size_factor"),
        donors=pd.Series(_names("donor", n_donors)[donor], index=cells, dtype="category"),
        truth=truth,
    )


def _assign_lineages(time: Floats, n_lineages: int, rng: np.random.Generator) -> pd.DataFrame:
    branch = rng.integers(n_lineages, size=(time.size, 1))
    member = (time[:, None] < _BRANCH_TIME) | (branch == np.arange(n_lineages))
    return pd.DataFrame(
        np.where(member, time[:, None], np.nan),
        index=_names("cell", time.size),
        columns=_names("lineage", n_lineages),
    )


def _draw_changes(
    n_genes: int,
    changing: float,
    rising: float,
    shapes: list[str],
    heights: tuple[float, float],
    lineages: pd.Index,
    rng: np.random.Generator,
) -> pd.DataFrame:
    n = round(changing * n_genes)
    sign = np.where(rng.permutation(n) < round(rising * n), 1, -1)
    shape = rng.permutation(np.resize(shapes, n))
    in_one_branch = (rng.permutation(n) < n // 2) & (len(lineages) > 1)
    genes = _names("gene", n_genes)
    changes = pd.DataFrame(
        {
            "shape": shape,
            "log2_effect": sign * rng.uniform(*heights, n),
            "time": np.where(shape == "monotone", np.nan, rng.uniform(0.25, 0.75, n)),
            "lineage": np.where(in_one_branch, rng.choice(lineages.to_list(), n), "all"),
        },
        index=genes[rng.choice(n_genes, n, replace=False)],
    )
    truth = changes.reindex(genes).fillna({"shape": "flat", "log2_effect": 0.0})
    truth.insert(0, "changing", truth["log2_effect"] != 0)
    return truth


def _fold_changes(pseudotime: pd.DataFrame, genes: pd.DataFrame, phases: Floats | None) -> Floats:
    """Each changing gene's expectation over its ``mean``, cells x genes."""
    along = (pseudotime.fillna(0) - _BRANCH_TIME).clip(lower=0) / (1 - _BRANCH_TIME)
    along["all"] = pseudotime.max(axis=1)
    progress = along[genes["lineage"].to_list()].to_numpy(dtype=float)
    if phases is not None:
        progress = _out_and_back(progress - phases)
    level = np.empty_like(progress)
    for name, shape in _SHAPES.items():
        these = (genes["shape"] == name).to_numpy()
        level[:, these] = shape(progress[:, these], genes["time"].to_numpy()[these])
    return np.exp2(genes["log2_effect"].to_numpy() * (level - 0.5))


def _out_and_back(time: Floats) -> Floats:
    """Go smoothly from 0 to 1 and back in each unit of time."""
    return np.sin(np.pi * time) ** 2


def _draw_counts(
    mu: Floats, theta: float, half_lost_at: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    counts = rng.poisson(mu if np.isinf(theta) else rng.gamma(theta, mu / theta))
    if half_lost_at:
        counts[rng.uniform(size=mu.shape) < half_lost_at / (half_lost_at + mu)] = 0
    return counts


def _names(kind: str, n: int) -> pd.Index:
    return pd.Index([f"{kind}{i + 1}" for i in range(n)], name=kind)


def _theta(dispersion: str | float) -> float:
    if isinstance(dispersion, str):
        _check_choices("dispersion", [dispersion], _THETA)
        return _THETA[dispersion]
    _check("0 or more", _not_negative, dispersion=dispersion)
    return 1 / dispersion if dispersion else np.inf


def _not_negative(value: float) -> bool:
    return 0 <= value < np.inf


def _check_sizes(**values: int) -> None:
    _check("a whole number from 1 up", lambda x: isinstance(x, Integral) and int(x) > 0, **values)


def _check_choices(name: str, values: list[str], choices: Collection[str]) -> None:
    if not values or not set(values) <= set(choices):
        raise ValueError(f"{name} must be among {list(choices)}; got {values}.")


def _check(wanted: str, holds: Callable[[Any], bool], **values: float) -> None:
    for name, value in values.items():
        if not holds(value):
            raise ValueError(f"{name} must be {wanted}; got {value}.")
