import re
import subprocess
import sys
from importlib.metadata import distributions, version

import pytest

import ptde
from ptde.cli import main


@pytest.mark.skipif(not list(distributions(name="ptde")), reason="ptde is not installed")
def test_version_as_a_module():
    done = subprocess.run(
        [sys.executable, "-m", "ptde", "--version"], capture_output=True, text=True, check=True
    )
    assert done.stdout == f"ptde {version('ptde')}\n"


def test_no_command_shows_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "demo" in capsys.readouterr().err


def test_demo_reports_the_calls_of_the_function(capsys):
    options = "--n-cells 300 --n-genes 80 --n-subsamples 100 --seed 3 --n-threads 1"
    assert main(["demo", *options.split()]) == 0
    out = capsys.readouterr().out
    data = ptde.simulate(300, 80, depth_drift=2, rng=3)
    table = ptde.pseudotime_de(data.counts, data.pseudotime, n_subsamples=100, rng=3).table
    true = data.truth["changing"][table["qvalue"] <= 0.05]
    assert f"found {true.sum()} of 16 changing" in out
    assert f"called {(~true).sum()} of 64 flat" in out
    assert true.sum() >= 8
    best = table["pvalue"].idxmin()
    assert re.search(rf"^{best} .* {re.escape(format(table.pvalue[best], '.3g'))} ", out, re.M)
    assert "Build: " in out


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--n-genes=10", "at least 50"),
        ("--n-cells=0", "n_cells"),
        ("--n-subsamples=0", "subsamples"),
        ("--n-subsamples=5", "subsamples"),
        ("--n-threads=0", "n_threads"),
    ],
)
def test_bad_options_get_a_message(option, cause, capsys):
    assert main(["demo", option]) == 2
    assert cause in capsys.readouterr().err
