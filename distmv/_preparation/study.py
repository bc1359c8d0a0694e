"""Prepares whole views, lazily where they are lazy: those of a fit, and new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks.patterns import map_blocks, read_blocks, share
from distmv._blocks.progress import stage
from distmv._blocks.runner import graph_for, map_rows
from distmv._blocks.sources import (
    Derivation,
    Source,
    is_lazy,
    is_sparse,
    plan_blocks,
    row_bytes,
    total_work,
)
from distmv._data.confounds import Confound
from distmv._data.study import Study
from distmv._data.views import RowContext, View
from distmv._linalg.blas import matmul
from distmv._linalg.partialling import RowDesign
from distmv._preparation.blocks import BlockReader
from distmv._preparation.columns import ColumnPreparation, Treatment
from distmv._preparation.learning import learn_views
from distmv._preparation.regressors import Regressors
from distmv._utils.arrays import Array, Rows, float_type, stack_rows, stack_tables
from distmv._utils.fingerprints import row_hashes

# In a longer study, a row's number is its mark.
_MOST_FINGERPRINTED_ROWS = 200_000


@dataclass(frozen=True)
class StudyPreparation:
    """All that a model has learned of confounds and gaps."""

    regressors: Regressors | None
    allows_missing: bool
    columns: list[ColumnPreparation]
    most_gaps: list[float]  # as in `RowDesign`
    # For each view, what the regressors of `RowDesign` add to the scores of its prepared rows.
    score_effects: list[Array]

    @property
    def confound_names(self) -> list[str] | None:
        return None if self.regressors is None else self.regressors.names

    def scores(
        self, number: int, view: View, confounds: Sequence[Confound], projection: Any
    ) -> Any:
        """Those of new rows, without the confounds' effects. NaN for a row that lacks the view."""
        reader = BlockReader([view.name], self.regressors, self.allows_missing)
        design = RowDesign(reader.n_regressors, [self.most_gaps[number]])
        step = _Step(reader, [self.columns[number]], design)
        rows, context = _prepared(step, reader.sources([view], confounds, None))
        scores = projection.apply(View(view.name, rows))
        state = design, self.score_effects[number]
        return map_rows(
            _adjusted, [scores, context], state, row_shape=scores.shape[1:], dtype=scores.dtype
        )

    def with_confounds(self, estimates: list[Any], confounds: Sequence[Confound]) -> list[Any]:
        """Estimates of each view's prepared columns, with these rows' confounds put back."""
        if self.regressors is None:
            return estimates
        return [
            None
            if rows is None
            else map_rows(
                _with_effects,
                [rows, *[confound.source for confound in confounds]],
                (self.regressors, own.effects),
                row_shape=rows.shape[1:],
                dtype=rows.dtype,
            )
            for rows, own in zip(estimates, self.columns, strict=True)
        ]


def _with_effects(state: tuple[Regressors, Array], blocks: list[Array], rows: slice) -> Array:
    regressors, effects = state
    added = matmul(regressors.expanded(blocks[1:], rows.start) @ regressors.basis, effects)
    return np.asarray(blocks[0] + added, blocks[0].dtype)


def _adjusted(state: tuple[RowDesign, Array], blocks: list[Array], rows: slice) -> Array:
    (design, effects), (scores, table) = state, blocks
    residual = design.residual(table, 0, scores, effects)
    return np.where(design.weights(table) > 0, residual, np.nan).astype(scores.dtype, copy=False)


