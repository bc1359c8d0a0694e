"""Finds rows that are copies of each other, exactly or but for rounding.

Exact copies share a fingerprint. Near ones agree along each of a few random directions.
"""

from dataclasses import dataclass
from operator import add

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from distmv._blocks.progress import stage
from distmv._blocks.runner import reduce_rows, take_rows
from distmv._blocks.sources import is_lazy
from distmv._data.views import View, require_finite
from distmv._linalg.blas import matmul
from distmv._preparation.learning import column_origins
from distmv._utils.arrays import Array, Rows, stack_tables, tiles
from distmv._utils.fingerprints import fingerprints

_DIRECTIONS, _SAMPLED_ROWS = 4, 128
# Copies lie within this share of the distance in which a usual row has a twentieth of the others.
# Outliers and a few far clusters do not move that distance, as they would a standard deviation.
_TOLERANCE, _NEAR_SHARE = 1e-5, 0.05
# A distance may be this many times what the random directions show of it.
_LEEWAY = 4


@dataclass(frozen=True)
class DistinctRows:
    view: View  # one copy of each row, which shares no memory with the given view
    places: Array  # of every given row among those
    squared_tolerance: float  # a new row within this of one of them is a copy too


def distinct_rows(view: View, factor: Array | None = None) -> DistinctRows:
    """`factor` scales the columns before distances are taken."""
    directions = np.random.default_rng(0).standard_normal((view.width, _DIRECTIONS))
    directions *= 1 if factor is None else factor[:, None]
    state = view.name, column_origins([view.source])[0], directions
    marks, sketches = stack_tables(reduce_rows(_sketch_block, add, [view.source], state))
    _, firsts, copies = np.unique(marks, return_index=True, return_inverse=True)
    sketches = sketches[firsts]  # in the order of their fingerprints, which is random
    tolerance = _near_distance(sketches[:_SAMPLED_ROWS]) * min(_TOLERANCE, 1 / len(firsts))
    originals = _originals(sketches, firsts, tolerance)[copies]
    is_kept, source = originals == np.arange(view.n_rows), view.source
    if not is_kept.all() or not is_lazy(source):
        source = take_rows(source, np.flatnonzero(is_kept))
    places = (np.cumsum(is_kept) - 1)[originals]
    return DistinctRows(View(view.name, source), places, (_LEEWAY * tolerance) ** 2)


@stage("finding copies")
def _sketch_block(
    state: tuple[str, Array, Array], blocks: list[Rows], rows: slice
) -> list[list[Array]]:
    (name, origin, directions), (block,) = state, blocks
    require_finite(block, name, rows.start)
    if sp.issparse(block):
        return [[fingerprints(block), block @ directions]]
    sketches = np.empty((len(block), _DIRECTIONS))
    for tile in tiles(len(block), 8 * len(origin), 2**19):
        matmul(block[tile] - origin, directions, sketches[tile])
    return [[fingerprints(block), sketches]]


def _near_distance(sketches: Array) -> float:
    rank = min(1 + int(_NEAR_SHARE * len(sketches)), len(sketches) - 1)
    distances = np.sort(cdist(sketches, sketches), axis=1)[:, rank]
    return float(np.nan_to_num(np.median(distances), posinf=0) / _DIRECTIONS**0.5)


def _originals(sketches: Array, numbers: Array, tolerance: float) -> Array:
    """For each of the rows with these numbers, the lowest number among its near copies."""
    members, groups = np.arange(len(numbers)), np.zeros(len(numbers), np.int64)
    for values in sketches.T:  # each direction splits the groups where it shows a gap
        order = np.argsort(values[members])
        order = order[np.argsort(groups[order], kind="stable")]
        members, groups = members[order], groups[order]
        gaps = (np.diff(groups) != 0) | ~(np.diff(values[members]) < tolerance)
        groups = np.cumsum(np.r_[0, gaps])[: len(members)]
        has_company = np.bincount(groups)[groups] > 1
        members, groups = members[has_company], groups[has_company]
    order = np.lexsort((numbers[members], groups))
    members, leaders = members[order], members[order][np.searchsorted(groups, groups)]
    # A long chain of close rows is a dense part of the data.
    is_copy = np.abs(sketches[members] - sketches[leaders]).max(axis=1) <= 2 * tolerance
    originals = numbers.copy()
    originals[members[is_copy]] = numbers[leaders[is_copy]]
    return originals
