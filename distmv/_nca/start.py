"""Where an NCA fit starts: the directions, the weighting of the columns, and the scale.

The softmax saturates or flattens with the data's units, and either leaves no gradient. So the
scale, and the choice between raw and standardised columns, are made by the objective on a sample.
Maps here act on standardised columns; raw columns are those times their deviations.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from distmv._linalg.blas import matmul, times
from distmv._linalg.lanczos import leading_eigenpairs
from distmv._nca.data.rows import Block, LabelledRows
from distmv._nca.pairs.softmax import BASE_TWO, all_pairs, as_columns
from distmv._utils.arrays import Array, Rows, dense, tiles
from distmv._utils.caching import cached_property

START_ROWS, _JUDGED_ROWS = 3000, 1000
# Wider data gets its principal directions by iteration, with no columns × columns matrix.
_WIDEST_COVARIANCE = 2048
_WIDE_LDA_DIRECTIONS = 200
_LDA_SHRINKAGE, _LEAST_SHRINKAGE, _LEAST_SPREAD = 1e-3, 1e-5, 1e-3
# A start with fewer effective neighbours than this gives a gradient of a few pairs' noise.
_LEAST_PERPLEXITY, _SCALE_STEP = 4, 1.5
_LEAST_LOUD_COLUMNS = 3


@dataclass(frozen=True)
class Start:
    transformation: Array
    # The optimiser and the penalty see `transformation / weights`.
    weights: Array


def start_directions(width: int, n_components: int) -> int:
    """The most vectors over the columns that finding a start multiplies at once."""
    return width if width <= _WIDEST_COVARIANCE else max(n_components, _WIDE_LDA_DIRECTIONS)


def _column_weightings(deviation: Array) -> list[Array]:
    """Standardised columns, and raw ones scaled together to a mean variance of 1.

    Raw columns are no candidate where one or two drown the rest. If those tell something of the
    classes, they make a fair start, and yet the penalty would keep the others out for good.
    """
    varies, variances = deviation > 0, np.square(deviation / deviation.max())
    weightings = [varies.astype(np.float64), np.sqrt(variances / variances[varies].mean())]
    n_loud = variances.sum() ** 2 / np.square(variances).sum()
    return weightings[: 2 if n_loud >= min(_LEAST_LOUD_COLUMNS, varies.sum() / 2) else 1]


def given_start(transformation: Array, deviation: Array) -> Start:
    """A user's map stays as it is, with the weighting in which it is smallest."""
    usable = [np.where(weights > 0, weights, 1) for weights in _column_weightings(deviation)]
    return Start(transformation, min(usable, key=lambda w: np.linalg.norm(transformation / w)))


def choose_start(
    init: str,
    n_components: int,
    rows: LabelledRows,
    sample: Block,
    seed: int,
    weighting: Array | None = None,
) -> Start:
    """Without a `weighting` of the columns, the one that starts best is taken."""
    n_classes = len(rows.preparation.classes)
    if init == "auto":
        init = "lda" if n_components < n_classes else "pca"
        if n_components >= n_classes and n_components >= min(rows.width, rows.n_rows):
            init = "identity"
    directions = getattr(_Directions(rows, n_components, seed), init)
    best, best_value = None, -np.inf
    weightings = _column_weightings(rows.preparation.deviation)
    for weights in weightings if weighting is None else [weighting]:
        transformation = directions(weights) * weights
        scale, value = _best_scale(times(sample.rows, transformation.T), sample)
        if best is None or value > best_value + 1e-6 * abs(best_value):
            best = Start(scale * transformation, np.where(weights > 0, weights, 1))
            best_value = value
    assert best is not None
    return best


def _best_scale(points: Array, sample: Block) -> tuple[float, float]:
    """The scale at which the mean of log pᵢ peaks, and the sum of pᵢ there."""
    spread = float(np.sqrt(points.var(axis=0, dtype=np.float64).sum())) or 1.0
    columns = as_columns(points) / points.dtype.type(spread / BASE_TWO)
    judged = min(len(points), _JUDGED_ROWS)

    def judge(scale: float, logarithm: bool) -> tuple[float, float]:
        scaled = columns * columns.dtype.type(scale)
        points = scaled, sample.labels, sample.copies, sample.log_weights
        return all_pairs(*points, 0, judged, logarithm, 0)[:2]

    scale, (value, _), rise = 1.0, judge(1, True), 0.0
    while scale < 1e6:
        larger, perplexity = judge(_SCALE_STEP * scale, True)
        if perplexity < _LEAST_PERPLEXITY * judged:
            break
        if larger <= value:  # whole steps alone would sway the choice between two starts
            fall = value - larger
            scale *= _SCALE_STEP ** ((rise - fall) / (rise + fall) / 2 if rise else 0)
            break
        scale, value, rise = _SCALE_STEP * scale, larger, larger - value
    return scale / spread, judge(scale, False)[0]


