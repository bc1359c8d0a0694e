"""Takes a study's confounds and gaps out of its views, and keeps them as a design for the test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distmv._blocks.runner import gather_rows, map_rows
from distmv._blocks.sources import Source, is_sparse
from distmv._data.confounds import Confound
from distmv._data.containers.annotated import rows_or_absent
from distmv._data.study import Study
from distmv._data.views import RowContext
from distmv._estimators.searching import SearchSupport
from distmv._linalg.partialling import RowDesign
from distmv._preparation.study import prepare_study
from distmv._utils.arrays import Array, Rows
from distmv.model_selection._folds import SearchData


@dataclass(frozen=True)
class Design:
    context: RowContext
    confounds: Sequence[Confound]
    has_categories: list[bool]

    @property
    def needs_a_split(self) -> bool:
        """A refit needs every view in every row. In a kernel, it is misled by rows with gaps."""
        return self.context.has_idle_rows or any(self.context.design.most_gaps)

    def at(self, numbers: Array) -> Array:
        """1, the confounds' regressors, and any terms for each view's share of gaps."""
        (table,) = gather_rows([self.context.source], numbers)
        rows = self.context.design
        own = [rows.regressors(table, view) for view in range(rows.n_views)]
        return np.hstack([own[0], *[part[:, 1 + rows.n_confounds :] for part in own[1:]]])

    def keys(self, numbers: Array) -> list[tuple[Array, bool]]:
        """Ranks by which these rows may differ in spread, and whether each is a category."""
        sources = [self.context.source, *[confound.source for confound in self.confounds]]
        table, *values = gather_rows(sources, numbers)
        gaps = self.context.design.gaps(table).mean(axis=1)  # a fill varies less than a value
        keys = [(gaps > 0, True), (gaps, False)] if gaps.any() else []
        keys += zip(values, self.has_categories, strict=True)
        keys.sort(key=lambda key: not key[1])
        return [(np.unique(own, return_inverse=True)[1], is_category) for own, is_category in keys]


def adjusted(
    data: SearchData, support: SearchSupport, seed: int
) -> tuple[SearchData, Design | None]:
    """Each view is adjusted by its own rows alone, so all rows can serve: that links no two views.

    The result keeps its confounds only for a view whose columns could not lose them.
    """
    study = data.study
    # A sparse view is made dense too, block by block, where it is narrow enough.
    treatments = [
        replace(own, is_linear=own.is_linear and not is_sparse(view.source))
        for own, view in zip(support.treatments(len(study.views)), study.views, strict=True)
    ]
    preparation, ready = prepare_study(study, treatments, support.allows_missing, seed)
    if preparation is None or (context := ready.views[0].context) is None:
        return data, None
    sources = [view.source for view in ready.views]
    if context.has_idle_rows and support.allows_missing:  # or else their weight is 0
        sources = [_with_absent_rows(source, context, i) for i, source in enumerate(sources)]
    is_done = all(own.subtracts for own in preparation.columns)
    views = [replace(view, source=rows) for view, rows in zip(study.views, sources, strict=True)]
    terms = preparation.regressors.terms if preparation.regressors else []
    design = Design(context, study.confounds, [own.levels is not None for own in terms])
    kept = Study([*views], study.annotations, () if is_done else study.confounds, study.keys)
    return replace(data, study=kept), design


def _with_absent_rows(source: Source, context: RowContext, view: int) -> Source:
    sources, state = [source, context.source], (context.design, view)
    return map_rows(
        _absent_block,
        sources,
        state,
        row_shape=source.shape[1:],
        dtype=source.dtype,
        sparse=is_sparse(source),
    )


def _absent_block(state: tuple[RowDesign, int], blocks: list[Rows], rows: slice) -> Rows:
    design, view = state
    counts = design.weights(blocks[1])[:, view] > 0
    return rows_or_absent(blocks[0], np.where(counts, np.arange(len(counts)), -1))
