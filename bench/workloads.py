"""The data that the benchmarks run on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ptde

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# paul's lambda1 is every cell's projection on its first lineage.
TIME_COLUMNS = {"lps": "pseudotime", "paul": "lambda1", "pancreas": "pseudotime", "fucci": "theta"}
GENES = {"lps": 4016, "paul": 480, "sparse": 128}
N_SUBSAMPLES = 1000


@dataclass(frozen=True)
class Workload:
    counts: Any
    pseudotime: Any
    n_genes: int  # The first n_genes are tested; size factors come from all.

    def run(self, n_subsamples: int = N_SUBSAMPLES, **options: Any) -> Any:
        """The whole call, under default settings."""
        genes = np.arange(self.n_genes)
        return ptde.pseudotime_de(
            self.counts, self.pseudotime, genes=genes, n_subsamples=n_subsamples, **options
        )


def public(name: str) -> Workload:
    """A public data set as it is. lps comes with its own subsample pseudotimes."""
    counts = pd.read_csv(DATA / name / "counts.csv.gz", index_col=0)
    pseudotime = pd.read_csv(DATA / name / "cells.csv", index_col=0)[TIME_COLUMNS[name]]
    if name == "lps":
        subsamples = pd.read_csv(DATA / name / "subsamples.csv.gz", index_col=0)
        pseudotime = ptde.Ensemble(pseudotime, subsamples)
    return Workload(counts, pseudotime, counts.shape[1])


def timed(name: str, share: float) -> Workload:
    """One of GENES, with this share of its genes tested."""
    n_genes = max(1, round(GENES[name] * share))
    if name == "sparse":
        data = ptde.simulate(20_000, 1000, mean=0.1, sparse=True)
        return Workload(data.counts, data.pseudotime.to_numpy()[:, 0], n_genes)
    # Repeat the genes, and shuffle each copy over the cells so that no two fits are the same.
    data = public(name)
    repeated = data.counts.to_numpy()[:, np.arange(GENES[name]) % data.n_genes]
    shuffled = np.random.default_rng(0).permuted(repeated, axis=0)
    return Workload(pd.DataFrame(shuffled, index=data.counts.index), data.pseudotime, n_genes)
