"""Scores candidates on folds, doing the work that they share once.

Each estimator's `SearchSupport` says which candidates form a family, and what a family can share.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import signature
from typing import Any

from sklearn import config_context, get_config

from distmv._blocks import sources
from distmv._blocks.execution import is_infrastructure_fault
from distmv._blocks.graph import Graph
from distmv._blocks.memory import Plan
from distmv._blocks.patterns import Pending, compute_together, gather_blocks, read_whole, share
from distmv._blocks.progress import stage, with_progress
from distmv._blocks.runner import map_in_process
from distmv._data.folds import RowFolds
from distmv._data.study import Study
from distmv._estimators.searching import FoldScores, SearchSupport, SharedPasses, search_support
from distmv._projections.scores import score_correlations
from distmv._utils.arrays import Array, spans
from distmv._utils.notices import collected_warnings
from distmv.model_selection._folds import Fold, SearchData
from distmv.model_selection._splitting import as_partition

# Fits of data this small, that need no more memory than this, each run whole in one task.
_SMALL_DATA_BLOCKS, _SMALL_FIT_BYTES = 2, 500 * 2**20
_TASKS_PER_CHECKPOINT = 8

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
    correlations: Array | None = None  # held out, of shape (n_pairs, n_components)
    model: Any = None


@dataclass(frozen=True)
class Job:
    """Some candidates, by their numbers, and how to score them."""

    models: dict[int, Any]
    scorers: Scorers | None  # None for the estimator's own score
    with_train: bool
    raises: bool
    with_correlations: bool = False
    with_models: bool = False
    # scikit-learn keeps its settings for each thread, so tasks would not have the caller's.
    sklearn_config: dict[str, Any] = field(default_factory=get_config)

    @property
    def support(self) -> SearchSupport:
        """Of the first candidate, which speaks for its family."""
        return search_support(next(iter(self.models.values())))


def evaluate(
    job: Job, data: SearchData, folds: list[Fold], done: set[tuple[int, int]], *, in_steps: bool
) -> Iterator[list[Outcome]]:
    """Outcomes in batches, for all but the (candidate, fold) pairs that are `done`."""
    study = data.study
    small: list[tuple[Job, int]] = []
    large: list[Callable[[], list[Outcome]]] = []  # each of these is spread over the workers itself
    for family in _families(job):
        todo = [
            fold for fold in range(len(folds)) if any((c, fold) not in done for c in family.models)
        ]
        if not todo:
            continue
        plan = _plan(family, data, folds[0])
        needs_models = family.scorers is not None or family.with_models
        passes = plan and not needs_models and family.support.shared_passes(study, plan)
        if passes and (partition := as_partition(folds, study)):
            large.append(partial(_from_shared_passes, family, passes, partition))
        elif is_small(study, plan):
            small += [(family, fold) for fold in todo]
        else:
            large += [partial(_on_fold, data, folds[fold], family, fold) for fold in todo]
    yield from (step() for step in with_progress("search", large))
    for batch in spans(len(small), _TASKS_PER_CHECKPOINT if in_steps else max(len(small), 1)):
        whole = whole_data(graph := Graph(), data)
        shared = [share(graph, fold) for fold in folds]
        fits = [
            gather_blocks(_on_fold, whole, shared[fold], family, fold)
            for family, fold in small[batch]
        ]
        yield [outcome for outcomes in compute_together(fits) for outcome in outcomes]


def whole_data(graph: Graph, data: SearchData) -> Pending:
    """Small data as one value of a graph, in memory wherever a task needs it."""
    tables = data.study.sources
    hollow = share(graph, data.with_sources([None] * len(tables)))
    return gather_blocks(SearchData.with_sources, hollow, read_whole(graph, tables))


def call_scorer(
    scorer: Callable[..., Any], model: Any, data: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    """As in scikit-learn, weights go only to a scorer that takes them."""
    named = signature(scorer).parameters
    if "sample_weight" not in named and all(p.kind is not p.VAR_KEYWORD for p in named.values()):
        keywords = {name: value for name, value in keywords.items() if name != "sample_weight"}
    return scorer(model, *data, **keywords)


def _families(job: Job) -> list[Job]:
    families: dict[Any, dict[int, Any]] = {}
    for number, model in job.models.items():
        families.setdefault(search_support(model).family() or number, {})[number] = model
    return [replace(job, models=models) for models in families.values()]


def _plan(family: Job, data: SearchData, fold: Fold) -> Plan | None:
    """The plan of a fit on the fold. None if there can be no fit, which trying it will report."""
    try:
        views = data.shaped_like_cut(len(fold.train), family.support)
        return search_support(family.support.for_fold(fold.train)).plan(views)
    except ValueError:
        return None


def is_small(study: Study, plan: Plan | None) -> bool:
    size = study.n_rows * sum(map(sources.row_bytes, study.sources))
    fit_bytes = 0 if plan is None else plan.client_bytes + plan.task_bytes
    return size <= _SMALL_DATA_BLOCKS * sources.BLOCK_BYTES and fit_bytes <= _SMALL_FIT_BYTES


def _attempt(family: Job, fold: int, number: int, work: Callable[[Any, Outcome], None]) -> Outcome:
    outcome, start = Outcome(number, fold), time.perf_counter()
    with collected_warnings() as outcome.warnings, config_context(**family.sklearn_config):
        try:
            work(family.models[number], outcome)
        except Exception as error:
            if family.raises or is_infrastructure_fault(error):
                raise
            outcome.error = f"{type(error).__name__}: {error}"
    outcome.fit_time = time.perf_counter() - start - outcome.score_time
    return outcome


@stage("search")
def _on_fold(data: SearchData, fold: Fold, family: Job, number: int) -> list[Outcome]:
    train, test = (data.cut(rows, fold.train, family.support) for rows in (fold.train, fold.test))
    settings = family.support.keywords("fit", data.fit_settings)
    shared_fit = None if family.with_models else family.support.shared_fit(train.study, **settings)
    fit = shared_fit or partial(train.call, method="fit")

    def fit_and_score(candidate: Any, outcome: Outcome) -> None:
        fit(model := search_support(candidate).for_fold(fold.train))
        outcome.model, start = model if family.with_models else None, time.perf_counter()
        for part, rows in [("test", test), ("train", train)][: 1 + family.with_train]:
            if family.scorers is None:
                outcome.scores[f"{part}_score"] = float(rows.call(model, "score"))
            for name, scorer in (family.scorers or {}).items():
                score = call_scorer(scorer, model, rows.arguments(), rows.keywords("score"))
                outcome.scores[f"{part}_{name}"] = float(score)
        if family.with_correlations:
            scores = Study.of_views(test.call(model, "transform"), allow_absent=True).views
            weights = test.study.annotations.get("sample_weight")
            outcome.correlations = score_correlations(scores, weights)
        outcome.score_time = time.perf_counter() - start

    return [_attempt(family, number, candidate, fit_and_score) for candidate in family.models]


def _from_shared_passes(family: Job, shared_passes: SharedPasses, folds: RowFolds) -> list[Outcome]:
    shared: FoldScores | None = None

    def make_the_pass(model: Any, outcome: Outcome) -> None:
        nonlocal shared
        shared = shared_passes(folds, list(family.models.values()))

    first = _attempt(family, 0, min(family.models), make_the_pass)
    if shared is None:
        return [
            replace(first, candidate=c, fold=f) for c in family.models for f in range(folds.n_folds)
        ]

    def on_fold(fold: int) -> list[Outcome]:
        scores_of = shared.scorer(fold)

        def score(model: Any, outcome: Outcome) -> None:
            names = ["test_score", "train_score"][: 1 + family.with_train]
            test, train, by_pair = scores_of(model)
            outcome.scores = dict(zip(names, (test, train), strict=False))
            outcome.correlations = by_pair if family.with_correlations else None

        return [_attempt(family, fold, candidate, score) for candidate in family.models]

    by_fold = map_in_process(on_fold, range(folds.n_folds), work=shared.solve_work)
    outcomes = [outcome for part in by_fold for outcome in part]
    for outcome in outcomes:
        outcome.fit_time += first.fit_time / len(outcomes)
        outcome.warnings += first.warnings
    return outcomes
