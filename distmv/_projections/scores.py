"""Statistics of the views' scores, summed block by block."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from distmv._blocks.progress import stage
from distmv._blocks.runner import reduce_rows
from distmv._data.views import View, require_finite
from distmv._linalg.centred_sums import merge_by_key
from distmv._linalg.covariance import PairedStats, pair_correlations
from distmv._preparation.regressors import checked_weights
from distmv._utils.arrays import Array

_Pairs = dict[tuple[int, int], PairedStats]


def score_correlations(scores: Sequence[View], weights: View | None = None) -> Array:
    """Of shape (n_pairs, n_components), in one pass. A row of NaN lacks that view.

    A pair with fewer than two rows in common has NaN.
    """
    tables, names = [*scores, *filter(None, [weights])], [view.name for view in scores]
    found = reduce_rows(_paired_block, merge_by_key, [table.source for table in tables], names)
    correlations = _correlations(found, len(scores), scores[0].width)
    if np.isnan(correlations).all():
        raise ValueError("A correlation needs at least two views with two rows in common.")
    return correlations


def weighted_correlations(scores: Sequence[Array], weights: Array) -> Array:
    """The mean over the pairs, of scores in memory with a weight for each row and view."""
    found = _correlations(_pairs(scores, weights), len(scores), scores[0].shape[1])
    return np.asarray(np.nan_to_num(found).sum(axis=0) / max(np.isfinite(found[:, 0]).sum(), 1))


def _correlations(found: _Pairs, n_views: int, count: int) -> Array:
    pairs = combinations(range(n_views), 2)
    products = [found[p].products if p in found else np.zeros((2, 2, count)) for p in pairs]
    is_known = np.array([own.any() for own in products])
    return np.where(is_known[:, None], np.vstack(list(map(pair_correlations, products))), np.nan)


def _pairs(scores: Sequence[Array], weights: Array | None) -> _Pairs:
    pairs = list(combinations(range(len(scores)), 2))
    if weights is None:
        joint = PairedStats.of(scores)
        return {
            p: PairedStats(joint.count, joint.mean[[*p]], joint.products[[*p]][:, [*p]])
            for p in pairs
        }
    common = {(i, j): np.minimum(weights[:, i], weights[:, j]) for i, j in pairs}
    return {
        pair: PairedStats.of([scores[view][both > 0] for view in pair], both[both > 0])
        for pair, both in common.items()
        if both.any()
    }


@stage("scoring")
def _paired_block(names: list[str], blocks: list[Array], rows: slice) -> _Pairs:
    scores = blocks[: len(names)]
    has_view = np.column_stack(
        [~is_absent(*pair, rows.start) for pair in zip(scores, names, strict=True)]
    )
    if len(blocks) > len(names):
        return _pairs(scores, has_view * checked_weights(blocks[-1], rows.start)[:, None])
    return _pairs(scores, None if has_view.all() else 1.0 * has_view)


def is_absent(scores: Array, name: str, first_row: int) -> Array:
    """Marks the rows that are all NaN, and refuses any other that is not finite."""
    if (marks := np.isnan(scores[:, 0])).any():
        marks &= np.isnan(scores).all(axis=1)
        scores = np.where(marks[:, None], 0, scores)
    require_finite(scores, name, first_row)
    return np.asarray(marks)
