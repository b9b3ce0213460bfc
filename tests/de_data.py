"""The data that the tests of `pseudotime_de` start from."""

import numpy as np
import pandas as pd

import ptde

N_CHANGING = 20


def negative_binomial(rng, mean, size=None):
    return rng.negative_binomial(2, 2 / (2 + mean), size)


def standard(n_cells=500, n_genes=200):
    """Uniform pseudotime and NB genes (theta 2, mean 5), of which the first twenty change."""
    data = ptde.simulate(
        n_cells,
        n_genes,
        changing=N_CHANGING / n_genes,
        shapes="monotone",
        log2_effect=1.5 / np.log(2),
        mean_sd=0,
        depth_sd=0,
    )
    # The changing genes rise and fall in turn.
    effect = data.truth["log2_effect"].to_numpy()
    pairs = np.column_stack([np.flatnonzero(effect > 0), np.flatnonzero(effect < 0)])
    counts = data.counts.to_numpy()[:, np.r_[pairs.ravel(), np.flatnonzero(effect == 0)]]
    time = data.pseudotime.to_numpy()[:, 0]
    cells = [f"cell{i}" for i in range(n_cells)]
    genes = [f"gene{i}" for i in range(n_genes)]
    return pd.DataFrame(counts, cells, genes), pd.Series(time, cells)


def subsamples_of(time, count=40):
    """Noisy re-inferences of a pseudotime on 80% of its cells, as cells x subsamples."""
    rng = np.random.default_rng(1)
    columns = {f"s{b}": time.sample(frac=0.8, random_state=rng) for b in range(count)}
    table = pd.DataFrame(columns).reindex(time.index)
    return table + rng.normal(0, 0.02, table.shape)


def run(counts, time, **options):
    """The test with few subsamples, on one thread."""
    return ptde.pseudotime_de(counts, time, **{"n_subsamples": 40, "n_threads": 1, **options})


def assert_same(left, right):
    """Two tables agree to the last bit, whatever their labels."""
    left, right = (t.drop(columns="lineage").reset_index(drop=True) for t in (left, right))
    pd.testing.assert_frame_equal(left, right, check_exact=True)
