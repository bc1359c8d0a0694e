"""From the rows of each view to the lowest eigenvectors of its graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distmv._blocks.graph import Graph
from distmv._blocks.journal import resumed_step
from distmv._blocks.patterns import (
    Blocks,
    Pending,
    compute_together,
    gather_blocks,
    map_blocks,
    read_blocks,
    read_whole,
    share,
)
from distmv._blocks.runner import graph_for
from distmv._data.views import View
from distmv._kernels.base import Kernel
from distmv._knn.metrics import EUCLIDEAN
from distmv._knn.neighborhoods import Neighborhoods, neighborhood_blocks
from distmv._knn.search import work_among
from distmv._linalg.blas import matmul
from distmv._linalg.lanczos import Operator, leading_eigenpairs
from distmv._linalg.sparse import listed_matrix
from distmv._manifold import operators
from distmv._manifold.eigensolver import Spectrum, local_order, lowest_eigenpairs, tolerance
from distmv._manifold.local_fits import barycentric_weights, tangent_coordinates
from distmv._projections.kernel import KernelProjection
from distmv._utils.arrays import Array, Rows, stack_rows, stack_tables
from distmv._utils.notices import warn

_OPERATORS: dict[str, Callable[..., operators.GraphOperator]] = {
    "laplacian": operators.laplacian,
    "lle": operators.reconstruction,
    "hessian": operators.alignment,
    "ltsa": operators.alignment,
}
METHODS = tuple(_OPERATORS)
# RBF affinities of more rows than this are computed again, in tiles, for each product.
LARGEST_HELD_AFFINITY = 5000
SOLVE_WORK_PER_ROW = 2e6


@dataclass(frozen=True)
class GraphRule:
    """How one view's rows are linked."""

    method: str
    n_neighbors: int  # other than the row itself
    lle_reg: float
    dimension: int
    factor: Array | None = None  # scales the columns
    kernel: Kernel | None = None  # an RBF affinity between all pairs, in the place of neighbours
    metric: str = EUCLIDEAN  # under another, the graph and its map get rows of unit length
    squared_tolerance: float = 0.0  # within which a new row is a copy of one in the graph


@dataclass(frozen=True)
class SolvedGraph:
    spectrum: Spectrum
    squared_radii: Array  # the squared distance from each row to the last of its neighbours


def spectra(
    views: Sequence[View], rules: Sequence[GraphRule], counts: Sequence[int], seed: int
) -> list[SolvedGraph]:
    """Solve all the views in one graph, and so side by side. Their rows must be distinct."""
    work = sum(
        view.n_rows * (work_among(view.source, rule.n_neighbors) + SOLVE_WORK_PER_ROW)
        for view, rule in zip(views, rules, strict=True)
    )

    def solve() -> list[list[Any]]:
        graph = graph_for([view.source for view in views], work)
        pending = list(map(partial(_spectrum, graph, seed), views, rules, counts))
        return [[*vars(s.spectrum).values(), s.squared_radii] for s in compute_together(pending)]

    kept = resumed_step([rules, counts, seed], solve)
    found = [SolvedGraph(Spectrum(*fields), radii) for *fields, radii in kept]
    for view, solved, count in zip(views, found, counts, strict=True):
        report(view.name, solved.spectrum, count)
    return found


def _spectrum(graph: Graph, seed: int, view: View, rule: GraphRule, count: int) -> Pending:
    if rule.kernel is not None:
        rows = read_whole(graph, [view.source])
        return gather_blocks(_of_all_pairs, rows, rule.kernel, count, seed)
    tables = [] if rule.method == "laplacian" else [view.source]
    near = neighborhood_blocks(graph, view, rule.n_neighbors, rule.factor, tables)
    blocks: Blocks | list[Rows] = read_blocks(graph, tables, near.ranges) if tables else []
    fits = map_blocks(_local_fits, share(graph, rule), near, blocks)
    return gather_blocks(_of_neighbors, fits, rule.method, count, seed)


