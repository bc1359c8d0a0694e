"""A whole NCA fit: the plan, the tuning, the ascent, and a sweep over data of any size."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg

from distmv._blocks.progress import progress_bar
from distmv._blocks.runner import gather_rows, graph_for
from distmv._blocks.snapshots import derived
from distmv._blocks.threads import single_threaded_blas
from distmv._data.labels import encode
from distmv._data.summary import sample_row_numbers
from distmv._data.views import View
from distmv._linalg.blas import matmul, times
from distmv._linalg.columns import Scaling
from distmv._nca.ascent import AscentSettings, AscentState, ascend
from distmv._nca.data.cleaning import after_cleaning
from distmv._nca.data.columns import measure_columns
from distmv._nca.data.rows import LabelledRows, Preparation, lies_on_grid
from distmv._nca.data.sampling import RowOrder
from distmv._nca.data.table import LabelledTable
from distmv._nca.objective import Objective, evaluation_work
from distmv._nca.planning import NCAPlan, projection_work, sample_size
from distmv._nca.start import given_start
from distmv._nca.sweep import sweep
from distmv._nca.trials import TRIAL_ROWS
from distmv._nca.tuning import RETRIEVAL, Candidate, Tuner
from distmv._nca.votes import Voters
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array

_VOTE_ROWS, _AXES_ROWS = 4000, 1000
# Rows that are fewer than this for each entry of the map are too well learned to judge a vote.
_JUDGES_PER_ENTRY = 5


class NCAFit:
    """The data of one fit, measured and sampled. `selects` is None where held-out rows decide."""

    def __init__(
        self,
        table: LabelledTable,
        init: str | Array,
        n_components: int,
        plan: NCAPlan,
        settings: AscentSettings,
        *,
        selects: bool | None,
        fills_gaps: bool,
    ) -> None:
        self.table, self.init, self.n_components, self.plan = table, init, n_components, plan
        self.data, view, textbook = table.sources, table.view, settings.alpha == 0
        if settings.alpha is not None:
            settings = replace(settings, alpha=settings.alpha / table.mean_weight)
        self.settings, self._order = settings, RowOrder(table, settings.seed)
        numbers = self._order.sample(sample_size(view), TRIAL_ROWS)
        labels, *weights = gather_rows(self.data[1:], numbers)
        self.columns, sample = measure_columns(
            view,
            numbers,
            encode(table.classes, labels),
            fills_gaps=fills_gaps,
            bounded=not textbook,
        )
        if not self.columns.varies.any():
            raise ValueError(f"Every row of {view.name} is the same, so no metric can be learned.")
        without_copies = not (textbook or lies_on_grid(sample))
        self._preparation = Preparation(self.columns, table.classes, plan.dtype, without_copies)
        name = init if isinstance(init, str) else "auto"
        if self._anchors(init, textbook):
            name = RETRIEVAL
        tables = [sample, labels, *weights]
        self._tuner = Tuner(tables, self._preparation, n_components, name, settings, selects)
        self._rows: LabelledRows | None = None

    def _anchors(self, init: str | Array, textbook: bool) -> bool:
        """Whether the classes are so many and small that LDA's map is the one to stay near."""
        if textbook or not isinstance(init, str) or init not in ("auto", "lda"):
            return False
        spanned = self.n_components < np.count_nonzero(self.table.sizes)
        return bool(spanned and self._order.has_few_classmates(TRIAL_ROWS))

    def _ascent_rows(self, kept: Array | None) -> LabelledRows:
        if self._rows is None:
            plan, n_rows, numbers = self.plan, self.plan.n_ascent_rows, None
            step_work = evaluation_work(n_rows, self.n_components, plan.n_neighbors)
            step_work += projection_work(self.table.view, n_rows, self.n_components)
            if plan.n_partitions > 1:
                numbers = np.sort(self._order.sample(n_rows, n_rows))
            new_graph = partial(graph_for, self.data, step_work, repeats=self.settings.max_iter)
            preparation = replace(self._preparation, kept=kept)
            self._rows = LabelledRows(self.data, preparation, new_graph, numbers)
        return self._rows

    def start(self) -> AscentState:
        with single_threaded_blas():  # its threads would only spin between the trials' small steps
            rows = self._ascent_rows(kept := self._tuner.kept())
        if isinstance(self.init, str):
            return self._tuner.start(rows)
        deviation = rows.preparation.deviation
        given = (self.init if kept is None else self.init[:, kept]) * deviation
        if self.settings.alpha is None:  # a tuned penalty goes with the tuned weighting
            return replace(self._tuner.start(rows), transformation=given)
        start = given_start(given, deviation)
        return AscentState(given, start.weights, alpha=self.settings.alpha, kept=kept)

    def standard_map(self, ascent: AscentState) -> Array:
        """The map on all standardised columns. Components beyond the kept columns' number are 0."""
        whole = np.zeros((self.n_components, self.table.view.width))
        kept = slice(None) if ascent.kept is None else ascent.kept
        whole[: len(ascent.transformation), kept] = ascent.transformation
        return np.asarray(whole * self.columns.varies)

    def voters(self, ascent: AscentState) -> Voters:
        """They lie along their principal axes, which changes no distance and suits an index."""
        table, scaling, cleaner = self.table, self.columns.scaling, self.columns.cleaner
        used = self.standard_map(ascent)[: len(ascent.transformation)]
        some = self._preparation([rows[:_AXES_ROWS] for rows in self._tuner.tables]).rows
        points = times(some, used.T).astype(np.float64)
        points -= points.mean(axis=0)
        axes = scipy.linalg.eigh(matmul(points.T, points))[1][:, ::-1]
        centring = Scaling(scaling.shift, np.ones(len(scaling.shift)))
        weights = matmul((used * scaling.factor).T, axes)
        projection = LinearProjection(centring, weights, np.zeros(len(used)))
        embed = after_cleaning(cleaner, projection).apply
        points = derived(lambda rows: embed(View(table.view.name, rows)), table.view.source)
        return Voters(projection, points, table.numbers, len(table.classes), cleaner, table.weights)

    def best_vote(self, voters: Voters, ascent: AscentState) -> str | int:
        """Rows that the map was fitted to can judge the vote only if they are too many to learn."""
        n_rows, vote = self.table.view.n_rows, None
        if n_rows <= max(2 * TRIAL_ROWS, _JUDGES_PER_ENTRY * ascent.transformation.size):
            with single_threaded_blas():
                vote = self._tuner.vote(n_rows)
        return vote or voters.best_vote(
            sample_row_numbers(n_rows, _VOTE_ROWS, self.settings.seed),
            without_copies=self._preparation.without_copies,
        )

    def run(
        self,
        ascent: AscentState,
        report: Callable[[AscentState], None],
        save: Callable[[AscentState], None] | None,
    ) -> AscentState:
        """Go on from `ascent`. `report` hears of each iteration, and `save` of every advance."""
        swept = self.plan.n_partitions > 1
        if ascent.alpha is None:  # the checkpoint is from before penalties were tuned
            ascent.alpha = self._tuner.alpha(Candidate(False), self._preparation)
        settings = replace(
            self.settings, max_iter=self.settings.max_iter - swept, alpha=ascent.alpha
        )
        objective = Objective(
            self._ascent_rows(ascent.kept), logarithm=settings.logarithm, dtype=self.plan.dtype
        )
        keep = save or (lambda ascent: None)
        with (
            progress_bar("NCA", settings.max_iter, ascent.n_iter) as advance,
            single_threaded_blas(),  # BLAS threads that spin between steps would slow the tasks
        ):

            def after_step(ascent: AscentState) -> None:
                keep(ascent)
                report(ascent)
                if advance is not None:
                    advance(1)

            keep(ascend(objective, ascent, settings, after_step))
        self._rows = None
        del objective
        if swept and ascent.n_swept < self.plan.n_partitions:
            preparation = replace(self._preparation, kept=ascent.kept)
            sweep(self._order, self.plan.n_partitions, preparation, settings, ascent, save)
            report(ascent)
        return ascent
