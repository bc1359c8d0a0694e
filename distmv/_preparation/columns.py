"""The fitted step from a view's rows, as they come, to complete rows without their confounds."""

from dataclasses import dataclass

import numpy as np

from distmv._linalg.blas import matmul, times
from distmv._preparation.gaps import Gaps, expected_values, fill, stored_values
from distmv._utils.arrays import Array, Rows, dense


@dataclass(frozen=True)
class Treatment:
    """What a model needs done to one view."""

    is_linear: bool = False
    keeps_values: bool = False  # its kernel has no meaning for residuals
    is_gram: bool = False


@dataclass(frozen=True)
class ColumnPreparation:
    mean: Array  # where the confounds are at their average
    effects: Array  # of each regressor on each column
    subtracts: bool  # or else the confounds are removed from the features alone
    explained: Array  # columns of which the confounds leave only rounding
    mix: Array  # U and Ψ of the factor model
    unique: Array
    lowest: Array  # that a fill may be

    def keeps_sparse(self, is_sparse: bool) -> bool:
        return is_sparse and not self.subtracts

    def __call__(self, gaps: Gaps, regressors: Array) -> Rows:
        """Overwrites `gaps.zeroed`. A row that lacks the view is finite, and means nothing."""
        rows = gaps.zeroed
        if len(gaps.rows):
            expected = self.expected(gaps, regressors)
            evidence = np.empty((0, 0))
            if self.mix.size:
                evidence = (
                    times(rows.astype(np.float64, copy=False), self.mix) - self.mean @ self.mix
                )
                evidence -= regressors @ (self.effects @ self.mix)
            values = fill(gaps, expected, evidence, self.mix, self.unique)
            stored_values(rows)[gaps.places] = np.maximum(values, self.lowest[gaps.columns])
        if not self.subtracts:
            return rows
        rows = dense(rows)
        factors = regressors.astype(rows.dtype), self.effects.astype(rows.dtype)
        matmul(*factors, rows, scale=-1, add=True)
        rows[:, self.explained] = self.mean[self.explained]
        return rows

    def expected(self, gaps: Gaps, regressors: Array) -> Array:
        """Each missing cell's value, as far as the confounds tell."""
        tables = map(np.ascontiguousarray, (regressors, self.effects.T))
        return np.asarray(
            self.mean[gaps.columns] + expected_values(gaps.rows, gaps.columns, *tables)
        )
