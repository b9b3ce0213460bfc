"""Simulate counts, test every gene, and compare the calls with the truth."""

import argparse
import time

import pandas as pd

import ptde
from ptde.simulate import simulate
from ptde.size_factors import MIN_GENES

_FDR = 0.05
_SHOWN = ["statistic", "pvalue", "qvalue", "log2_change", "peak_time"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `ptde demo`."""
    for option, default, meaning in [
        ("--n-cells", 500, "cells to simulate"),
        ("--n-genes", 200, "genes to simulate"),
        ("--n-subsamples", 1000, "null fits for each gene"),
        ("--seed", 0, "for the simulation and the test"),
    ]:
        parser.add_argument(
            option, type=int, default=default, metavar="N", help=f"{meaning} (default: {default})"
        )
    parser.add_argument("--n-threads", type=int, metavar="N", help="threads (default: all cores)")


def run(arguments: argparse.Namespace) -> None:
    """Run the demonstration and print its report."""
    if arguments.n_genes < MIN_GENES:
        raise ValueError(f"--n-genes must be at least {MIN_GENES}, to estimate size factors.")
    if arguments.n_subsamples == 0:
        raise ValueError("--n-subsamples cannot be 0: the calls need a null.")
    data = simulate(arguments.n_cells, arguments.n_genes, depth_drift=2, rng=arguments.seed)
    print(
        f"Simulated {arguments.n_cells:,} cells and {arguments.n_genes:,} genes, "
        "with depth doubling along pseudotime.",
        flush=True,
    )
    start = time.perf_counter()
    result = ptde.pseudotime_de(
        data.counts,
        data.pseudotime,
        n_subsamples=arguments.n_subsamples,
        rng=arguments.seed,
        n_threads=arguments.n_threads,
    )
    seconds = time.perf_counter() - start
    _report(result.table, data.truth)
    print(f"Tested with {arguments.n_subsamples:,} subsamples in {seconds:.2f} s.")
    print(f"Build: {ptde.build_info()}")


def _report(table: pd.DataFrame, truth: pd.DataFrame) -> None:
    top = table.nsmallest(10, "pvalue")[_SHOWN].join(truth["shape"].rename("true_shape"))
    print(f"\n{top.to_string(float_format='{:.3g}'.format, index_names=False)}\n")
    called, changing = table["qvalue"] <= _FDR, truth["changing"]
    print(
        f"At q <= {_FDR}: found {(called & changing).sum():,} of {changing.sum():,} changing "
        f"genes, and wrongly called {(called & ~changing).sum():,} of {(~changing).sum():,} "
        "flat genes."
    )
