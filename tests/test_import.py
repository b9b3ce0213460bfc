"""Importing ptde is light: it loads no optional package."""

import subprocess
import sys

HEAVY = {
    *("anndata", "arviz", "dask", "distributed", "h5py", "joblib", "matplotlib", "numba"),
    *("scanpy", "sklearn", "umap", "scipy.stats"),
}


def test_import_reaches_tl_and_pl_and_loads_no_extra():
    code = "import sys, ptde; ptde.tl.pseudotime_de, ptde.pl.__all__; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(run.stdout.split())
    assert {"ptde.tl", "ptde.pl"} <= loaded
    assert not loaded & HEAVY
