"""From confounds to regressors, which are centred and uncorrelated on the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

import numpy as np
import scipy.sparse as sp

from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import is_lazy
from distmv._data.confounds import Confound
from distmv._data.views import View
from distmv._preparation.observed import gram_of_sparse_rows
from distmv._preparation.terms import Terms, choose_terms
from distmv._utils.arrays import Array, Rows
from distmv._utils.caching import cached_property
from distmv._utils.notices import warn


@dataclass(frozen=True)
class Regressors:
    """`(terms - mean) @ whitener`, which on the training rows are centred and uncorrelated."""

    terms: list[Terms]
    mean: Array
    whitener: Array

    @classmethod
    def of(cls, confounds: Sequence[Confound], weights: View | None) -> "Regressors":
        sources = [confound.source for confound in confounds]
        terms = choose_terms(confounds)
        sources += [] if weights is None else [weights.source]
        gram = reduce_rows(_gram, add, sources, cls(terms, np.empty(0), np.empty(0)))
        if not gram[0, 0] > 0:
            raise ValueError("sample_weight is 0 in every row.")
        mean = gram[0, 1:] / gram[0, 0]
        values, vectors = np.linalg.eigh(gram[1:, 1:] / gram[0, 0] - np.outer(mean, mean))
        kept = values > 1e-13 * max(values[-1], 1)
        if kept.sum() >= confounds[0].n_rows - 2:
            raise ValueError(
                f"The confounds need {kept.sum()} regressors, which leave nothing of "
                f"{confounds[0].n_rows} rows. Pass a confound of many categories as groups."
            )
        return cls(terms, mean, vectors[:, kept] / np.sqrt(values[kept]))

    @property
    def size(self) -> int:
        return int(self.whitener.shape[1])

    @property
    def names(self) -> list[str] | None:
        names = [own.name for own in self.terms if own.name is not None]
        return names if len(names) == len(self.terms) else None

    def matched(self, given: Sequence[Confound]) -> list[Confound]:
        """The confounds of new rows, in the order of the fit."""
        names, by_name = self.names, {own.columns[0]: own for own in given if own.columns}
        if not given:
            listed = f" ({', '.join(names)})" if names else ""
            raise ValueError(f"The model was fitted with confounds{listed}. Pass them here too.")
        if names is not None and by_name:
            if absent := [name for name in names if name not in by_name]:
                raise ValueError(f"confounds lacks {absent[0]!r}, which the model was fitted with.")
            given = [by_name[name] for name in names]
        if len(given) != len(self.terms):
            raise ValueError(
                f"There are {len(given)} confounds, but the fit had {len(self.terms)}."
            )
        for terms, confound in zip(self.terms, given, strict=True):
            values = confound.source
            if not is_lazy(values) and (is_new := terms.is_new(values, confound.name)).any():
                warn(
                    f"{confound.name} has the category {str(values[is_new][0])!r}, which the "
                    "training rows lack. It is given their average effect."
                )
        return list(given)

    def expanded(self, blocks: Sequence[Array], first_row: int) -> Rows:
        """1 and the terms, as sparse rows. A new category takes the mean of the indicators."""
        shape = len(blocks[0]), 1 + sum(terms.n_entries for terms in self.terms)
        entries, places = np.empty(shape), np.empty(shape, np.int32)
        entries[:, 0], places[:, 0] = 1, 0
        column, width, unseen = 1, 1, []
        for place, (terms, values) in enumerate(zip(self.terms, blocks, strict=False)):
            title = f"confound {place}" if terms.name is None else f"the confound {terms.name!r}"
            is_new = terms.write(values, title, first_row, (entries, places, column, width))
            column, width = column + terms.n_entries, width + terms.width
            if terms.levels is not None and is_new is not None:
                unseen.append((is_new, slice(width - len(terms.levels), width)))
        starts = np.arange(0, entries.size + 1, shape[1], dtype=np.int32)
        expanded = sp.csr_array((entries.ravel(), places.ravel(), starts), (shape[0], width))
        for is_new, levels in unseen:
            means = np.zeros((1, width))
            means[0, levels] = np.r_[1, self.mean][levels]
            expanded += sp.csr_array(1.0 * is_new[:, None]) @ sp.csr_array(means)
        return expanded.sorted_indices() if unseen else expanded

    @cached_property
    def basis(self) -> Array:
        """From the expanded rows to the regressors."""
        return np.vstack([-self.mean @ self.whitener, self.whitener])


def checked_weights(block: Array, first_row: int) -> Array:
    if block.dtype.kind not in "biuf":
        raise ValueError(f"sample_weight must hold numbers, not {block.dtype}.")
    if len(bad := np.flatnonzero(~np.isfinite(block) | (block < 0))):
        raise ValueError(
            f"sample_weight is {block[bad[0]]} at row {first_row + bad[0]}. A weight must be "
            "finite, and not negative."
        )
    return block.astype(np.float64)


def _gram(regressors: Regressors, blocks: list[Array], rows: slice) -> Array:
    expanded, has_weights = (
        regressors.expanded(blocks, rows.start),
        len(blocks) > len(regressors.terms),
    )
    weights = checked_weights(blocks[-1], rows.start) if has_weights else np.ones(len(blocks[0]))
    return gram_of_sparse_rows(expanded, weights)
