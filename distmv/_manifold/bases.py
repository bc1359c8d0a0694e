"""The smooth functions on one view's graph, which are that view's features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distmv._blocks.runner import take_rows
from distmv._blocks.snapshots import lazy_copy
from distmv._blocks.sources import Source, as_dask, is_lazy
from distmv._data.views import View
from distmv._knn.copies import DistinctRows, distinct_rows
from distmv._manifold.eigensolver import Spectrum
from distmv._manifold.extension import GraphProjection
from distmv._manifold.spectra import GraphRule, spectra
from distmv._projections.base import Projection
from distmv._utils.arrays import Array

_LEAST_KEPT = 0.3


@dataclass(frozen=True)
class Basis(ABC):
    """The functions on a graph's rows, and each function's roughness."""

    vectors: Array  # orthonormal: the functions times √degrees
    functions: Array
    eigenvalues: Array
    penalties: Array
    gains: Array  # by which the functions extend to new rows

    @classmethod
    def of(cls, spectrum: Spectrum, least: int, own_share: float | None, **fields: Any) -> Self:
        """`own_share` is what a new row has of its own degree, or None if this is no Laplacian."""
        count, roots = len(spectrum.values), np.sqrt(spectrum.degrees)[:, None]
        gains = np.ones(count)
        if own_share is not None:
            # Nyström's extension divides by what an eigenvector keeps of itself in a step of the
            # walk. Where that is little, new rows would get noise, so such vectors are left out.
            kept, floor = 1 - spectrum.values + own_share, min(2 * own_share or 1, _LEAST_KEPT)
            count = min(max(int((kept >= floor).sum()), least), count)
            gains = 1 / np.maximum(kept[:count], floor / 2)
        values = spectrum.values[:count]
        # Which piece a row is in may be shared too. It counts as rough, to come after the rest.
        largest = np.argsort(-np.bincount(spectrum.subgraphs), kind="stable")[:-1][:count]
        marks = np.column_stack([roots, roots * (spectrum.subgraphs[:, None] == largest)])
        vectors = np.hstack([spectrum.vectors[:, :count], np.linalg.qr(marks)[0][:, 1:]])
        penalties = np.r_[np.maximum(values / (values[-1] or 1), 1e-14), np.ones(len(largest))]
        gains = np.r_[gains, np.ones(len(largest))]
        return cls(vectors, vectors / roots, spectrum.values, penalties, gains, **fields)

    def tables(self, weights: Array, offset: Array | float) -> list[Array]:
        """The scores of the graph's rows, and what each row gives to a new neighbour's."""
        return [self.functions @ mix - offset for mix in (weights, self.gains[:, None] * weights)]

    @abstractmethod
    def projection(self, weights: Array, offset: Array | float = 0) -> Projection:
        """The map from new rows to `functions @ weights - offset`."""

    def extension(self) -> Projection:
        """The map to all the functions."""
        return self.projection(np.eye(len(self.gains)))


@dataclass(frozen=True)
class NeighborBasis(Basis):
    """Of a graph that was built from the distinct rows `reference`."""

    rule: GraphRule
    reference: Source
    squared_radii: Array

    def projection(self, weights: Array, offset: Array | float = 0) -> GraphProjection:
        tables = [*self.tables(weights, offset), self.squared_radii[:, None]]
        if is_lazy(self.reference):
            return GraphProjection(self.rule, as_dask(self.reference), *map(lazy_copy, tables))
        return GraphProjection(self.rule, self.reference, *tables)


def neighbor_bases(
    views: Sequence[View],
    rules: Sequence[GraphRule],
    sizes: Sequence[tuple[int, int]],
    seed: int,
    counted: Sequence[Array | None],
) -> list[tuple[Basis, Array]]:
    """Each view's functions, and the place of each row among their rows.

    `sizes` are the least and the most functions. `counted` marks the rows of each view that its
    graph is to have. The others get any place.
    """
    if not views:
        return []
    distinct = list(map(_distinct_rows, views, rules, counted))
    found = spectra([own.view for own in distinct], rules, [most for _, most in sizes], seed)
    bases: list[tuple[Basis, Array]] = []
    for rule, own, solved, (least, _) in zip(rules, distinct, found, sizes, strict=True):
        own_share = 1 / float(solved.spectrum.degrees.mean() + 1) if rule.kernel else 0.0
        basis = NeighborBasis.of(
            solved.spectrum,
            least,
            own_share if rule.method == "laplacian" else None,
            rule=replace(rule, squared_tolerance=own.squared_tolerance),
            reference=own.view.source,
            squared_radii=solved.squared_radii,
        )
        bases.append((basis, own.places))
    return bases


def _distinct_rows(view: View, rule: GraphRule, counted: Array | None) -> DistinctRows:
    if counted is not None and not counted.all():
        kept = View(view.name, take_rows(view.source, np.flatnonzero(counted)))
        distinct = _distinct_rows(kept, rule, None)
        return replace(distinct, places=distinct.places[np.cumsum(counted) - 1])
    distinct = distinct_rows(view, rule.factor)
    if (n_rows := distinct.view.n_rows) <= (1 if rule.kernel else rule.n_neighbors):
        raise ValueError(
            f"{view.name} has only {n_rows} distinct rows in its graph, too few for each "
            f"to have {rule.n_neighbors} neighbours. Lower n_neighbors, or use KCCA for it."
        )
    return distinct
