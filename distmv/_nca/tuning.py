"""Chooses the columns, the penalty and the vote by held-out rows.

The usual fit is left only for one that does clearly better. Short trials on a few rows come first.
They cannot see fine structure, so for a long table all of the sample has the last word.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distmv._blocks.runner import map_in_process
from distmv._nca.ascent import AscentSettings, AscentState
from distmv._nca.data.rows import Block, LabelledRows, Preparation
from distmv._nca.objective import evaluation_work
from distmv._nca.polls import HeldOut, best_vote
from distmv._nca.selection import relevance, useful_alone, useful_columns
from distmv._nca.start import START_ROWS, choose_start
from distmv._nca.trials import TRIAL_ROWS, Fold, Trial, folds_of, gain
from distmv._utils.arrays import Array, Rows
from distmv._utils.caching import cached_property

# Growing with the columns, the penalty stays the same if each of them is given twice.
_ALPHA_PER_COLUMN = 0.15
_ALPHA_STEP, _RELAXING_STEP, _MOST_STEPS = 4, 8, 3
_TRIAL_COMPONENTS, _TRIAL_ENTRIES = 32, 200_000
_TRIAL_ITERATIONS, _RELAXING_ITERATIONS, _TRIAL_TOL = 25, 10, 3e-4
# Where this share of the columns is useful, the rest do too little harm to look for.
_MOSTLY_USEFUL = 0.8
# Gains in standard errors: a slight one goes on along a path; a clear one leaves the usual fit.
_SLIGHT_GAIN, _CLEAR_GAIN, _GAINS_TO_STRENGTHEN = 0.5, 2.0, (1.0, 3.0)
# A table is long if it has this many rows, and this many for each entry of the map.
_LONG_ROWS, _LONG_ROWS_PER_ENTRY = 4 * TRIAL_ROWS, 4
# The penalty is on the distance from this start. At the first strength the map hardly moves.
RETRIEVAL, _ANCHOR_STRENGTHS = "retrieval", (256, 32, 4, 1 / 2, 1 / 16)


@dataclass(frozen=True)
class Candidate:
    selects: bool
    by_relevance: bool = False  # whether the columns are weighted by what they tell alone
    strength: float = 1.0  # times the usual penalty, unless the user gave one


class Tuner:
    """`tables` are a shuffled sample of X, y and any weights. `selects` is None for "auto"."""

    def __init__(
        self,
        tables: list[Rows],
        preparation: Preparation,
        n_components: int,
        init: str,
        settings: AscentSettings,
        selects: bool | None,
    ) -> None:
        self.tables, self.preparation, self.n_components = tables, preparation, n_components
        self.init, self.settings, self._selects = init, settings, selects
        anchored = init == RETRIEVAL and settings.alpha is None
        self._usual_strength = _ANCHOR_STRENGTHS[0] if anchored else 1.0
        self._tried: dict[Candidate, list[HeldOut]] = {}
        self._useful_by_fold: dict[int, Array] = {}

    @cached_property
    def _folds(self) -> list[Fold]:
        return folds_of(self.tables, self.preparation.classes, TRIAL_ROWS)

    def _whole_fold(self) -> Fold:
        return folds_of(self.tables, self.preparation.classes, len(self.tables[1]) - TRIAL_ROWS)[0]

    @cached_property
    def choice(self) -> Candidate:
        tunes_penalty = self.settings.alpha is None
        best = Candidate(bool(self._selects), strength=self._usual_strength)
        if not (tunes_penalty or self._selects is None) or not self._folds:
            return best
        if self._selects is None:
            best = replace(best, selects=self._gains_by_selecting())
        if not tunes_penalty:
            return best
        if self.init == RETRIEVAL:
            return self._loosened(best)
        best = self._best_of([replace(best, by_relevance=True)], best)
        steps = [_ALPHA_STEP, 1 / _ALPHA_STEP]
        for _ in range(_MOST_STEPS):
            others = [replace(best, strength=best.strength * step) for step in steps]
            if (better := self._best_of(others, best)) == best:
                break
            best, steps = better, [steps[others.index(better)]]
        return best

    def kept(self) -> Array | None:
        return useful_columns(self.preparation(self.tables)) if self.choice.selects else None

    def alpha(self, candidate: Candidate, preparation: Preparation) -> float:
        if self.settings.alpha is not None:
            return self.settings.alpha
        return candidate.strength * _ALPHA_PER_COLUMN * int((preparation.deviation > 0).sum())

    def start(self, rows: LabelledRows) -> AscentState:
        """Where the fit to all `rows` starts, and its penalty."""
        n_components = min(self.n_components, rows.width)
        least_rows = max(_LONG_ROWS, _LONG_ROWS_PER_ENTRY * n_components * rows.width)
        relaxes = self.settings.alpha is None and self.init != RETRIEVAL
        if relaxes and len(self.tables[1]) >= least_rows:
            return self._relaxed(Trial(self._whole_fold(), rows.preparation, n_components))
        n_rows = None if self.choice.by_relevance else START_ROWS
        sample = rows.preparation([table[:n_rows] for table in self.tables])
        return self._start(self.choice, n_components, rows, sample)

    def vote(self, n_voters: int) -> str | int | None:
        """None if these folds cannot tell, since their held-out classes have no voters."""
        if not self._folds:
            return "soft"
        if self._folds[0].has_new_classes:
            return None
        self._try([self.choice])
        return best_vote(self._tried[self.choice], n_voters)

    def _start(
        self, candidate: Candidate, n_components: int, rows: LabelledRows, sample: Block
    ) -> AscentState:
        is_cut = n_components < min(self.n_components, rows.width)
        init = "auto" if self.init == "identity" and is_cut else self.init
        weighting = relevance(sample) if candidate.by_relevance else None
        sample, seed = sample.take(slice(START_ROWS)), self.settings.seed
        start = choose_start(init, n_components, rows, sample, seed, weighting)
        alpha, kept = self.alpha(candidate, rows.preparation), rows.preparation.kept
        if init == RETRIEVAL:
            anchor = start.transformation
            return AscentState(anchor, start.weights, alpha=alpha, kept=kept, anchor=anchor)
        # Under a strong penalty, the first steps from a large map could overshoot to 0.
        shrunk = start.transformation / np.sqrt(max(candidate.strength, 1))
        return AscentState(shrunk, start.weights, alpha=alpha, kept=kept)

    def _relaxed(self, trial: Trial) -> AscentState:
        """The penalty is lowered step by step. A weak one from the start would fit the noise."""
        n_components = min(self.n_components, trial.rows.width)
        best = self._start(self.choice, n_components, trial.rows, trial.train)
        to_beat = trial.held_out(best := trial.fit(best, self.settings))
        settings = replace(
            self.settings, max_iter=min(self.settings.max_iter, _RELAXING_ITERATIONS)
        )
        for _ in range(_MOST_STEPS):
            weaker = trial.fit(replace(best, alpha=(best.alpha or 0) / _RELAXING_STEP), settings)
            if gain([found := trial.held_out(weaker)], [to_beat]) <= _SLIGHT_GAIN:
                break
            best, to_beat = weaker, found
        return best

    def _loosened(self, first: Candidate) -> Candidate:
        """The anchor's hold is loosened while that does no harm, and the best one is taken."""
        folds = [self._whole_fold()] if len(self.tables[1]) >= _LONG_ROWS else self._folds
        useful: dict[int, Array] = {}

        def judged(candidate: Candidate) -> list[HeldOut]:
            return [self._trial(folds, useful, (candidate, fold)) for fold in range(len(folds))]

        best, to_beat = first, judged(first)
        for strength in _ANCHOR_STRENGTHS[1:]:
            found = judged(candidate := replace(first, strength=strength))
            if (margin := gain(found, to_beat)) > (_CLEAR_GAIN if best is first else _SLIGHT_GAIN):
                best, to_beat = candidate, found
            elif margin < -_SLIGHT_GAIN:
                break
        return best

    def _gains_by_selecting(self) -> bool:
        n_useful = useful_alone(self.preparation(self.tables)).sum()
        if n_useful >= _MOSTLY_USEFUL * self.preparation.columns.varies.sum():
            return False
        self._try(both := [Candidate(each, False, self._usual_strength) for each in (True, False)])
        margin = gain(self._tried[both[0]], self._tried[both[1]])
        if len(self.tables[1]) < _LONG_ROWS:  # few rows can seldom tell, and noise is the likelier
            return margin > -_SLIGHT_GAIN
        if margin <= _SLIGHT_GAIN:
            return False
        few, every = (self._trial([self._whole_fold()], {}, (each, 0)) for each in both)
        return gain([few], [every]) > _CLEAR_GAIN

    def _best_of(self, others: list[Candidate], best: Candidate) -> Candidate:
        self._try([best, *others])
        # The overfitting that a stronger penalty cures in a trial wanes as the rows grow in number.
        to_strengthen = np.clip(len(self.tables[1]) / TRIAL_ROWS, *_GAINS_TO_STRENGTHEN)
        margins = [
            gain(self._tried[other], self._tried[best])
            - (to_strengthen if other.strength > best.strength else _CLEAR_GAIN)
            for other in others
        ]
        return others[np.argmax(margins)] if max(margins) > 0 else best

    def _try(self, candidates: list[Candidate]) -> None:
        new = [candidate for candidate in candidates if candidate not in self._tried]
        if not (trials := [(each, fold) for each in new for fold in range(len(self._folds))]):
            return
        n_rows, n_components = (
            len(self._folds[0].train[1]),
            min(self.n_components, _TRIAL_COMPONENTS),
        )
        work = _TRIAL_ITERATIONS * evaluation_work(n_rows, n_components, None)
        run = partial(self._trial, self._folds, self._useful_by_fold)
        for (candidate, _), found in zip(
            trials, map_in_process(run, trials, work=work), strict=True
        ):
            self._tried.setdefault(candidate, []).append(found)

    def _trial(
        self, folds: list[Fold], useful: dict[int, Array], job: tuple[Candidate, int]
    ) -> HeldOut:
        """`useful` keeps each fold's columns for its later trials."""
        (candidate, number), preparation = job, self.preparation
        if candidate.selects:
            if number not in useful:
                useful[number] = useful_columns(preparation(folds[number].train))
            preparation = replace(preparation, kept=useful[number])
        width = len(preparation.deviation)
        n_components = min(
            self.n_components, width, _TRIAL_COMPONENTS, max(_TRIAL_ENTRIES // width, 4)
        )
        trial, settings = Trial(folds[number], preparation, n_components), self.settings
        start = self._start(candidate, n_components, trial.rows, trial.train)
        steps, tol = min(settings.max_iter, _TRIAL_ITERATIONS), max(settings.tol, _TRIAL_TOL)
        return trial.held_out(trial.fit(start, replace(settings, max_iter=steps, tol=tol)))