def _local_fits(rule: GraphRule, near: Neighborhoods, blocks: list[Rows]) -> list[Array]:
    """Each row's squared radius and neighbours, then any weights and tangent coordinates."""
    if rule.method == "laplacian":
        return [near.distances[:, -1], near.numbers]
    weights, tangents = [], []
    for grams in near.grams(blocks[0], near.tables[0], rule.factor):
        weights.append(barycentric_weights(grams, rule.lle_reg))
        if rule.method != "lle":
            tangents.append(tangent_coordinates(grams, rule.dimension))
    return [
        near.distances[:, -1],
        near.numbers,
        *[stack_rows(parts) for parts in (weights, tangents) if parts],
    ]


def _of_neighbors(parts: list[list[Array]], method: str, count: int, seed: int) -> SolvedGraph:
    squared_radii, neighbors, *fits = stack_tables(parts)
    order, places = local_order(listed_matrix(neighbors, 1.0))
    neighbors, *fits = (table.take(order, axis=0) for table in (neighbors, *fits))
    spectrum = lowest_eigenpairs(_OPERATORS[method](places[neighbors], *fits), count, seed)
    return SolvedGraph(spectrum.at(places), squared_radii)


def _of_all_pairs(blocks: list[Rows], kernel: Kernel, count: int, seed: int) -> SolvedGraph:
    (rows,) = blocks
    size = rows.shape[0]
    held = kernel.against(rows)(rows) if size <= LARGEST_HELD_AFFINITY else None
    if held is not None:
        np.fill_diagonal(held, 0)

    def affinity_times(block: Array) -> Array:
        if held is not None:
            return matmul(held, block)
        product = KernelProjection(kernel, rows, block, np.zeros(block.shape[1]), False)
        return np.asarray(product(rows, np.float64) - block)

    degrees = affinity_times(np.ones((size, 1)))[:, 0]
    if np.median(degrees) < 1e-3:
        gamma = kernel.parameters["gamma"]
        raise ValueError(
            f"With gamma={gamma:.3g} most rows of {kernel.view_name} have no affinity to any "
            "other. Lower gamma, or leave it at None."
        )
    degrees = np.maximum(degrees, 1e-9)  # a far outlier then has a score near the mean
    return SolvedGraph(all_pairs_spectrum(affinity_times, degrees, count, seed), np.zeros(size))


def all_pairs_spectrum(affinity_times: Operator, degrees: Array, count: int, seed: int) -> Spectrum:
    """The Laplacian's, where most pairs are linked."""
    size, roots = len(degrees), np.sqrt(degrees)[:, None]
    trivial = roots / np.linalg.norm(roots)

    def normalised(block: Array) -> Array:
        """D^(-1/2) W D^(-1/2), with its trivial eigenvalue moved from the top to the bottom."""
        return np.asarray(
            affinity_times(block / roots) / roots - 2 * trivial * matmul(trivial.T, block)
        )

    rng = np.random.default_rng(seed)
    values, vectors = leading_eigenpairs(normalised, size, min(count, size - 1), rng)
    return Spectrum(np.maximum(1 - values, 0), vectors, degrees, np.zeros(size, np.int64), 0.0)


def report(name: str, spectrum: Spectrum, count: int) -> None:
    sizes = np.sort(np.bincount(spectrum.subgraphs))[::-1]
    if len(sizes) > 1:
        listed = ", ".join(map(str, sizes[:8])) + (", ..." if len(sizes) > 8 else "")
        short = f" Its {count} operator components cannot cover them all." * (len(sizes) > count)
        warn(
            f"The graph of {name} is in {len(sizes)} pieces, of {listed} distinct rows, and each "
            f"needs components of its own.{short} Link more neighbours (n_neighbors) to join them, "
            "or raise n_operator_components and latent_dimensions."
        )
    if spectrum.residual > tolerance(len(spectrum.degrees)):
        from sklearn.exceptions import ConvergenceWarning  # workers do without scikit-learn

        warn(
            f"The eigenvectors of {name} did not converge: a residual is {spectrum.residual:.1g} "
            'of its eigenvalue. Use solver="landmark", or raise n_neighbors or lle_reg.',
            ConvergenceWarning,
        )
