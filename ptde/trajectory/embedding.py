"""The coordinates in which a method finds its trajectory: principal components, or the user's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ptde.checks import whole_number
from ptde.counts import Counts, Positions
from ptde.labels import align, as_table, near_matches

N_GENES = 500
N_COMPONENTS = 5
# The cross-products of the genes take time and memory with the square of their number.
MOST_GENES = 5000


class Embedder(Protocol):
    """Gives cells their coordinates. Picklable, and safe to call from several threads."""

    @property
    def fixed(self) -> bool:
        """Whether the coordinates were given, so that no gene can be held out."""

    @property
    def genes(self) -> Positions:
        """The columns that shape the coordinates of all cells."""

    def embed(self, cells: Positions, held_out: Positions) -> NDArray[np.float64]:
        """Return cells x components for these sorted rows, without the held-out columns."""


@dataclass(frozen=True)
class _Fixed:
    coordinates: NDArray[np.float64]
    genes: Positions
    fixed: bool = True

    def embed(self, cells: Positions, held_out: Positions) -> NDArray[np.float64]:
        return self.coordinates[cells]


def make_embedder(
    counts: Counts,
    data: Any,
    embedding: Any = None,
    n_genes: int = N_GENES,
    n_components: int = N_COMPONENTS,
) -> Embedder:
    """Prepare a PCA of the counts, or look up an embedding: an array, DataFrame or obsm key."""
    if embedding is not None:
        return _Fixed(_coordinates(counts, data, embedding), np.arange(0))
    for name, value in (("n_genes", n_genes), ("n_components", n_components)):
        if whole_number(value, name) < 1:
            raise ValueError(f"{name} must be at least 1, not {value}.")
    if min(n_genes, counts.shape[1]) > MOST_GENES:
        raise ValueError(f"n_genes can be at most {MOST_GENES}, not {n_genes}.")
    # Imported here because it loads scipy.linalg.
    from ptde.trajectory.pca import PrincipalComponents

    return PrincipalComponents(counts, n_genes, n_components)


def _coordinates(counts: Counts, data: Any, embedding: Any) -> NDArray[np.float64]:
    if isinstance(embedding, str):
        if not hasattr(data, "obsm"):
            raise ValueError(
                f"embedding={embedding!r} names an obsm entry, but counts is not an AnnData."
            )
        if embedding not in data.obsm:
            hint = near_matches(embedding, data.obsm)
            raise ValueError(f"embedding: there is no obsm entry {embedding!r}. {hint}")
        embedding = data.obsm[embedding]
    table = align(as_table(embedding, "embedding"), counts.cell_names, "embedding")
    coordinates = np.ascontiguousarray(table.to_numpy())
    if not coordinates.shape[1]:
        raise ValueError("embedding has no columns.")
    missing = ~np.isfinite(coordinates).all(axis=1)
    if missing.any():
        cell = counts.cell_names[missing].tolist()[0]
        raise ValueError(f"embedding has no finite coordinates for the cell {cell!r}.")
    return coordinates
