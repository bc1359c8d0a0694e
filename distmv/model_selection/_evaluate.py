"""Scores candidates on folds, doing the work that they share once.

Candidates that differ only after the feature map form a family. A family shares one problem in
each fold, and one pass for all its folds where its feature map does not depend on the fold.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from dask.tokenize import tokenize
from sklearn.base import clone

from distmv._blocks import sources
from distmv._blocks.graph import Graph
from distmv._blocks.patterns import compute_together, gather_blocks, read_whole, share
from distmv._blocks.progress import stage, with_progress
from distmv._blocks.runner import map_in_process
from distmv._cca.solvers.fold_moments import FoldMoments
from distmv._utils.arrays import spans
from distmv._utils.notices import collected_warnings
from distmv.model_selection._folds import NCA, Data, Fold
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KTCCA
from distmv.nonparametric._base import MultiViewEstimator
from distmv.nonparametric._kernel_model import KernelModel

# Fits of data this small, that need no more memory than this, each run whole in one task.
_SMALL_DATA_BLOCKS, _SMALL_FIT_BYTES = 2, 350 * 2**20
_TASKS_PER_CHECKPOINT = 8
# A fit that is only scored needs fewer digits than one that is kept.
_SCORING_TOLERANCE = 1e-5

Scorers = dict[str, Callable[..., Any]]


@dataclass
class Outcome:
    """One candidate on one fold."""

    candidate: int
    fold: int
    scores: dict[str, float] = field(default_factory=dict)  # by "test_<name>" or "train_<name>"
    fit_time: float = 0.0
    score_time: float = 0.0
    error: str | None = None
    warnings: list[tuple[str, type[Warning]]] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    """Some candidates, by their numbers, and how to score them."""

    models: dict[int, Any]
    scorers: Scorers | None  # None for the estimator's own score
    with_train: bool
    raises: bool

    @property
    def first(self) -> Any:
        return next(iter(self.models.values()))


def evaluate(
    job: Job, data: Data, folds: list[Fold], done: set[tuple[int, int]], *, in_steps: bool
) -> Iterator[list[Outcome]]:
    """Outcomes in batches, for all but the (candidate, fold) pairs that are `done`."""
    small: list[tuple[Job, int]] = []
    large: list[Callable[[], list[Outcome]]] = []  # each of these is spread over the workers itself
    for family in _families(job):
        todo = [
            fold for fold in range(len(folds)) if any((c, fold) not in done for c in family.models)
        ]
        if not todo:
            continue
        if _shares_a_pass(family, data, folds):
            large.append(partial(_from_one_pass, family, data, folds))
        elif _is_small(family, data, folds[0]):
            small += [(family, fold) for fold in todo]
        else:
            large += [partial(_on_fold, data, folds[fold], family, fold) for fold in todo]
    yield from (step() for step in with_progress("search", large))
    for batch in spans(len(small), _TASKS_PER_CHECKPOINT if in_steps else max(len(small), 1)):
        graph = Graph()
        hollow = share(graph, data.with_sources([None] * len(data.sources)))
        whole = gather_blocks(Data.with_sources, hollow, read_whole(graph, data.sources))
        shared = [share(graph, fold) for fold in folds]
        fits = [
            gather_blocks(_on_fold, whole, shared[fold], family, fold)
            for family, fold in small[batch]
        ]
        yield [outcome for outcomes in compute_together(fits) for outcome in outcomes]


def _families(job: Job) -> list[Job]:
    families: dict[Any, dict[int, Any]] = {}
    for number, model in job.models.items():
        shares = isinstance(model, MultiViewEstimator)
        key = tokenize(model._problem_params()) if shares else number
        families.setdefault(key, {})[number] = model
    return [replace(job, models=models) for models in families.values()]


def _plan(family: Job, data: Data, fold: Fold) -> Any:
    """The plan of a fit on the fold. None if there can be no fit, which trying it will report."""
    try:
        model = for_fold(family.first, fold)
        return model._plan(data.shaped_like_cut(len(fold.train), model))
    except ValueError:
        return None


def _is_small(family: Job, data: Data, fold: Fold) -> bool:
    size = data.n_rows * sum(map(sources.row_bytes, data.sources))
    if size > _SMALL_DATA_BLOCKS * sources.BLOCK_BYTES:
        return False
    plan = _plan(family, data, fold) if isinstance(family.first, MultiViewEstimator) else None
    return plan is None or plan.client_bytes + plan.task_bytes <= _SMALL_FIT_BYTES


def _shares_a_pass(family: Job, data: Data, folds: list[Fold]) -> bool:
    model = family.first
    if family.scorers is not None or not isinstance(model, KernelModel) or isinstance(model, KTCCA):
        return False
    if not FoldMoments.suits([(fold.train, fold.test) for fold in folds], data.n_rows):
        return False
    plan = _plan(family, data, folds[0])
    if plan is None or plan.whole_kernels or plan.solver == "randomized":
        return False
    return all(kernel.ignores_the_rows for kernel in model._settings(data.views).kernels)


def for_fold(model: Any, fold: Fold) -> Any:
    if type(model) is NCA:  # its own vote is the natural score of a metric
        return NCAClassifier(**model.get_params())
    model = clone(model)
    if isinstance(model, KernelModel) and model.landmarks is not None:
        given = np.asarray(model.landmarks)
        model.landmarks = np.searchsorted(fold.train, given[np.isin(given, fold.train)]).tolist()
    return model


def _attempt(family: Job, fold: int, number: int, work: Callable[[Any, Outcome], None]) -> Outcome:
    outcome, start = Outcome(number, fold), time.perf_counter()
    with collected_warnings() as outcome.warnings:
        try:
            work(family.models[number], outcome)
        except Exception as error:
            # Storage that fails is no fault of a candidate's.
            if family.raises or isinstance(error, OSError):
                raise
            outcome.error = f"{type(error).__name__}: {error}"
    outcome.fit_time = time.perf_counter() - start - outcome.score_time
    return outcome


@stage("search")
def _on_fold(data: Data, fold: Fold, family: Job, number: int) -> list[Outcome]:
    train, test = (data.cut(rows, fold.train, family.first) for rows in (fold.train, fold.test))
    problem = None  # built by the first candidate that gets so far

    def fit_and_score(candidate: Any, outcome: Outcome) -> None:
        nonlocal problem
        model = for_fold(candidate, fold)
        if isinstance(model, MultiViewEstimator):
            if problem is None:
                problem = model._problem(train.views, model.plan(train.views))
                problem.tolerance = _SCORING_TOLERANCE
            model._fit(train.views, problem)
        else:
            model.fit(*train.arguments())
        start = time.perf_counter()
        for part, rows in [("test", test), ("train", train)][: 1 + family.with_train]:
            for name, scorer in (family.scorers or {"score": type(model).score}).items():
                outcome.scores[f"{part}_{name}"] = float(scorer(model, *rows.arguments()))
        outcome.score_time = time.perf_counter() - start

    return [_attempt(family, number, candidate, fit_and_score) for candidate in family.models]


def _from_one_pass(family: Job, data: Data, folds: Sequence[Fold]) -> list[Outcome]:
    moments: FoldMoments | None = None

    def one_pass(model: Any, outcome: Outcome) -> None:
        nonlocal moments
        solver = _plan(family, data, folds[0]).solver
        settings = replace(model._settings(data.views), solver=solver)
        moments = FoldMoments(data.views, settings, [fold.test for fold in folds])

    first = _attempt(family, 0, min(family.models), one_pass)
    if moments is None:
        return [
            replace(first, candidate=c, fold=f) for c in family.models for f in range(len(folds))
        ]

    def on_fold(fold: int) -> list[Outcome]:
        problem, held_out_score = moments.split(fold)

        def solve_and_score(model: Any, outcome: Outcome) -> None:
            solution = model._solver(data.views)(problem)
            outcome.scores["test_score"] = held_out_score(solution)
            if family.with_train:
                outcome.scores["train_score"] = float(solution.correlations.mean())

        return list(map(partial(_attempt, family, fold, work=solve_and_score), family.models))

    by_fold = map_in_process(on_fold, range(len(folds)), work=moments.solve_work)
    outcomes = [outcome for part in by_fold for outcome in part]
    for outcome in outcomes:
        outcome.fit_time += first.fit_time / len(outcomes)
        outcome.warnings += first.warnings
    return outcomes
