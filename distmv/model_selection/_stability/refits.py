"""Resamples any estimator through its own `fit` and `transform`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone

from distmv._blocks.execution import is_infrastructure_fault
from distmv._blocks.graph import Graph
from distmv._blocks.patterns import compute_together, gather_blocks, share
from distmv._blocks.progress import stage, with_progress
from distmv._blocks.runner import in_memory, persisted
from distmv._blocks.sources import as_array
from distmv._data.folds import ListedRows
from distmv._data.study import Study
from distmv._data.views import View, as_view, is_instance
from distmv._estimators.searching import search_support
from distmv._preparation.regressors import Regressors
from distmv._projections.loadings import fit_to_scores
from distmv._utils.arrays import Array, spans
from distmv._utils.notices import collected_warnings, warn
from distmv.model_selection._evaluate import is_small, whole_data
from distmv.model_selection._folds import SearchData
from distmv.model_selection._stability.resamples import Buckets, matching
from distmv.nonparametric._base import MultiViewEstimator
from distmv.nonparametric._manifold import ManifoldCCA

# What a fit chooses for itself, and keeps under the parameter's name with an underscore.
_TUNED = ("c", "scale", "gamma", "solver")
_RESAMPLES_PER_TASK = 10
# For each view, or None for a kernel matrix, which has no columns.
Loadings = list[Array | None]


def with_tuned_values(model: Any) -> Any:
    """A new estimator that takes as given what this fitted one chose."""
    if hasattr(model, "best_estimator_"):
        return with_tuned_values(model.best_estimator_)
    fixed = clone(model)
    if is_instance(model, "sklearn.pipeline", "Pipeline"):
        fixed.steps[-1] = model.steps[-1][0], with_tuned_values(model[-1])
        return fixed
    names = [name for name in _TUNED if name in fixed.get_params() and hasattr(model, f"{name}_")]
    return fixed.set_params(**{name: getattr(model, f"{name}_") for name in names})


def resample_fits(
    model: Any, data: SearchData, buckets: Buckets, draws: Array
) -> tuple[Loadings, Loadings]:
    """Each view's loadings, and those of every resample that can be fitted."""
    study, weights = data.study, data.study.annotations.get("sample_weight")
    regressors = Regressors.of(study.confounds, weights) if study.confounds else None
    refit = _Refit(with_tuned_values(model), buckets, regressors, get_config())
    sources = persisted(*[as_array(view.source) for view in _scores(model, data)])
    scores = {_scores_name(i): as_view(own, _scores_name(i)) for i, own in enumerate(sources)}
    data = replace(data, study=replace(study, annotations=study.annotations | scores))
    if is_small(study, search_support(refit.estimator).plan(study.views)):
        whole, shared = whole_data(graph := Graph(), data), share(graph, refit)
        batches = spans(len(draws), _RESAMPLES_PER_TASK)
        tasks = [gather_blocks(_attempts, shared, whole, draws[batch]) for batch in batches]
        outcomes = [outcome for batch in compute_together(tasks) for outcome in batch]
    else:  # each fit is spread over the workers itself
        rounds = with_progress("resampling", list(draws[:, None]))
        outcomes = [_attempts(refit, data, draw)[0] for draw in rounds]
    if errors := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        message = f"{len(errors)} of the {len(draws)} resamples could not be fitted"
        if 2 * len(errors) > len(draws):
            raise ValueError(f"{message}. In the first: {errors[0]}")
        warn(f"{message}, and are left out. In the first: {errors[0]}")
    by_view = zip(*[outcome for outcome in outcomes if not isinstance(outcome, str)], strict=True)
    resampled = [None if own[0] is None else np.array(own) for own in by_view]
    return refit.loadings(study, list(scores.values())), resampled


def _scores_name(view: int) -> str:
    return f"the scores of view {view}"


def _scores(model: Any, data: SearchData) -> list[View]:
    return Study.of_views(data.call(model, "transform")).views


@stage("resampling")
def _attempts(refit: "_Refit", data: SearchData, draws: Array) -> list[Loadings | str]:
    """A resample may fail where the study does not, as by lacking a rare column's few values."""
    outcomes: list[Loadings | str] = []
    for draw in draws:
        # The full fit has given any warning that is about the study.
        with collected_warnings(), config_context(**refit.sklearn_config):
            try:
                outcomes.append(refit(data, draw))
            except ValueError as error:
                if is_infrastructure_fault(error):
                    raise
                outcomes.append(str(error))
    return outcomes


@dataclass(frozen=True)
class _Refit:
    estimator: Any
    buckets: Buckets
    regressors: Regressors | None
    sklearn_config: dict[str, Any]  # which tasks would not have, since it is kept for each thread

    def __call__(self, data: SearchData, draw: Array) -> Loadings:
        """The loadings of one resample, matched to those of the full fit."""
        support, counts = search_support(self.estimator), self._counts(draw)
        numbers = np.flatnonzero(counts)
        rows = ListedRows(numbers if self._takes_weights else np.repeat(numbers, counts[numbers]))
        data, model = data.cut(rows, rows, support), support.for_fold(rows)
        annotations, n_views = dict(data.study.annotations), len(data.study.views)
        references = [annotations.pop(_scores_name(view)) for view in range(n_views)]
        if self._takes_weights:
            given = annotations.get("sample_weight")
            copies = counts[numbers] * (in_memory(given.source) if given else 1.0)
            annotations["sample_weight"] = View("sample_weight", copies)
        data = replace(data, study=replace(data.study, annotations=annotations))
        if shared_fit := support.shared_fit(data.study):  # it leaves out what `predict` needs
            shared_fit(model)
        else:
            data.call(model, "fit")
        sources = persisted(*[as_array(view.source) for view in _scores(model, data)])
        scores = [View(view.name, own) for view, own in zip(references, sources, strict=True)]
        pairs = zip(references, scores, strict=True)
        weights = annotations.get("sample_weight")
        agreement = np.array([fit_to_scores(*pair, weights=weights).loadings for pair in pairs])
        order, signs = matching(agreement, self._is_joint(n_views))
        return [
            None if own is None else (own[:, order] * view_signs).astype(np.float32)
            for own, view_signs in zip(self.loadings(data.study, scores), signs, strict=True)
        ]

    def loadings(self, study: Study, scores: list[View]) -> Loadings:
        rest = self.regressors, study.confounds, study.annotations.get("sample_weight")
        grams = search_support(self.estimator).precomputed(len(scores))
        return [
            None if is_gram else fit_to_scores(view, own, *rest).loadings
            for view, own, is_gram in zip(study.views, scores, grams, strict=True)
        ]

    def _counts(self, draw: Array) -> Array:
        return np.asarray(draw.astype(np.uint16)[self.buckets.at(slice(0, self.buckets.n_rows))])

    @property
    def _last_step(self) -> Any:
        step = self.estimator
        while is_instance(step, "sklearn.pipeline", "Pipeline"):
            step = step[-1]
        return step

    @property
    def _takes_weights(self) -> bool:
        """Others' code is given copies of rows, as it may ignore weights.

        A graph is not, since the copies of a row would be its nearest neighbours.
        """
        if isinstance(self._last_step, ManifoldCCA):
            return search_support(self._last_step).takes("fit", "sample_weight")
        is_ours = isinstance(self.estimator, MultiViewEstimator)
        return is_ours and search_support(self.estimator).keeps("fit")

    def _is_joint(self, n_views: int) -> bool:
        step = self._last_step
        is_ours = isinstance(step, MultiViewEstimator)
        return is_ours and step._goal(n_views).criterion.needs_rows(n_views)
