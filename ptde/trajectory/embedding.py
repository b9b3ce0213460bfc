"""Coordinates for cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from ptde.counts import Counts

N_GENES = 500
N_COMPONENTS = 5


class Embedder:
    def __init__(self, values: Any, fixed: bool, n_genes: int, n_components: int) -> None:
        self.values, self.fixed, self.n_genes, self.k = values, fixed, n_genes, n_components
        none = np.arange(0)
        self.genes = none if fixed else self._chosen(np.arange(len(values)), none)[1]

    def _chosen(self, cells: Any, held_out: Any) -> Any:
        kept = np.setdiff1d(np.arange(self.values.shape[1]), held_out)
        y = self.values[np.ix_(cells, kept)]
        total = np.maximum(y.sum(1, keepdims=True), 1e-9)
        x = np.log1p(y * (np.median(total) / total))
        top = np.sort(np.argsort(-x.var(0))[: self.n_genes])
        return x[:, top] - x[:, top].mean(0), kept[top]

    def embed(self, cells: Any, held_out: Any) -> Any:
        if self.fixed:
            return self.values[cells]
        x = self._chosen(cells, held_out)[0].astype(float)
        v = np.linalg.eigh(x.T @ x)[1][:, ::-1][:, : self.k]
        return x @ (v * np.sign(v[np.abs(v).argmax(0), np.arange(v.shape[1])]))


def make_embedder(
    counts: Counts,
    data: Any,
    embedding: Any = None,
    n_genes: int = N_GENES,
    n_components: int = N_COMPONENTS,
) -> Embedder:
    if embedding is None:
        return Embedder(counts.block(slice(None)), False, n_genes, n_components)
    values = data.obsm[embedding] if isinstance(embedding, str) else embedding
    return Embedder(np.asarray(values, dtype=float), True, n_genes, n_components)
