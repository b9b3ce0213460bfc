"""Rank-normalised, split R-hat and effective sample sizes (Vehtari et al. 2021).

Each takes chain × draw × anything, and returns one value for each trailing entry. It is NaN where
a chain has under four draws, a draw is not finite, or all draws are equal.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

_BLOCK_VALUES = 1 << 17
_TAILS = (0.05, 0.95)


def r_hat(draws: np.ndarray) -> np.ndarray:
    """The larger of the R-hats for location and for spread; near 1 where chains agree."""
    return _by_block(_r_hat, draws)


def ess_bulk(draws: np.ndarray) -> np.ndarray:
    """The effective sample size for the centre of the distribution."""
    return _by_block(lambda block: _ess(_normal_scores(_split(block))), draws)


def ess_tail(draws: np.ndarray) -> np.ndarray:
    """The smaller of the effective sample sizes for the 5% and 95% quantiles."""
    return _by_block(_ess_tail, draws)


def _by_block(statistic: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """Apply `statistic` to small blocks, each laid out as quantity × chain × draw."""
    draws = np.asarray(draws)
    if draws.ndim < 2:
        raise ValueError(f"draws must be chain × draw × ...; got the shape {draws.shape}.")
    n_chains, n_draws = draws.shape[:2]
    result = np.full(draws.shape[2:], np.nan)
    if n_draws < 4 or not n_chains:
        return result
    flat, out = draws.reshape(n_chains, n_draws, result.size), result.reshape(-1)
    width = max(1, _BLOCK_VALUES // (n_chains * n_draws))
    for start in range(0, result.size, width):
        block = np.array(flat[..., start : start + width].transpose(2, 0, 1), float, order="C")
        with np.errstate(divide="ignore", invalid="ignore"):
            spread = np.ptp(block, axis=(1, 2))
            usable = np.isfinite(spread) & (spread > 0)
            out[start : start + width] = np.where(usable, statistic(block), np.nan)
    return result


def _split(block: np.ndarray) -> np.ndarray:
    half = block.shape[2] // 2
    return np.concatenate([block[..., :half], block[..., -half:]], axis=1)


@lru_cache(maxsize=2)
def _score_table(count: int) -> np.ndarray:
    """Blom's scores Φ⁻¹((rank − ⅜) / (count + ¼)), for the ranks 1, 1½, 2, ..."""
    from scipy.special import ndtri

    return ndtri((np.arange(2, 2 * count + 1) / 2 - 0.375) / (count + 0.25))


def _normal_scores(block: np.ndarray) -> np.ndarray:
    """Replace each draw by the score of its rank among all chains; ties share their mean rank."""
    count = block[0].size
    order = np.argsort(block.reshape(-1, count))
    order = (order + count * np.arange(len(block))[:, None]).ravel()
    ordered = block.ravel()[order]
    new = np.append(True, ordered[1:] != ordered[:-1])
    new[::count] = True
    first = np.flatnonzero(new)
    ties = np.diff(first, append=block.size)
    scores = np.empty(block.size)
    scores[order] = np.repeat(_score_table(count)[2 * (first % count) + ties - 1], ties)
    return scores.reshape(block.shape)


def _variances(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, W, and the estimate of the whole, (n − 1) W / n + B / n."""
    within = block.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / block.shape[2]) + block.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(block: np.ndarray) -> np.ndarray:
    halves = _split(block)
    folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    within, whole = np.stack([_variances(_normal_scores(x)) for x in (halves, folded)], axis=1)
    return np.sqrt(np.fmax(*(whole / within)))


def _ess_tail(block: np.ndarray) -> np.ndarray:
    halves = _split(block)
    limits = np.quantile(block, _TAILS, axis=(1, 2), keepdims=True)
    return np.fmin(*(_ess((halves <= limit).astype(float)) for limit in limits))


def _autocorrelation(block: np.ndarray) -> np.ndarray:
    """ρ = 1 − (W − the chains' mean autocovariance) / the whole variance, at each lag."""
    from scipy import fft

    n_draws = block.shape[2]
    length = fft.next_fast_len(2 * n_draws, real=True)
    spectrum = fft.rfft((block - block.mean(axis=2, keepdims=True)).astype(np.float32), length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, length)[:, :n_draws] / n_draws
    within, whole = _variances(block)
    correlation = 1 - (within[:, None] - covariance) / whole[:, None]
    correlation[:, 0] = 1
    return correlation


def _ess(block: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence: sum pairs of lags until one is not positive."""
    correlation, count = _autocorrelation(block), block[0].size
    n_pairs = max(1, (block.shape[2] - 1) // 2)
    even, odd = correlation[:, : 2 * n_pairs : 2], correlation[:, 1 : 2 * n_pairs : 2]
    pairs = np.minimum.accumulate(even + odd, axis=1)[:, :-1]
    following = even[np.arange(len(block)), (pairs > 0).sum(axis=1)]
    time = 2 * np.maximum(pairs, 0).sum(axis=1) - 1 + np.maximum(following, 0)
    return count / np.maximum(time, 1 / np.log10(count))
