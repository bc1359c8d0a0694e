"""A graph that the user gives, as affinities between rows and the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks.journal import resumed_step
from distmv._blocks.patterns import compute_together, gather_blocks, read_whole, share
from distmv._blocks.runner import graph_for, in_memory
from distmv._data.views import View
from distmv._manifold.bases import Basis
from distmv._manifold.eigensolver import Spectrum, local_order, lowest_eigenpairs
from distmv._manifold.operators import normalised_laplacian
from distmv._manifold.settings import GraphSettings
from distmv._manifold.spectra import SOLVE_WORK_PER_ROW, all_pairs_spectrum, report
from distmv._projections.base import Projection
from distmv._utils.arrays import Array, Rows, dense, float_type
from distmv._utils.fingerprints import fingerprints

# An eigenvector is too small to read at a row whose degree is below this share of the median.
_FAINT = 1e-4


@dataclass
class AffinityProjection(Projection):
    """Nyström's extension. A copy of a training row gets that row's `embedding`."""

    embedding: Array
    extension: Array
    in_graph: Array  # 1 for each training row that is a node, and else 0
    average: Array  # the scores of a row that is linked to no node
    marks: Array  # the training rows' fingerprints, sorted
    marked_rows: Array

    @property
    def n_outputs(self) -> int:
        return int(self.embedding.shape[1])

    @property
    def row_work(self) -> float:
        return 1e3 * self.n_outputs

    def __call__(self, rows: Rows) -> Array:
        degrees = (rows @ self.in_graph)[:, None]
        sums = rows @ self.extension
        scores = np.where(degrees > 0, sums / np.where(degrees > 0, degrees, 1), self.average)
        marks = fingerprints(rows)
        places = np.searchsorted(self.marks, marks).clip(max=len(self.marks) - 1)
        is_copy = self.marks[places] == marks
        scores[is_copy] = self.embedding[self.marked_rows[places[is_copy]]]
        return np.asarray(scores, float_type(rows.dtype))


@dataclass(frozen=True)
class GivenBasis(Basis):
    """It has a row for every training row, which is 0 for one that is not in the graph."""

    nodes: Array
    marks: Array  # the fingerprints of the nodes' rows

    def projection(self, weights: Array, offset: Array | float = 0) -> AffinityProjection:
        in_graph, order = np.zeros(len(self.functions)), np.argsort(self.marks, kind="stable")
        in_graph[self.nodes] = 1
        embedding, extension = self.tables(weights, offset)
        average = np.zeros(weights.shape[1]) - offset
        extension *= in_graph[:, None]
        return AffinityProjection(
            embedding, extension, in_graph, average, self.marks[order], self.nodes[order]
        )


@dataclass(frozen=True)
class GivenGraph(View):
    """A view that is a graph, with its smooth functions. No choice of a fit changes those."""

    basis: GivenBasis = field(kw_only=True)


def with_solved_graphs(
    views: Sequence[View], settings: Sequence[GraphSettings], seed: int
) -> list[View]:
    """Prepared views, with a `GivenGraph` in the place of each that is a graph."""
    if not (sizes := {i: graph.sizes for i, graph in enumerate(settings) if graph.is_given}):
        return list(views)
    counted = counted_rows(views)

    def solve() -> list[list[Any]]:
        sources = [views[i].source for i in sizes]
        graph = graph_for(sources, len(sizes) * views[0].n_rows * SOLVE_WORK_PER_ROW)
        pending = []
        for i, (_, count) in sizes.items():
            marks = share(graph, counted[:, i])
            rows = read_whole(graph, [views[i].source])
            pending.append(gather_blocks(_solve, rows, marks, views[i].name, count, seed))
        return compute_together(pending)

    solved = list(views)
    found = resumed_step([list(sizes.values()), seed], solve)
    for (i, (least, count)), (*fields, own_share, nodes, marks) in zip(
        sizes.items(), found, strict=True
    ):
        view, spectrum = views[i], Spectrum(*fields)
        report(view.name, spectrum, count)
        basis = GivenBasis.of(spectrum, least, own_share, nodes=nodes, marks=marks)
        vectors, functions = np.zeros((2, view.n_rows, basis.functions.shape[1]))
        vectors[nodes], functions[nodes] = basis.vectors, basis.functions
        basis = replace(basis, vectors=vectors, functions=functions)
        solved[i] = GivenGraph(**vars(view), basis=basis)
    return solved


def counted_rows(views: Sequence[View]) -> Array:
    """For each row and view of a prepared study, whether it has any weight."""
    if (context := views[0].context) is None:
        return np.ones((views[0].n_rows, len(views)), bool)
    return context.design.weights(in_memory(context.source)) > 0


def _solve(blocks: list[Rows], counted: Array, name: str, count: int, seed: int) -> list[Any]:
    """The fields of the spectrum, a new row's share of its own degree, the nodes, their marks."""
    (given,) = blocks
    nodes = np.flatnonzero(counted)
    affinity = given if counted.all() else given[nodes][:, nodes]
    is_full = (affinity != 0).sum() > len(nodes) ** 2 / 2
    affinity = (dense(affinity) if is_full else sp.csr_array(affinity)).astype(np.float64)
    affinity -= (np.diag if is_full else sp.diags_array)(affinity.diagonal())
    affinity = (affinity + affinity.T) / (2 * affinity.max() or 1)
    if not (is_linked := affinity.sum(axis=1) > 0).all():  # their neighbours count for nothing
        nodes, affinity = nodes[is_linked], affinity[is_linked][:, is_linked]
    if len(nodes) < 3:
        raise ValueError(f"{name} links only {len(nodes)} of the rows that count.")
    if is_full:
        spectrum = all_pairs_spectrum(affinity.__matmul__, affinity.sum(axis=1), count, seed)
    else:
        affinity.eliminate_zeros()
        order, places = local_order(affinity)
        operator = normalised_laplacian(affinity[order][:, order])
        spectrum = lowest_eigenpairs(operator, count, seed).at(places)
    roots, vectors = np.sqrt(spectrum.degrees)[:, None], spectrum.vectors
    faint = np.flatnonzero(spectrum.degrees < _FAINT * np.median(spectrum.degrees))
    kept = np.maximum(1 - spectrum.values, 0.5)
    vectors[faint] = affinity[faint] @ (vectors / roots) / roots[faint] / kept
    own_share = is_full / float(spectrum.degrees.mean() + 1)
    return [*vars(spectrum).values(), own_share, nodes, fingerprints(given)[nodes]]
