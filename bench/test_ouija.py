"""Times Ouija beside the same model in Stan, and as the number of cells grows.

    pytest bench/test_ouija.py                          everything; Stan runs 4 × 3,000 iterations
    pytest bench/test_ouija.py --stan-iterations 500    shorter chains for Stan
    pytest bench/test_ouija.py -k cells --share 0.1     no Stan, and a tenth of the cells

Our time is that of a whole default `fit` on one thread. Stan's is warm-up and sampling, without
compiling. Both sets of draws are oriented alike and go through the same estimator.
"""

import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ouija_workloads import DATA, PUBLIC, simulated

from ptde.ouija import fit
from ptde.ouija.diagnostics import ess_bulk, r_hat
from ptde.ouija.laplace import modes
from ptde.ouija.model import Model, Priors
from ptde.ouija.orientation import oriented

HERE = Path(__file__).resolve().parent
STAN = ["Rscript", HERE / "time_stan.R", HERE / "ouija.stan", HERE.parent / "build" / "stan"]
GENE_PARAMETERS = ("mu0", "k", "t0", "p", "b")
STRENGTHS = {"up": 10, "down": -10, "switch": 0, "transient": 0}
CELL_COUNTS = (200, 2000, 20_000)


@pytest.fixture(scope="module", autouse=True)
def imported():
    """Keep the first use of SciPy out of the timings."""
    fit(**simulated(50), method="approximate", n_threads=1)


@pytest.fixture(scope="module")
def stan():
    if not DATA.is_dir():
        pytest.skip("needs the public data in ../shared")
    probe = ["Rscript", "-e", "library(rstan)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs R with rstan, and Boost's headers in /usr/include")
    subprocess.run(STAN, check=True)


def timed_fit(arguments, **options):
    start = time.process_time()
    result = fit(**arguments, **options, n_threads=1)
    return result, time.process_time() - start


def run_stan(model, iterations, folder):
    """Stan's oriented draws of the gene parameters, and its CPU seconds."""
    np.savetxt(folder / "values.csv", model.values, delimiter=",")
    k_means = ",".join(map(str, model.priors.k_mean[~model.transient]))
    options = [folder / "values.csv", model.transient.sum(), k_means, iterations, folder / "draws"]
    output = subprocess.check_output([*STAN, *map(str, options)], text=True)
    table = pd.read_csv(folder / "draws")
    draws = {name: table.filter(regex=rf"^{name}\[") for name in (*GENE_PARAMETERS, "beta")}
    draws = {name: values.to_numpy() for name, values in draws.items()}
    x = model.unconstrain(draws | {name: table[name].to_numpy() for name in ("phi", "h")})
    best = modes(model)[1][0]
    x = oriented(model, x, best.x, best.factor)
    return model.constrain(x.reshape(4, -1, model.size)), float(output.split()[-1])


def efficiency(draws, seconds):
    genes = np.concatenate([draws[name] for name in GENE_PARAMETERS], axis=2)
    ess = ess_bulk(genes)
    return {
        "CPU s": seconds,
        "worst ESS": ess.min(),
        "worst ESS / s": ess.min() / seconds,
        "median ESS / s": np.median(ess) / seconds,
        "worst R-hat": r_hat(genes).max(),
    }


@pytest.mark.parametrize("workload", PUBLIC)
def test_against_stan(workload, stan, pytestconfig, tmp_path, capsys):
    arguments, iterations = PUBLIC[workload](), pytestconfig.getoption("--stan-iterations")
    result, seconds = timed_fit(arguments)
    priors = Priors(k_mean=np.array([STRENGTHS[response] for response in arguments["response"]]))
    model = Model(result.values / result.scales, result.transient, priors)
    ours = efficiency(result.draws, seconds)
    theirs = efficiency(*run_stan(model, iterations, tmp_path))
    table = pd.DataFrame({"ptde": ours, "Stan": theirs})
    table["ptde / Stan"] = table["ptde"] / table["Stan"]
    with capsys.disabled():
        print(f"\n{workload}; Stan ran 4 × {iterations:,} iterations\n{table.round(4)}")
    assert ours["worst ESS / s"] >= 50 * theirs["worst ESS / s"]
    if workload == "hsmm" and iterations >= 3000:
        assert ours["CPU s"] < theirs["CPU s"] / 30


@pytest.mark.parametrize("method", ["nuts", "approximate"])
def test_time_is_linear_in_cells(method, share, capsys):
    rows = {}
    for n_cells in (max(100, round(count * share)) for count in CELL_COUNTS):
        result, seconds = timed_fit(simulated(n_cells), method=method)
        rows[n_cells] = efficiency(result.draws, seconds) | {"ms a cell": 1e3 * seconds / n_cells}
    table = pd.DataFrame(rows).T
    with capsys.disabled():
        print(f"\n{method}, by cells, 20 markers\n{table.round(3)}")
    assert table["ms a cell"].iloc[-1] < 1.5 * table["ms a cell"].iloc[:-1].max()
