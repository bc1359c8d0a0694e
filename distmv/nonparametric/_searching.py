"""What the multi-view models share across the candidates and the folds of a search."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.tokenize import tokenize

from distmv._blocks.memory import Plan, require_room_on_workers
from distmv._cca.cross_validation import FoldIterations, FoldMoments
from distmv._cca.features.spaces import SampledViews
from distmv._cca.plan import FitSettings
from distmv._cca.problem import Problem
from distmv._data.folds import RowFolds, RowSelection
from distmv._data.study import Study
from distmv._data.views import View
from distmv._estimators.searching import SearchSupport, SharedPasses
from distmv._kernels.catalogue import Precomputed
from distmv._knn.metrics import EUCLIDEAN, METRICS
from distmv._manifold.reading import read_view
from distmv._manifold.settings import PRECOMPUTED
from distmv._preparation.columns import Treatment
from distmv._utils.arrays import Array

# A fit that is only scored needs fewer digits than one that is kept.
_SCORING_TOLERANCE = 1e-5
_LEAST_ROWS_TO_SHARE_WIDTHS = 50_000


class SharedProblems:
    """One fold's prepared rows, and their problem in the scaling that was last asked for."""

    def __init__(self) -> None:
        self._problems: dict[tuple[bool, ...], Problem] = {}
        self._prepared: Any = None

    def prepared(self, prepare: Callable[[], Any]) -> Any:
        self._prepared = self._prepared or prepare()
        return self._prepared

    def get(self, scale: Sequence[bool], build: Callable[[], Problem]) -> Problem:
        if (key := tuple(scale)) not in self._problems:
            self._problems.clear()  # each may hold n × n matrices
            self._problems[key] = build()
            self._problems[key].tolerance = _SCORING_TOLERANCE
        return self._problems[key]


class MultiViewSupport(SearchSupport):
    """Candidates that differ only after the feature map share one problem in each fold."""

    takes_views = True

    @property
    def needs_finite_values(self) -> bool:  # type: ignore[override]
        return not self.allows_missing

    def treatments(self, n_views: int) -> list[Treatment]:
        found: list[Treatment] = self.estimator._treatments(n_views)
        return found

    def plan(self, views: Sequence[View]) -> Plan:
        plan: Plan = self.estimator._plan(views)
        return plan

    def family(self) -> Hashable | None:
        params, free = self.estimator.get_params(), self.estimator._solve_parameters
        return tokenize({name: value for name, value in params.items() if name not in free})

    def shared_fit(self, train: Study, **settings: Any) -> Callable[[Any], object] | None:
        if not self.keeps("fit"):
            return None
        shared = SharedProblems()
        return lambda model: model._fit(train, shared, **settings)


def _are_named(name: str, parameter: Any, n_views: int) -> list[bool]:
    """For a parameter that is given by view. A wrong number of values is the fit's to refuse."""
    values = (
        parameter if isinstance(parameter, list | tuple | np.ndarray) else [parameter] * n_views
    )
    found = [isinstance(value, str) and value == name for value in values]
    return (found + [False] * n_views)[:n_views]


class GraphSupport(MultiViewSupport):
    def precomputed(self, n_views: int) -> list[bool]:
        return _are_named(PRECOMPUTED, self.estimator.affinity, n_views)

    def check_values(self, views: Sequence[View]) -> None:
        if self.keeps("fit"):  # a subclass may change the rows first
            views = [
                read_view(view, metric, self.allows_missing, is_training=True)
                for view, metric in zip(views, self._metrics(len(views)), strict=True)
            ]
        super().check_values(views)

    def _metrics(self, n_views: int) -> list[str]:
        """A value that is not valid is the fit's to refuse."""
        found = np.full(n_views, EUCLIDEAN, object)
        for name in METRICS:
            found[_are_named(name, self.estimator.metric, n_views)] = name
        found[self.precomputed(n_views)] = PRECOMPUTED
        return list(found)

    def treatments(self, n_views: int) -> list[Treatment]:
        """Confounds are not to be removed before the model has brought rows to unit length."""
        pairs = zip(super().treatments(n_views), self._metrics(n_views), strict=True)
        return [replace(own, keeps_values=metric != EUCLIDEAN) for own, metric in pairs]

    def for_fold(self, train: RowSelection) -> Any:
        """A row whose neighbours in a given graph are all held out lacks that view in this fold."""
        model = super().for_fold(train)
        if model.missing == "error" and PRECOMPUTED in np.atleast_1d(model.affinity):
            model.missing = "allow"
        return model


class KernelSupport(MultiViewSupport):
    """Where the feature map does not depend on the fold, all folds share one pass too."""

    def family(self) -> Hashable | None:
        """The kind of `c` says whether a fit tunes itself, and whether it may choose `scale`."""
        c, fixed_scale = self.estimator.c, isinstance(self.estimator.scale, bool)
        kinds = {
            "auto" if isinstance(value, str) else value is None and not fixed_scale
            for value in (c if isinstance(c, list | tuple) else [c])
        }
        return super().family(), tokenize(c) if len(kinds) > 1 else frozenset(kinds)

    def precomputed(self, n_views: int) -> list[bool]:
        return _are_named(Precomputed.name, self.estimator.kernel, n_views)

    def for_fold(self, train: RowSelection) -> Any:
        model = super().for_fold(train)
        if model.landmarks is not None:
            given = np.asarray(model.landmarks)
            places = train.count_before(given)
            model.landmarks = places[train.count_before(given + 1) > places].tolist()
        return model

    def shared_passes(self, study: Study, plan: Any) -> SharedPasses | None:
        if self.estimator._criterion_passes or not self.keeps("fit", "score", "transform"):
            return None
        if study.confounds or "sample_weight" in study.annotations or not self.needs_finite_values:
            return None  # each fold learns its own preparation
        if plan.whole_kernels or plan.solver == "randomized":
            return None
        settings = replace(self.estimator._settings(study.views), solver=plan.solver)
        # On long data, the columns' spreads and the kernels' widths are the same in every fold.
        long = plan.solver == "iterative" and study.n_rows >= _LEAST_ROWS_TO_SHARE_WIDTHS
        if any(kernel.kind.is_precomputed or kernel.scale is None for kernel in settings.kernels):
            return None
        if "auto" in self.estimator._regularisation(len(study.views)):  # each fold's own choice
            return None
        if not long and not all(kernel.ignores_the_rows for kernel in settings.kernels):
            return None
        return partial(_SharedScores, study, settings)


class _SharedScores:
    def __init__(
        self, study: Study, settings: FitSettings, folds: RowFolds, models: list[Any]
    ) -> None:
        self._n_views, self._goals = len(study.views), {}
        for model in models:
            with suppress(ValueError):  # it is raised again when that candidate is scored
                self._goals[id(model)] = model._goal(self._n_views)
        require_room_on_workers(plan := settings.plan(study.views), study.sources)
        sampled = SampledViews(study.views, settings, plan)
        self._shared: FoldMoments | FoldIterations = (
            FoldIterations(sampled, folds, list(self._goals.values()))
            if plan.solver == "iterative"
            else FoldMoments(sampled, folds)
        )
        self.solve_work = self._shared.solve_work

    def scorer(self, fold: int) -> Callable[[Any], tuple[float, float, Array]]:
        scores = self._shared.scorer(fold)
        return lambda model: scores(self._goals.get(id(model)) or model._goal(self._n_views))
