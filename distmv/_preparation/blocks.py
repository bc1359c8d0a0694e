"""Reads one block of a study: its gaps, its weights, and the regressors of its confounds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distmv._blocks.sources import Source
from distmv._data.views import View
from distmv._preparation.gaps import Gaps
from distmv._preparation.regressors import Regressors, checked_weights
from distmv._utils.arrays import Array, Rows
from distmv._utils.caching import cached_property


@dataclass(frozen=True)
class StudyBlock:
    gaps: list[Gaps]
    weights: Array  # (n_rows, n_views), with 0 where a view is absent
    expanded: Rows  # 1 and the confounds' terms
    regressors: Array

    @cached_property
    def paired_weights(self) -> Array:
        """A row with only one view says nothing of what the views share."""
        return np.asarray(self.weights * ((self.weights > 0).sum(axis=1, keepdims=True) > 1))


@dataclass(frozen=True)
class BlockReader:
    """The blocks are those of the views, then of the confounds, then of any weights."""

    names: list[str]
    regressors: Regressors | None
    allows_missing: bool

    @staticmethod
    def sources(
        views: Sequence[View], confounds: Sequence[View], weights: View | None
    ) -> list[Source]:
        return [table.source for table in (*views, *confounds, weights) if table is not None]

    @property
    def n_regressors(self) -> int:
        return 0 if self.regressors is None else self.regressors.size

    @property
    def basis(self) -> Array:
        """From a block's `expanded` rows to 1 and the regressors."""
        if self.regressors is None:
            return np.ones((1, 1))
        return np.column_stack([np.eye(len(self.regressors.basis), 1), self.regressors.basis])

    def __call__(self, blocks: list[Rows], first_row: int) -> StudyBlock:
        gaps = [
            Gaps.of(block, name, first_row, allowed=self.allows_missing)
            for block, name in zip(blocks, self.names, strict=False)
        ]
        # By columns, since NumPy is slow along rows of a few entries.
        others, weights = blocks[len(gaps) :], np.array([g.shares < 1 for g in gaps], float).T
        if len(others) > (0 if self.regressors is None else len(self.regressors.terms)):
            weights *= checked_weights(others[-1], first_row)[:, None]
        if self.regressors is None:
            ones = sp.csr_array(np.ones((len(weights), 1)))
            return StudyBlock(gaps, weights, ones, np.empty((len(weights), 0)))
        expanded = self.regressors.expanded(others, first_row)
        return StudyBlock(gaps, weights, expanded, expanded @ self.regressors.basis)
