"""Places from which to search for the posterior's modes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptde.ouija.model import Model, expected

_N_RANDOM = 8
_LOCATIONS = np.linspace(0.1, 0.9, 9)
_STRENGTHS = (-12.0, -4.0, 4.0, 12.0)


def starts(model: Model) -> Iterator[np.ndarray]:
    """Curves from the priors' means, fitted along several orders of the cells, and at random."""
    shape, shape_sd, location, _ = model.priors.by_gene(model.transient).T
    yield _free(model, shape, location)
    for time in _orders(model):
        yield fitted_along(model, time)
    # A fixed seed makes the modes a function of the data alone.
    rng = np.random.default_rng(0)
    for _ in range(_N_RANDOM if model.time is None else 2):
        shapes = np.where(model.transient, shape, rng.normal(shape, 2 * shape_sd))
        yield _free(model, shapes, rng.uniform(0.15, 0.85, len(shape)))


def fitted_along(model: Model, time: np.ndarray) -> np.ndarray:
    """Give each gene the best, by least squares, of a few dozen curves along `time`."""
    k, location = (grid.ravel() for grid in np.meshgrid(_STRENGTHS, _LOCATIONS))
    ones = np.ones(len(k))
    best = np.empty(len(model.transient), int)
    for transient in (False, True):
        curves = {"mu0": ones, "k": k, "t0": location, "p": location, "b": 5 * ones}
        means = expected(curves, np.full(len(k), transient), time)
        fit = model.values.T @ (means / np.linalg.norm(means, axis=0))
        best = np.where(model.transient == transient, fit.argmax(axis=1), best)
    b = model.priors.by_gene(model.transient)[:, 0]
    return _free(model, np.where(model.transient, b, k[best]), location[best])


def _free(model: Model, shape: np.ndarray, location: np.ndarray) -> np.ndarray:
    peak, location = model.transient, np.clip(location, 0.05, 0.95)
    sizes = np.abs(model.values)
    mu0 = np.maximum(sizes.sum(axis=0) / np.maximum((sizes > 0).sum(axis=0), 1) / 2, 0.01)
    curves = {"k": shape[~peak], "t0": location[~peak], "p": location[peak]}
    return model.start({"mu0": mu0, "b": np.maximum(shape[peak], 1), **curves})


def _orders(model: Model) -> list[np.ndarray]:
    """Ranks along the first two principal components, and around the arc that they draw."""
    if model.time is not None:
        return [model.time]
    components = np.linalg.svd(model.values - model.values.mean(axis=0), full_matrices=False).U
    scores = list(components.T[:2])
    if len(scores) == 2:
        scores += [np.arctan2(scores[0], sign * scores[1]) for sign in (1, -1)]
    return [(np.argsort(np.argsort(score)) + 0.5) / len(score) for score in scores]
