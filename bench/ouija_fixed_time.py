"""Print the coverage and bias of Ouija's switch times along a known pseudotime.

Run as `python bench/ouija_fixed_time.py`.
"""

from typing import Any

import numpy as np
import pandas as pd

from ptde import ouija

TRUTH = np.array([0.3, 0.5, 0.52])
N_CELLS, REPEATS = 300, 40


def from_model(seed: int, beta: list[float]) -> tuple[Any, Any]:
    parameters = {"t0": TRUTH, "k": 15, "mu0": 4, "phi": 2, "beta": beta}
    data = ouija.simulate(N_CELLS, 3, parameters=parameters, rng=seed)
    return data.expression, data.pseudotime


def even_noise(seed: int, sd: float) -> tuple[Any, Any]:
    rng = np.random.default_rng(seed)
    time = rng.random(N_CELLS)
    mean = 6 / (1 + np.exp(-20 * (time[:, None] - TRUTH)))
    return np.maximum(rng.normal(mean, sd), 0), time


def scores(values: Any, time: Any) -> dict[str, float]:
    fit = ouija.fit(values, response="up", pseudotime=time, method="approximate", n_threads=1)
    genes = fit.genes
    return {
        "coverage": ((genes.t0_lower < TRUTH) & (genes.t0_upper > TRUTH)).mean(),
        "bias": (genes.t0 - TRUTH).mean(),
    }


if __name__ == "__main__":
    cases = [(from_model, [0, 0]), (from_model, [1, -0.5]), (even_noise, 0.5), (even_noise, 1.5)]
    for make, setting in cases:
        table = pd.DataFrame([scores(*make(seed, setting)) for seed in range(REPEATS)])
        print(make.__name__, setting, table.mean().round(3).to_dict())
