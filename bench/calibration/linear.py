"""A negative binomial regression on pseudotime with a Wald test, as Monocle 3 offers."""

import numpy as np
from scipy.special import ndtr

_STEPS = 8


def linear_test(
    counts: np.ndarray, time: np.ndarray, covariates: np.ndarray | None = None
) -> np.ndarray:
    """Return each gene's p-value for the slope. The offset is the log of each cell's total.

    Fisher scoring alternates with a step towards the dispersion at which Pearson's statistic
    equals its degrees of freedom.
    """
    y = np.asarray(counts, float)
    terms = [] if covariates is None else [covariates]
    x = np.column_stack([np.ones(len(y)), (time - time.mean()) / time.std(), *terms])
    n, k = x.shape
    products = (x[:, :, None] * x[:, None, :]).reshape(n, -1)
    depth = y.sum(axis=1, keepdims=True).clip(1)
    beta = np.zeros((y.shape[1], k))
    beta[:, 0] = np.log(y.sum(axis=0).clip(1e-8) / depth.sum())
    alpha = np.zeros(y.shape[1])
    for _ in range(_STEPS):
        mu = depth * np.exp(x @ beta.T)
        residual, shrink = y - mu, 1 / (1 + alpha * mu)
        pearson = residual**2 * shrink / mu
        weight = mu * shrink
        # Newton's step on 1 / Pearson's statistic, which is nearly linear in the dispersion.
        total = pearson.sum(axis=0)
        alpha = (alpha + total * (total / (n - k) - 1) / (pearson * weight).sum(axis=0)).clip(0)
        covariance = np.linalg.inv((weight.T @ products).reshape(-1, k, k) + 1e-10 * np.eye(k))
        beta += np.einsum("gab,gb->ga", covariance, (residual * shrink).T @ x).clip(-2, 2)
    return 2 * ndtr(-np.abs(beta[:, 1]) / np.sqrt(covariance[:, 1, 1]))
