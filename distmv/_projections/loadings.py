"""How a view's columns go with its scores: over each column's observed cells, net of confounds.

With d = (1, confounds, scores) and a column x, all comes from the matrix Σ w (d, x)(d, x)ᵀ over the
rows in which x is observed. Eliminating its leading terms in turn regresses them out of the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from distmv._blocks.progress import stage
from distmv._blocks.runner import reduce_rows
from distmv._data.confounds import Confound
from distmv._data.views import View
from distmv._preparation.blocks import BlockReader
from distmv._preparation.gaps import Gaps
from distmv._preparation.learning import column_origins
from distmv._preparation.regressors import Regressors
from distmv._preparation.sums import add_outer_products, shifted_products
from distmv._projections.scores import is_absent
from distmv._utils.arrays import Array, Rows, dense, spans

_LOST_BYTES = 64 * 2**20
# A sum of squares that has fallen to these shares of itself, by centring or by regression, is
# rounding.
_CENTRED_AWAY, _REGRESSED_AWAY = 1e-13, 1e-9


@dataclass(frozen=True)
class ScoreFit:
    """For each column, and each score where there is a second axis."""

    variances: Array  # net of the confounds
    loadings: Array
    added: Array  # the share of that variance that a score explains, beyond those before it

    @property
    def explained_variance(self) -> Array:
        return np.asarray(self.variances @ self.added / (self.variances.sum() or 1))


def fit_to_scores(
    view: View,
    scores: View,
    regressors: Regressors | None = None,
    confounds: Sequence[Confound] = (),
    weights: View | None = None,
) -> ScoreFit:
    """One pass, unless the view has gaps and its columns and the categories are both many."""
    reader = BlockReader([view.name], regressors, allows_missing=True)
    sources = [scores.source, *reader.sources([view], confounds, weights)]
    basis = np.ones((1, 1))
    if regressors is not None:
        basis = np.c_[np.eye(len(regressors.basis), 1), regressors.basis]
    n_terms, basis = basis.shape[1], scipy.linalg.block_diag(basis, np.eye(scores.width))
    origins, step = column_origins(sources[:2]), max(_LOST_BYTES // (8 * len(basis) ** 2), 1)
    work, sums, fits = 4.0 * len(basis) * view.width, None, []
    for columns in spans(view.width, step):
        if sums is None or sums.n_gaps:
            state = _Request(reader, scores.name, origins, columns)
            sums = reduce_rows(_block_sums, add, sources, state, row_work=work)
        if not sums.gram[0, 0] > 0:
            raise ValueError(f"{view.name} and its scores have no row in common.")
        grams = sums.gram - basis.T @ sums.lost @ basis
        fits.append(_eliminated(grams, sums.crossed[:, columns].T, sums.squares[columns], n_terms))
    return ScoreFit(*map(np.concatenate, zip(*fits, strict=True)))


@dataclass(frozen=True)
class _Request:
    reader: BlockReader
    scores_name: str
    origins: list[Array]  # of the scores, and of the view
    columns: slice  # whose gaps this pass accounts for


@dataclass(frozen=True)
class _Sums:
    """As in `ViewSums`. With no gaps, one matrix of zeros in `lost` serves every column."""

    gram: Array
    lost: Array
    crossed: Array
    squares: Array
    n_gaps: int

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(add, vars(self).values(), vars(other).values()))


@stage("loadings")
def _block_sums(request: _Request, blocks: list[Rows], rows: slice) -> _Sums:
    block, scores = request.reader(blocks[1:], rows.start), dense(blocks[0])
    lacks_scores = is_absent(scores, request.scores_name, rows.start)
    scores = np.where(lacks_scores[:, None], 0, scores - request.origins[0])
    gaps: Gaps = block.gaps[0]
    weights, first = block.weights[:, 0] * ~lacks_scores, request.columns.start
    design = np.column_stack([np.ones(len(scores)), block.regressors, scores])
    size = block.expanded.shape[1] + scores.shape[1]
    lost = np.zeros((request.columns.stop - first if len(gaps.rows) else 1, size, size))
    if len(gaps.rows):
        terms = sp.hstack([block.expanded, sp.csr_array(scores)], format="csr")
        parts = terms.indptr, terms.indices, terms.data
        add_outer_products(lost, gaps.rows, gaps.columns - first, weights, *parts)
    weighted = weights[:, None] * design
    crossed, squares = shifted_products(gaps, request.origins[1], weighted)
    return _Sums(weighted.T @ design, lost, crossed, squares, len(gaps.rows))


def _eliminated(grams: Array, crossed: Array, squares: Array, n_terms: int) -> list[Array]:
    """The fields of `ScoreFit`. The first `n_terms` of d are 1 and the confounds."""
    counts, n_scores = grams[:, 0, 0].copy(), crossed.shape[1] - n_terms
    # Of the sums over all rows, since what the gaps take away from those leaves their rounding.
    floors = _CENTRED_AWAY * np.einsum("jaa->ja", grams).max(axis=0)
    floors[:n_terms] = _REGRESSED_AWAY * counts.max()
    crossed, left, added = crossed.copy(), squares.copy(), []
    for term in range(crossed.shape[1]):
        if term == 1:
            floor = np.maximum(_CENTRED_AWAY * squares, _REGRESSED_AWAY * left)
            floors = np.maximum(floors, _REGRESSED_AWAY * np.einsum("jaa->ja", grams))
        if term == n_terms:
            net = _beyond(left, floor)
            spreads = _beyond(np.einsum("jaa->ja", grams), floors)[:, -n_scores:]
            loadings = crossed[:, -n_scores:] / np.sqrt(net[:, None] * spreads)
        pivots = _beyond(grams[:, term, term], floors[..., term])
        added.append(crossed[:, term] ** 2 / pivots)
        ratios = grams[:, term] / pivots[:, None]
        left -= added[-1]
        crossed -= crossed[:, [term]] * ratios
        grams = grams - grams[:, term, :, None] * ratios[:, None]
    variances = np.where(np.isfinite(net), net, 0) / np.maximum(counts, 1e-300)
    return [variances, loadings.clip(-1, 1), np.column_stack(added[n_terms:]) / net[:, None]]


def _beyond(squares: Array, floor: Array) -> Array:
    """With infinity for what is only rounding, so that dividing by it gives 0."""
    return np.where(squares > floor, squares, np.inf)
