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
from distmv._preparation.learning import column_origins
from distmv._preparation.observed import ObservedSums, column_batches, observed_sums
from distmv._preparation.regressors import Regressors
from distmv._projections.scores import is_absent
from distmv._utils.arrays import Array, Rows, dense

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
    n_terms = 1 + reader.n_regressors
    basis = scipy.linalg.block_diag(reader.basis, np.eye(scores.width))
    origins = column_origins(sources[:2])
    work, sums, fits = 4.0 * len(basis) * view.width, None, []
    for columns in column_batches(view.width, len(basis)):
        if sums is None or sums.n_gaps:
            state = _Request(reader, scores.name, origins, columns)
            sums = reduce_rows(_block_sums, add, sources, state, row_work=work)
        if not sums.gram[0, 0] > 0:
            raise ValueError(f"{view.name} and its scores have no row in common.")
        grams = sums.grams(basis)
        fits.append(_eliminated(grams, sums.crossed[:, columns].T, sums.squares[columns], n_terms))
    return ScoreFit(*map(np.concatenate, zip(*fits, strict=True)))


@dataclass(frozen=True)
class _Request:
    reader: BlockReader
    scores_name: str
    origins: list[Array]  # of the scores, and of the view
    columns: slice  # whose gaps this pass accounts for


@stage("loadings")
def _block_sums(request: _Request, blocks: list[Rows], rows: slice) -> ObservedSums:
    block, scores = request.reader(blocks[1:], rows.start), dense(blocks[0])
    lacks_scores = is_absent(scores, request.scores_name, rows.start)
    scores = np.where(lacks_scores[:, None], 0, scores - request.origins[0])
    gaps, weights, expanded = block.gaps[0], block.weights[:, 0] * ~lacks_scores, block.expanded
    if len(gaps.columns):
        expanded = sp.hstack([expanded, sp.csr_array(scores)], format="csr")
    else:  # only its width is read
        expanded = sp.csr_array((0, expanded.shape[1] + scores.shape[1]))
    terms = np.column_stack([block.regressors, scores])
    return observed_sums(gaps, request.origins[1], weights, terms, expanded, request.columns)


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
            net = beyond_rounding(left, floor)
            spreads = beyond_rounding(np.einsum("jaa->ja", grams), floors)[:, -n_scores:]
            loadings = crossed[:, -n_scores:] / np.sqrt(net[:, None] * spreads)
        pivots = beyond_rounding(grams[:, term, term], floors[..., term])
        added.append(crossed[:, term] ** 2 / pivots)
        ratios = grams[:, term] / pivots[:, None]
        left -= added[-1]
        crossed -= crossed[:, [term]] * ratios
        grams = grams - grams[:, term, :, None] * ratios[:, None]
    variances = np.where(np.isfinite(net), net, 0) / np.maximum(counts, 1e-300)
    return [variances, loadings.clip(-1, 1), np.column_stack(added[n_terms:]) / net[:, None]]


def beyond_rounding(squares: Array, floor: Array) -> Array:
    """With infinity for what is only rounding, so that dividing by it gives 0."""
    return np.where(squares > floor, squares, np.inf)