class _Directions:
    """Each of scikit-learn's starts, as `n_components` rows on columns multiplied by `weights`."""

    def __init__(self, rows: LabelledRows, n_components: int, seed: int) -> None:
        self.rows, self.n_components, self.seed = rows, n_components, seed

    def identity(self, weights: Array) -> Array:
        return np.eye(self.n_components, self.rows.width)

    def random(self, weights: Array) -> Array:
        return np.random.default_rng(self.seed).standard_normal(
            (self.n_components, self.rows.width)
        )

    def pca(self, weights: Array) -> Array:
        return _oriented(self._principal(weights).T)

    def lda(self, weights: Array) -> Array:
        """The directions of most between-class variance, with unit variance within classes."""
        return self._discriminants(weights, _LDA_SHRINKAGE, 1)[1]

    def retrieval(self, weights: Array) -> Array:
        """LDA's directions, each as long as suits a search for a new row's classmates.

        For Gaussian classes whose means have λ times the variance within them, the likelihood ratio
        weighs a squared difference by λ / (1 + λ).
        """
        ratios, directions = self._discriminants(weights, _LEAST_SHRINKAGE, 2)
        n_rows, n_classes = self.rows.n_rows, int(np.count_nonzero(self._class_sums[:, -1]))
        excess = ratios * max(n_rows - n_classes, 1) / max(n_classes - 1, 1) - 1  # F - 1
        # Below this edge, chance alone orders the directions, so they share their mean.
        if (unclear := excess < (1 + np.sqrt(len(ratios) / n_classes)) ** 2 - 1).any():
            excess[unclear] = excess[unclear].mean()
        spread = np.maximum(excess[: self.n_components] * n_classes / n_rows, _LEAST_SPREAD)
        return np.asarray(directions[: len(spread)] * np.sqrt(spread / (1 + spread))[:, None])

    def _discriminants(self, weights: Array, least: float, power: int) -> tuple[Array, Array]:
        """The ratios of variance between and within classes, largest first; their directions."""
        width, n_rows = self.rows.width, self.rows.n_rows
        if width <= _WIDEST_COVARIANCE:
            basis, total = None, self._covariance * weights * weights[:, None]
        else:
            count = max(self.n_components, min(_WIDE_LDA_DIRECTIONS, n_rows // 4))
            basis = self._broad_directions(weights, count)
            scaled = basis * weights[:, None]
            total = matmul(scaled.T, self._covariance_times(scaled))
        sums = self._class_sums[self._class_sums[:, -1] > 0]
        means = (sums[:, :-1] / sums[:, -1:] - self._mean) * weights
        spread = means * np.sqrt(sums[:, -1:] / n_rows)
        spread = spread if basis is None else matmul(spread, basis)
        between = matmul(spread.T, spread)
        # With few rows for the columns, plain LDA would fit their noise.
        shrinkage = (least + (len(total) / n_rows) ** power) * total.trace() / len(total)
        within = total - between + shrinkage * np.eye(len(total))
        # Directions beyond the classes' rank are then ordered by their variance.
        ratios, vectors = scipy.linalg.eigh(between + 1e-6 * total, within)
        vectors = vectors[:, ::-1][:, : self.n_components]
        return ratios[::-1], _oriented((vectors if basis is None else matmul(basis, vectors)).T)

    def _principal(self, weights: Array) -> Array:
        def weighted(vectors: Array) -> Array:
            return weights[:, None] * self._covariance_times(weights[:, None] * vectors)

        rng = np.random.default_rng(self.seed)
        return leading_eigenpairs(
            weighted, self.rows.width, self.n_components, rng, tolerance=1e-2
        )[1]

    def _broad_directions(self, weights: Array, count: int) -> Array:
        """Two power steps. LDA needs room to work in, not the principal directions themselves."""
        basis = np.random.default_rng(self.seed).standard_normal(
            (len(weights), min(count, len(weights)))
        )
        for _ in range(2):
            basis = weights[:, None] * self._covariance_times(weights[:, None] * basis)
            values, mix = scipy.linalg.eigh(matmul(basis.T, basis))
            basis = matmul(basis, mix / np.sqrt(np.maximum(values, 1e-14 * values[-1])))
        return basis

    @cached_property
    def _class_sums(self) -> Array:
        places = np.arange(n_classes := len(self.rows.preparation.classes))
        if 2 * n_classes > self.rows.n_rows:  # these rows may have only a few of the classes
            places = np.maximum(np.cumsum(self.rows.total(_class_sizes, n_classes) > 0) - 1, 0)
        return np.asarray(self.rows.total(_sum_by_class, places))

    @cached_property
    def _mean(self) -> Array:
        return np.asarray(self._class_sums[:, :-1].sum(axis=0) / self.rows.n_rows)

    @cached_property
    def _covariance(self) -> Array:
        return np.asarray(self.rows.total(_centred_products, self._mean) / self.rows.n_rows)

    def _covariance_times(self, vectors: Array) -> Array:
        if self.rows.width <= _WIDEST_COVARIANCE:
            return matmul(self._covariance, vectors)
        products = self.rows.total(_products_times, vectors) / self.rows.n_rows
        return np.asarray(products - np.outer(self._mean, matmul(self._mean[None], vectors)))


def _oriented(directions: Array) -> Array:
    largest = np.take_along_axis(directions, np.abs(directions).argmax(axis=1)[:, None], axis=1)
    return np.asarray(directions * np.where(largest < 0, -1, 1))


def _class_sizes(n_classes: int, block: Block) -> Array:
    return np.bincount(block.labels, minlength=n_classes)


def _sum_by_class(places: Array, block: Block) -> Array:
    return class_sums(block.rows, places[block.labels], places[-1] + 1)


def class_sums(rows: Rows, labels: Array, n_classes: int) -> Array:
    """Each class's column sums, then its size."""
    ones, n_rows = np.ones(len(labels), rows.dtype), len(labels)
    members = sp.csr_array((ones, (labels, np.arange(n_rows))), (n_classes, n_rows))
    sizes = np.bincount(labels, minlength=n_classes)
    return np.column_stack([dense(members @ rows).astype(np.float64), sizes])


def _centred_products(mean: Array, block: Block) -> Array:
    total = np.zeros((len(mean), len(mean)))
    for tile in tiles(len(block.labels), 8 * len(mean)):
        centred = dense(block.rows[tile]) - mean
        total += centred.T @ centred
    return total


def _products_times(vectors: Array, block: Block) -> Array:
    return times(block.rows.T, times(block.rows, vectors)).astype(np.float64)
