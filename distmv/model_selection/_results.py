"""Checks a search, runs it to a checkpoint, and tabulates what came out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import get_scorer

from distmv._blocks.runner import in_memory
from distmv._data.confounds import Confound
from distmv._data.serial import checked_serial
from distmv._data.study import Study
from distmv._estimators.searching import search_support
from distmv._preparation.study import prepare_study
from distmv._storage.checkpoints import Checkpoint
from distmv._storage.location import PathLike
from distmv._utils.arrays import Array
from distmv._utils.notices import ChanceWarning, warn
from distmv.model_selection._evaluate import Job, Outcome, Scorers, evaluate
from distmv.model_selection._folds import SearchData
from distmv.model_selection._splitting import Split, is_fold_count, split_rows


def with_params(estimator: Any, params: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(params, safe=False))


def scorers_for(scoring: Any, estimator: Any) -> Scorers | None:
    if scoring is None:
        return None
    if not isinstance(scoring, Mapping):
        named = isinstance(scoring, list | tuple)
        scoring = {name: name for name in scoring} if named else {"score": scoring}
    if search_support(estimator).takes_views and not all(map(callable, scoring.values())):
        raise ValueError("For a multi-view model, scoring is None or a function (model, views).")
    return {name: get_scorer(scorer) for name, scorer in scoring.items()}


@dataclass(frozen=True)
class Evaluation:
    outcomes: list[list[Outcome]]  # by candidate, then by fold
    split: Split
    fit_keywords: dict[str, Any]  # for a fit on all the rows


def run_candidates(
    search: Any,
    candidates: list[dict[str, Any]],
    X: Any,
    y: Any,
    *,
    groups: Any,
    serial: Any,
    seed: int,
    path: PathLike | None = None,
    with_correlations: bool = False,
    with_models: bool = False,
    **by_row: Any,
) -> Evaluation:
    """Every candidate on every fold, under the settings of a search object."""
    raises, scorers = search.error_score == "raise", scorers_for(search.scoring, search.estimator)
    if isinstance(search.error_score, str) and not raises:
        raise ValueError(f"error_score must be a number or 'raise', not {search.error_score!r}.")
    serial = checked_serial(serial)
    models = {
        number: with_params(search.estimator, params) for number, params in enumerate(candidates)
    }
    support = search_support(search.estimator)
    data, groups = SearchData.of(support, X, y, groups, **by_row)
    split = _checked_split(search, data, groups, serial, seed)
    data, folds = data.with_hints(groups, serial), split.folds
    with_correlations &= data.takes_views and _can_correlate(split)
    job = Job(models, scorers, search.return_train_score, raises, with_correlations, with_models)

    done: dict[tuple[int, int], Outcome] = {}
    checkpoint = None
    if path is not None:
        identities = [fold.identity() for fold in folds]
        settings = [list(models.values()), scorers, job.with_train, identities]
        checkpoint = Checkpoint(
            path, "scored_fold", data.study.sources, [*settings, *data.fit_settings.items()]
        )
        done = {
            (saved["candidate"], saved["fold"]): Outcome(**saved)
            for saved in checkpoint.load() or []
            if saved["correlations"] is not None or not with_correlations
        }
    for batch in evaluate(job, data, folds, set(done), in_steps=checkpoint is not None):
        done |= {(outcome.candidate, outcome.fold): outcome for outcome in batch}
        if checkpoint is not None:  # a failure may pass, so a rerun tries it again
            checkpoint.save([_as_saved(o) for o in done.values() if not o.error])
        if search.verbose:
            print(f"[{type(search).__name__}] {len(done)} of {len(models) * len(folds)} fits")
    _report(list(done.values()), candidates)
    outcomes = [[done[number, fold] for fold in range(len(folds))] for number in models]
    return Evaluation(outcomes, split, data.keywords("fit"))


def _checked_split(
    search: Any, data: SearchData, groups: Array | None, serial: Any, seed: int
) -> Split:
    support = search_support(search.estimator)

    def make(study: Study) -> Split:
        split = split_rows(search.cv, support, study, groups, serial, seed)
        if search.scoring is None and support.scores_by_correlation and not _can_correlate(split):
            raise ValueError(
                "A held-out correlation needs at least 3 rows in each test fold, so leave-one-out "
                "cannot score a multi-view model. Use fewer folds."
            )
        return split

    given = (
        None if is_fold_count(search.cv) else make(data.study)
    )  # refused before any data is read
    support.check_values(data.study.views)
    study, is_weighted = data.study, "sample_weight" in data.study.annotations
    if support.takes_views and (study.confounds or is_weighted or support.allows_missing):
        # Rows that are sorted by a confound are no series once it is removed.
        treatments = [
            replace(t, keeps_values=t.is_gram, is_linear=False)
            for t in support.treatments(len(study.views))
        ]
        study = prepare_study(study, treatments, not support.needs_finite_values, seed)[1]
    split, context = given or make(study), study.views[0].context
    if groups is not None:
        _require_seen_categories(data.study.confounds, groups, len(split.folds))
    if len(split.folds) > 1 and (is_weighted or (context and context.has_idle_rows)):
        return replace(split, rows_per_unit=np.inf)  # only the folds' agreement can tell
    return split


def _require_seen_categories(confounds: Sequence[Confound], groups: Array, n_folds: int) -> None:
    """Several unseen sites in one held-out fold would correlate by their own effects."""
    members = np.unique(groups, return_inverse=True)[1]
    for confound in confounds if members.max() >= n_folds else ():
        values = in_memory(confound.source)
        if values.dtype.kind != "f" or not (values % 1).any():
            levels = np.unique(values.astype(str), return_inverse=True)[1]
            if levels.max() == members.max() == len(np.unique(np.c_[levels, members], axis=0)) - 1:
                raise ValueError(
                    f"{confound.name} is also the groups, so no fold could learn its effect on "
                    "the held-out rows. Pass it as one or the other."
                )


def _can_correlate(split: Split) -> bool:
    return min(len(fold.test) for fold in split.folds) >= 3


def _as_saved(outcome: Outcome) -> dict[str, Any]:
    return {k: value for k, value in vars(replace(outcome, warnings=[])).items() if k != "model"}


def _report(outcomes: list[Outcome], candidates: list[dict[str, Any]]) -> None:
    notices = {
        (outcome.candidate, kind): text
        for outcome in outcomes
        for text, kind in outcome.warnings
        # A search is meant to meet poor candidates, and its refit speaks for the best one.
        if not (issubclass(kind, ChanceWarning) and candidates[outcome.candidate])
    }
    for (number, kind), text in notices.items():
        warn(f"{candidates[number]}: {text}" if candidates[number] else text, kind)
    failures = {outcome.candidate: outcome.error for outcome in outcomes if outcome.error}
    causes = "".join(f"\n{candidates[number]}: {error}" for number, error in failures.items())
    if all(outcome.error for outcome in outcomes):
        raise ValueError(f"Every fit failed.{causes}")
    if failures:
        warn(f"{len(failures)} of {len(candidates)} candidates failed.{causes}", FitFailedWarning)


def tabulate(
    evaluation: Evaluation, candidates: list[dict[str, Any]], error_score: Any
) -> dict[str, Any]:
    """`cv_results_`."""
    ordered = [outcome for row in evaluation.outcomes for outcome in row]
    n_folds = len(evaluation.split.folds)
    results: dict[str, Any] = {}

    def summarise(name: str, values: list[float]) -> Array:
        table = np.reshape(np.array(values, np.float64), (len(candidates), n_folds))
        results[f"mean_{name}"], results[f"std_{name}"] = table.mean(axis=1), table.std(axis=1)
        return table

    for name in ("fit_time", "score_time"):
        summarise(name, [getattr(outcome, name) for outcome in ordered])
    for name in sorted({name for params in candidates for name in params}):
        values = np.fromiter((params.get(name) for params in candidates), object)
        results[f"param_{name}"] = np.ma.array(values, mask=[name not in p for p in candidates])
    results["params"] = candidates
    for name in next(outcome.scores for outcome in ordered if not outcome.error):
        table = summarise(name, [error_score if o.error else o.scores[name] for o in ordered])
        results |= {f"split{fold}_{name}": column for fold, column in enumerate(table.T)}
        if name.startswith("test_"):
            means = np.nan_to_num(table.mean(axis=1), nan=-np.inf)
            results[f"rank_{name}"] = rankdata(-means, method="min").astype(np.int32)
    errors = {outcome.candidate: outcome.error for outcome in ordered if outcome.error}
    results["error"] = [errors.get(number) for number in range(len(candidates))]
    return results
