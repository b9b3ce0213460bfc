import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptde.simulate import simulate

LINEAGES = {"line": 1, "cycle": 1, "fork": 2, "three-way": 3}
EXACT = {"mean": 1e8, "mean_sd": 0, "dispersion": 0, "depth_sd": 0}


def log2_levels(data):
    return np.log2(data.counts / data.truth["mean"])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 60), st.integers(1, 30), st.sampled_from(list(LINEAGES)), st.floats(0, 1))
def test_parts_agree_and_sparse_is_the_same(n_cells, n_genes, topology, changing):
    options = {"topology": topology, "changing": changing, "n_donors": 3, "dropout": 0.1}
    data = simulate(n_cells, n_genes, **options)
    sparse = simulate(n_cells, n_genes, sparse=True, **options).counts
    assert sparse.format == "csr"
    np.testing.assert_array_equal(sparse.toarray(), data.counts)
    assert data.pseudotime.shape == (n_cells, LINEAGES[topology])
    assert data.pseudotime.notna().any(axis=1).all()
    assert data.counts.columns.equals(data.truth.index)
    assert data.truth["changing"].sum() == round(changing * n_genes)
    assert np.log(data.size_factors).mean() == pytest.approx(0, abs=1e-12)


def test_seeds():
    same = simulate(rng=np.random.default_rng(4)).counts
    pd.testing.assert_frame_equal(simulate(rng=4).counts, same)
    assert not simulate(rng=5).counts.equals(same)


@pytest.mark.parametrize(("dispersion", "phi"), [("low", 0.1), ("medium", 0.5), (2, 2), (0, 0)])
def test_flat_genes_have_the_stated_moments_in_every_block(dispersion, phi):
    data = simulate(6000, changing=0, depth_drift=3, dispersion=dispersion)
    mu = np.outer(data.size_factors, data.truth["mean"])
    y = data.counts.to_numpy()
    assert (y / mu).mean() == pytest.approx(1, abs=0.01)
    assert ((y - mu) ** 2 / (mu + phi * mu**2)).mean() == pytest.approx(1, abs=0.02)


def test_curves_match_the_truth():
    data = simulate(2000, 60, changing=0.5, rising=0.8, **EXACT)
    time, levels = data.pseudotime["lineage1"], log2_levels(data)
    truth = data.truth
    assert (truth["log2_effect"] > 0).sum() == 24
    np.testing.assert_allclose(levels.max() - levels.min(), truth["log2_effect"].abs(), atol=0.02)
    for gene, row in truth[truth["changing"]].iterrows():
        level = levels[gene] / row["log2_effect"] + 0.5
        if row["shape"] == "monotone":
            np.testing.assert_allclose(level, time, atol=0.01)
        else:
            event = level.idxmax() if row["shape"] == "transient" else (level - 0.5).abs().idxmin()
            assert time[event] == pytest.approx(row["time"], abs=0.01)


def test_branch_genes_change_only_in_their_branch():
    data = simulate(topology="three-way", **EXACT)
    for lineage, time in data.pseudotime.items():
        changes = log2_levels(data)[time.notna()].std() > 0.01
        assert changes.equals(data.truth["lineage"].isin([lineage, "all"]))


def test_a_cycle_closes():
    data = simulate(5000, 30, topology="cycle", changing=1, depth_drift=2, **EXACT)
    time, levels = data.pseudotime["lineage1"], log2_levels(data)
    np.testing.assert_allclose(levels.loc[time.idxmin()], levels.loc[time.idxmax()], atol=0.1)
    assert (levels.std() > 0.1).all()


def test_depth_dropout_and_donors():
    drift = simulate(depth_drift=2, depth_sd=0)
    slope = np.polyfit(drift.pseudotime["lineage1"], np.log2(drift.size_factors), 1)[0]
    assert slope == pytest.approx(1)
    lost = simulate(changing=0, dropout=0.3, **EXACT).counts == 0
    assert lost.mean(axis=None) == pytest.approx(0.3, abs=0.01)
    data = simulate(changing=0, n_donors=6, donor_sd=0.5, **EXACT)
    by_donor = log2_levels(data).groupby(data.donors, observed=True)
    assert by_donor.std().max(axis=None) < 0.01
    assert by_donor.mean().to_numpy().std() * np.log(2) == pytest.approx(0.5, abs=0.05)
    times = data.pseudotime["lineage1"].groupby(data.donors, observed=True).mean()
    assert times["donor6"] - times["donor1"] > 0.5


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_cells", 0),
        ("n_genes", 2.5),
        ("topology", "tree"),
        ("shapes", []),
        ("changing", 20),
        ("dispersion", "huge"),
        ("dispersion", -1),
        ("dropout", 1),
        ("mean", np.nan),
        ("log2_effect", -1),
        ("log2_effect", (1, np.inf)),
    ],
)
def test_bad_options_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        simulate(**{name: value})
