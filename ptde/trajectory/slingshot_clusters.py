"""Clusters for Slingshot where the user gives none: k-means, less the branches that are noise."""

from __future__ import annotations

from collections import Counter

import numpy as np

from ptde._core import principal
from ptde.counts import Positions
from ptde.knots import Floats
from ptde.strata import SUBSAMPLE_FRACTION
from ptde.trajectory.slingshot_tree import Path, Tree, cluster_tree, renumber

# A branch must end this many standard deviations of the cells' scatter from the rest of the tree.
BRANCH_LENGTH = 4.0
MAX_CLUSTERS = 12
MIN_CLUSTER_CELLS = 15
_K_MEANS_CELLS = 1500
_K_MEANS_STEPS = 20
_RESTARTS = 3
_TRIALS = 12
# A component is signal where its variance is this far above the edge of the noise.
_ABOVE_NOISE = 1.2


def signal_components(points: Floats) -> int:
    """Count the leading principal components that stand out from the later half of them."""
    variances = points.var(axis=0)
    half = len(variances) // 2
    if half < 2:
        return len(variances)
    # The largest eigenvalues of noise fall linearly in rank^(2/3).
    rank = np.arange(len(variances)) ** (2 / 3)
    edge = np.polynomial.polynomial.polyfit(rank[half:], variances[half:], 1)[0]
    return int((variances > _ABOVE_NOISE * edge).sum())


def choose_n_clusters(points: Floats) -> int:
    """Return the number of clusters that most often gives the commonest number of leaves."""
    rng = np.random.default_rng(0)
    size = min(int(SUBSAMPLE_FRACTION * len(points)), _K_MEANS_CELLS)
    most = min(MAX_CLUSTERS, size // MIN_CLUSTER_CELLS)
    if most < 4:
        return max(most, 1)
    samples = [points[rng.choice(len(points), size, replace=False)] for _ in range(_TRIALS)]
    leaves = {
        k: [len(pruned_tree(sample, k, rng).leaves) for sample in samples]
        for k in range(4, most + 1)
    }
    usual = Counter(n for found in leaves.values() for n in found).most_common(1)[0][0]
    # Among equals, prefer enough clusters to follow each arm's bends.
    return max(leaves, key=lambda k: (leaves[k].count(usual), -abs(k - 3 * usual)))


def pruned_tree(points: Floats, n_clusters: int, rng: np.random.Generator) -> Tree:
    """Cluster the cells, and give those of each short side branch to the nearest other cluster."""
    tree = cluster_tree(points, _k_means(points, n_clusters, rng))
    while len(tree.leaves) > 2:
        branches = [_side_branch(tree, leaf) for leaf in tree.leaves]
        length, branch = min((_reach(tree, branch), branch) for branch in branches)
        if length > BRANCH_LENGTH * scatter(tree):
            break
        labels = principal.assign(points, np.delete(tree.centres, branch, axis=0))
        tree = cluster_tree(points, renumber(labels))
    return tree


def scatter(tree: Tree) -> float:
    """Return the typical standard deviation of a cluster across its longest axis."""
    variances = np.linalg.eigvalsh(tree.covariances)[:, : max(tree.centres.shape[1] - 1, 1)]
    return float(np.sqrt(max(np.sort(variances[:, -1])[len(variances) // 2], 0)))


def _k_means(points: Floats, n_clusters: int, rng: np.random.Generator) -> Positions:
    sample = points
    if len(points) > _K_MEANS_CELLS:
        sample = points[rng.choice(len(points), _K_MEANS_CELLS, replace=False)]
    starts = np.empty((_RESTARTS, min(n_clusters, len(sample)), points.shape[1]))
    losses = []
    for centres in starts:
        principal.spread_centres(sample, rng.random(len(centres)), centres)
        losses.append(principal.k_means(sample, centres, _K_MEANS_STEPS))
    return renumber(principal.assign(points, starts[np.argmin(losses)]))


def _side_branch(tree: Tree, leaf: int) -> Path:
    """Return the clusters from a leaf up to, but without, the first branching one."""
    branch = [leaf]
    while True:
        onward = next(node for node in tree.neighbours[branch[-1]] if node not in branch)
        if len(tree.neighbours[onward]) > 2:
            return branch
        branch.append(onward)


def _reach(tree: Tree, branch: Path) -> float:
    """Return the distance from a branch's leaf to the nearest edge of the rest of the tree."""
    edges = [
        (one, other)
        for one, others in enumerate(tree.neighbours)
        for other in others
        if one < other and one not in branch and other not in branch
    ]
    starts, stops = tree.centres[np.transpose(edges)]
    steps, gaps = stops - starts, tree.centres[branch[0]] - starts
    along = ((gaps * steps).sum(axis=1) / (steps * steps).sum(axis=1)).clip(0, 1)
    return float(np.sqrt(((gaps - along[:, None] * steps) ** 2).sum(axis=1).min()))
