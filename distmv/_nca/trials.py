"""Fits to part of a sample, and the rows that are held out of them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distmv._blocks.runner import graph_for
from distmv._blocks.threads import single_threaded_blas
from distmv._data.labels import encode
from distmv._knn.points import Points
from distmv._linalg.blas import times
from distmv._nca.ascent import AscentSettings, AscentState, ascend
from distmv._nca.data.rows import LabelledRows, Preparation
from distmv._nca.data.sampling import has_small_classes, split_sample
from distmv._nca.objective import AUTO_NEIGHBORS, Objective, evaluation_work
from distmv._nca.polls import MOST_POLLED, HeldOut, VoterIndex, standard_gain
from distmv._utils.arrays import Array, Rows

TRIAL_ROWS = 1500
_LEAST_ROWS, _MOST_EXACT_ROWS = 40, 4000


@dataclass(frozen=True)
class Fold:
    """Rows of X, y and any weights. If the held-out classes are new, their rows poll each other."""

    train: list[Rows]
    test: list[Rows]
    has_new_classes: bool


def folds_of(tables: list[Rows], classes: Array, n_train: int) -> list[Fold]:
    """Of the first rows of a shuffled sample. There are none if those are too few to tell."""
    if len(labels := encode(classes, tables[1][: n_train + TRIAL_ROWS])) < _LEAST_ROWS:
        return []
    are_small = has_small_classes(labels)
    return [
        Fold([table[train] for table in tables], [table[test] for table in tables], are_small)
        for train, test in split_sample(labels, n_train)
    ]


class Trial:
    def __init__(self, fold: Fold, preparation: Preparation, n_components: int) -> None:
        self.fold, self.train = fold, preparation(fold.train)
        n_rows = len(self.train.labels)
        self._test, self._is_exact = preparation(fold.test, n_rows), n_rows <= _MOST_EXACT_ROWS
        work = evaluation_work(n_rows, n_components, None if self._is_exact else AUTO_NEIGHBORS)
        self.rows = LabelledRows(fold.train, preparation, partial(graph_for, fold.train, work))

    def fit(self, start: AscentState, settings: AscentSettings) -> AscentState:
        """The state that the ascent reaches, as a start for another."""
        count = None if self._is_exact else settings.n_neighbors
        objective = Objective(
            self.rows, logarithm=settings.logarithm, dtype=self.rows.preparation.dtype
        )
        settings = replace(settings, alpha=start.alpha, n_neighbors=count)
        with single_threaded_blas():
            reached = ascend(objective, replace(start, curve=[]), settings)
        return replace(start, transformation=reached.transformation)

    def held_out(self, state: AscentState) -> HeldOut:
        voters, queries = (
            replace(block, rows=times(block.rows, state.transformation.T))
            for block in (self.train, self._test)
        )
        index = VoterIndex.of(queries if self.fold.has_new_classes else voters)
        poll = index.poll(Points.of(queries.rows, 0, queries.copies), MOST_POLLED)
        return HeldOut(poll, queries.labels, queries.weights)


def gain(challenger: list[HeldOut], champion: list[HeldOut]) -> float:
    """In standard errors, over the same folds."""
    ours, theirs = (
        np.concatenate([fold.scores for fold in side]) for side in (challenger, champion)
    )
    # Rows that are all but certain either way would make a trifle look significant.
    gains = np.round(ours - theirs, 3)
    return standard_gain(gains, np.concatenate([fold.weights for fold in champion]))