def prepare_study(
    study: Study, treatments: Sequence[Treatment], allows_missing: bool, seed: int
) -> tuple[StudyPreparation | None, Study]:
    """Learn from these rows, and give them prepared. Weights alone leave nothing to keep."""
    views, weights = study.views, study.annotations.get("sample_weight")
    if weights is None and not study.confounds and not allows_missing:
        return None, study
    regressors = Regressors.of(study.confounds, weights) if study.confounds else None
    reader = BlockReader([view.name for view in views], regressors, allows_missing)
    sources = reader.sources(views, study.confounds, weights)
    learned, sums = learn_views(views, sources, reader, treatments, seed)
    columns, most_gaps = [own.preparation for own in learned], [own.most_gaps for own in learned]
    effects = [np.empty((0, 0))] * len(views)
    preparation = StudyPreparation(regressors, allows_missing, columns, most_gaps, effects)
    is_complete = not sums.n_idle and not any(own.most_gaps for own in sums.views)
    if is_complete and weights is None and regressors is None:
        return replace(preparation, most_gaps=[0.0] * len(views)), study

    design = RowDesign(
        reader.n_regressors, most_gaps, bool(np.ptp(sums.overlaps) == 0), sums.weight / study.n_rows
    )
    samples = [own.sample for own in learned]
    donors = [
        None if treatment.is_gram or not sums.n_idle else sample
        for treatment, sample in zip(treatments, samples, strict=True)
    ]
    step = _Step(reader, columns, design, donors, study.n_rows <= _MOST_FINGERPRINTED_ROWS)
    *prepared, table = _prepared(step, sources)
    stats = [own.stats for own in learned]
    context = RowContext(
        table,
        design,
        float(sums.overlaps.max()),
        bool(sums.n_idle),
        sums.has_complete_rows,
        stats,
        samples,
    )
    pairs = zip(views, prepared, strict=True)
    ready = Study(
        [View(view.name, rows, view.columns, context=context) for view, rows in pairs],
        study.without("sample_weight").annotations,
    )
    return preparation if regressors or allows_missing else None, ready


@dataclass(frozen=True)
class _Step:
    reader: BlockReader
    columns: list[ColumnPreparation]
    design: RowDesign
    # In a fit, a row that counts for nothing is replaced by one of these. It then misleads no
    # choice of landmarks or of a kernel's width.
    donors: list[Rows | None] | None = None
    is_fingerprinted: bool = False


def _prepared(step: _Step, sources: list[Source]) -> list[Source]:
    """The views, then their context. A pass that needs them all reads each block once."""
    views, width = sources[: len(step.columns)], step.design.width
    sparse = [
        own.keeps_sparse(is_sparse(rows)) for own, rows in zip(step.columns, views, strict=True)
    ]
    densified = sum(
        8 * rows.shape[1]
        for rows, kept in zip(views, sparse, strict=True)
        if is_sparse(rows) and not kept
    )
    work = sum((60 + step.reader.n_regressors) * row_bytes(rows) for rows in views)
    plan = plan_blocks(sources, work, extra_bytes=8 * width + densified)
    lazy = any(map(is_lazy, sources))
    graph = graph_for(sources, total_work(sources, work) if len(plan) > 1 else 0)
    blocks = read_blocks(graph, sources, plan)
    tables = map_blocks(_prepare_block, share(graph, step), blocks, blocks.rows)
    if not lazy:
        return stack_tables(tables.compute())
    kinds = [(rows.shape[1], float_type(rows.dtype)) for rows in views] + [(width, np.dtype(float))]
    arrays = [
        map_blocks(itemgetter(place), tables).to_array((size,), dtype, lazy=True, sparse=is_kept)
        for place, ((size, dtype), is_kept) in enumerate(zip(kinds, [*sparse, False], strict=True))
    ]
    Derivation(_prepare_block, step, sources).mark(arrays)
    return arrays


@stage("preparing the rows")
def _prepare_block(step: _Step, blocks: list[Rows], rows: slice | Array) -> list[Rows]:
    numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    block = step.reader(blocks, int(numbers[:1].sum()))
    weights = block.weights if step.donors is None else block.paired_weights
    marks = numbers.astype(np.uint64)
    if step.is_fingerprinted:
        marks = row_hashes([gaps.zeroed for gaps in block.gaps], 0) >> np.uint64(12)
    shares = np.array([gaps.shares for gaps in block.gaps]).T
    pairs, basis = zip(step.columns, block.gaps, strict=True), step.reader.basis
    views = [own(gaps, block.expanded, basis) for own, gaps in pairs]
    for view, donors in enumerate(step.donors or []):
        if donors is not None and len(idle := np.flatnonzero(weights[:, view] == 0)):
            chosen = donors[numbers[idle] % donors.shape[0]]
            views[view] = _with_rows(views[view], idle, chosen)
    return [*views, step.design.table(weights, shares, marks, block.regressors)]


def _with_rows(rows: Rows, places: Array, others: Rows) -> Rows:
    if not sp.issparse(rows):
        rows[places] = others
        return rows
    order = np.arange(rows.shape[0])
    order[places] = rows.shape[0] + np.arange(len(places))
    return stack_rows([rows, others])[order]
