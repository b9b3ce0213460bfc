"""Print how often Ouija's 95% intervals hold the truth: python bench/ouija_calibration.py

Parameters come from the priors and values from the model, uncensored and unscaled. The model gives
a zero the weight π + (1 − π) f(0), but simulated zeros have probability π. So only the data without
dropout follow the likelihood exactly, and test the sampler alone.
"""

import argparse

import numpy as np
import pandas as pd

from ptde.ouija.diagnostics import r_hat
from ptde.ouija.laplace import approximate
from ptde.ouija.model import Model, Priors
from ptde.ouija.sampling import sample
from ptde.ouija.simulation import simulate

RESPONSE = ["up", "down", "up", "down", "up", "transient"]
STRENGTHS = np.array([10, -10, 10, -10, 10, 0])
# h is left out, as its flat prior cannot be drawn from.
QUANTITIES = ["t", "mu0", "k", "t0", "p", "b", "phi", "beta"]
NO_DROPOUT = -20.0


def covered(draws, truth):
    low, high = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
    return np.mean((low <= truth) & (truth <= high))


def one_repeat(seed, dropout, method, n_cells=100, n_chains=4, n_draws=500):
    """The share of each quantity's central intervals that cover, and whether chains agree."""
    rng = np.random.default_rng(seed)
    beta_mean = 0.0 if dropout else NO_DROPOUT
    fixed = {"beta": rng.normal(beta_mean, 0.1, 2)}
    data = simulate(n_cells, 6, response=RESPONSE, parameters=fixed, censor=False, rng=rng)
    model = Model(data.expression, data.transient, Priors(k_mean=STRENGTHS, beta_mean=beta_mean))
    options = {"rng": rng, "n_threads": 1}
    if method == "nuts":
        draws = sample(model, n_chains=n_chains, n_draws=n_draws, n_warmup=200, **options).draws
    else:
        draws = approximate(model, n_draws=1000, **options).draws
    row = {name: covered(draws[name], data.parameters[name]) for name in QUANTITIES}
    return row | {"R-hat > 1.02": max(r_hat(draws[name]).max() for name in QUANTITIES[1:]) > 1.02}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats = parser.parse_args().repeats
    for method in ("nuts", "approximate"):
        for dropout in (False, True):
            rows = pd.DataFrame([one_repeat(seed, dropout, method) for seed in range(repeats)])
            table = 100 * rows.astype(float).agg(["mean", "sem"])
            print(f"\n{method}, {dropout=}, %\n{table.round(1)}", flush=True)


if __name__ == "__main__":
    main()
