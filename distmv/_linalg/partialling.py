"""Weights, absent views and confounds, as one change to each view's features.

The features Φᵢ become √wᵢ (Φᵢ - Rᵢ Bᵢ). The weight wᵢ is 0 in rows that lack the view, the
regressors Rᵢ are 1 and the confounds, and Bᵢ is the least-squares fit. These are again plain
columns, so their moments are positive semidefinite together, whichever rows each pair has.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._linalg.blas import matmul
from distmv._utils.arrays import Array, slices_of

# The regressors are whitened on all rows. A direction in which a view's own rows vary less than so
# many rows would, and less than this share, cannot be estimated from them.
FEWEST_ROWS, _LEAST_SHARE, _ROUNDING = 8, 0.02, 1e-6
_GAP_TERMS = 3


@dataclass(frozen=True)
class RowDesign:
    """Reads a table of each view's weight, each view's share of gaps, a mark, and the confounds."""

    n_confounds: int
    # For each view, the largest share of missing cells in a training row. Rows with gaps can look
    # alike in every view, so a nonlinear model treats that share as a confound. Else this is 0.
    most_gaps: Sequence[float]
    is_uniform: bool = True  # whether all the views weigh a row alike
    mean_weight: float = 1.0

    @property
    def n_views(self) -> int:
        return len(self.most_gaps)

    @staticmethod
    def table(weights: Array, gaps: Array, marks: Array, confounds: Array) -> Array:
        return _by_columns([weights, gaps, marks, confounds])

    @property
    def width(self) -> int:
        return 2 * self.n_views + 1 + self.n_confounds

    def weights(self, table: Array) -> Array:
        """Of shape (n_rows, n_views)."""
        return table[:, : self.n_views]

    def gaps(self, table: Array) -> Array:
        """Each view's share of missing cells."""
        return table[:, self.n_views : 2 * self.n_views]

    def marks(self, table: Array) -> Array:
        """Stands for a hash of each row's values, which preparing them would expose to rounding."""
        return table[:, 2 * self.n_views].astype(np.uint64)

    def confounds(self, table: Array) -> Array:
        return table[:, 2 * self.n_views + 1 :]

    def _gap_terms(self, table: Array, view: int) -> list[Array]:
        if not self.most_gaps[view]:
            return []
        shares = np.minimum(self.gaps(table)[:, view] / self.most_gaps[view], 1)
        return [shares > 0, shares, shares**2]

    def regressors(self, table: Array, view: int) -> Array:
        """Rᵢ, of which the first column is 1."""
        ones = np.ones(len(table))
        return _by_columns([ones, self.confounds(table), *self._gap_terms(table, view)])

    def residual(self, table: Array, view: int, centred: Array, effects: Array) -> Array:
        """`effects` has a row for each regressor but the first."""
        if not len(effects):
            return centred
        return np.asarray(centred - matmul(self.regressors(table, view)[:, 1:], effects))

    def joint_roots(self, table: Array) -> Array:
        """A factor for each view, whose product is the row's weight if it has all the views."""
        return np.asarray(self.weights(table).min(axis=1, keepdims=True) ** (1 / self.n_views))

    def scaled(self, table: Array) -> tuple[Array, Array]:
        """Each view's √wᵢ, and the columns of all the √wᵢ Rᵢ. Views share those that are equal."""
        roots, views = np.sqrt(self.weights(table)), range(self.n_views)
        if self.is_uniform:
            others = [term for view in views[1:] for term in self._gap_terms(table, view)]
            own = [np.ones(len(table)), self.confounds(table), *self._gap_terms(table, 0)]
            scaled = _by_columns([*own, *others])
            return roots, np.multiply(scaled, roots[:, :1], out=scaled)
        return roots, _by_columns([roots[:, [i]] * self.regressors(table, i) for i in views])

    @property
    def places(self) -> list[Array]:
        """Of each view's regressors among those columns."""
        common, own = 1 + self.n_confounds, [_GAP_TERMS * bool(most) for most in self.most_gaps]
        if not self.is_uniform:
            return [np.r_[part] for part in slices_of([common + size for size in own])]
        return [np.r_[:common, common + part.start : common + part.stop] for part in slices_of(own)]

    @property
    def n_columns(self) -> int:
        return 1 + max(int(places[-1]) for places in self.places)

    def fits(self, gram: Array, crossed: Sequence[Array]) -> list[Array]:
        """Each view's Bᵢ, from the columns' products with themselves and with its features.

        It has a row for every column, which is 0 for those of other views.
        """
        found = [np.zeros_like(products) for products in crossed]
        for places, products, fit in zip(self.places, crossed, found, strict=True):
            mix = regressor_basis(gram[np.ix_(places, places)], self.mean_weight)
            fit[places] = matmul(mix, matmul(mix.T, products[places]))
        return found


def _by_columns(parts: Sequence[Array]) -> Array:
    """As `column_stack`, but column-major, since NumPy is slow along rows of a few entries."""
    rows = [np.atleast_2d(part.T) for part in parts]
    out = np.empty((sum(map(len, rows)), rows[0].shape[1]))
    return np.concatenate(rows, out=out).T


def regressor_basis(gram: Array, mean_weight: float) -> Array:
    """Orthonormal combinations of the regressors: the constant, and those that the rows support."""
    total = gram[0, 0] or np.inf
    means = gram[0, 1:] / total
    values, vectors = np.linalg.eigh(gram[1:, 1:] - np.outer(means, gram[0, 1:]))
    kept = values > np.clip(FEWEST_ROWS * mean_weight, _ROUNDING * total, _LEAST_SHARE * total)
    others = vectors[:, kept] / np.sqrt(values[kept])
    return np.block([[total**-0.5, -means @ others], [np.zeros((len(means), 1)), others]])


def partial_gram(
    gram: Array, roots: Array, regressors: Array, mean_weight: float
) -> tuple[Array, Array]:
    """Turn a kernel matrix, in place, into that of √w (Φ - R B).

    Returns B Φᵀ, and an orthonormal basis of √w R.
    """
    scaled = roots[:, None] * regressors
    basis = matmul(scaled, mix := regressor_basis(matmul(scaled.T, scaled), mean_weight))
    along = matmul(gram, roots[:, None] * basis)
    gram *= roots
    gram *= roots[:, None]
    half = roots[:, None] * along
    half -= matmul(basis, matmul(basis.T, half)) / 2
    matmul(np.hstack([half, basis]), np.hstack([basis, half]).T, gram, scale=-1, add=True)
    return matmul(mix, along.T), basis
