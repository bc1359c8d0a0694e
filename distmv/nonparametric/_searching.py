"""What the multi-view models share across the candidates and the folds of a search."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.tokenize import tokenize

from distmv._blocks.memory import Plan, require_room_on_workers
from distmv._cca.fit import FitSettings
from distmv._cca.problem import Problem
from distmv._cca.solvers.fold_moments import FoldMoments
from distmv._data.study import Study
from distmv._data.views import View
from distmv._estimators.searching import FoldScores, SearchSupport
from distmv._kernels.catalogue import Precomputed
from distmv._utils.arrays import Array

# A fit that is only scored needs fewer digits than one that is kept.
_SCORING_TOLERANCE = 1e-5


class MultiViewSupport(SearchSupport):
    """Candidates that differ only after the feature map share one problem in each fold."""

    takes_views = needs_finite_values = True

    def _keeps(self, *methods: str) -> bool:
        """Whether these are still distmv's own. A subclass's versions must not be passed over."""
        found = (getattr(type(self.estimator), name) for name in methods)
        return all(method.__module__.startswith("distmv.") for method in found)

    def plan(self, views: Sequence[View]) -> Plan:
        plan: Plan = self.estimator._plan(views)
        return plan

    def family(self) -> Hashable | None:
        params, free = self.estimator.get_params(), self.estimator._solve_parameters
        return tokenize({name: value for name, value in params.items() if name not in free})

    def shared_fit(self, train: Study) -> Callable[[Any], object] | None:
        problem: Problem | None = None  # built by the first candidate that gets so far

        def fit(model: Any) -> None:
            nonlocal problem
            if problem is None:
                require_room_on_workers(plan := model.plan(train.views), train.sources)
                problem = model._problem(train.views, plan)
                problem.tolerance = _SCORING_TOLERANCE
            model._fit(train, problem)

        return fit if self._keeps("fit") else None


class KernelSupport(MultiViewSupport):
    """Where the feature map does not depend on the fold, all folds share one pass too."""

    def precomputed(self, n_views: int) -> list[bool]:
        kernel = self.estimator.kernel
        kernels = kernel if isinstance(kernel, list | tuple) else [kernel] * n_views
        return [isinstance(name, str) and name == Precomputed.name for name in kernels][:n_views]

    def for_fold(self, train: Array) -> Any:
        model = super().for_fold(train)
        if model.landmarks is not None:
            given = np.asarray(model.landmarks)
            model.landmarks = np.searchsorted(train, given[np.isin(given, train)]).tolist()
        return model

    def one_pass(self, study: Study, plan: Any) -> Callable[[list[Array]], FoldScores] | None:
        if self.estimator._criterion_reads_rows or not self._keeps("fit", "score"):
            return None
        if plan.whole_kernels or plan.solver == "randomized":
            return None
        settings = replace(self.estimator._settings(study.views), solver=plan.solver)
        if not all(kernel.ignores_the_rows for kernel in settings.kernels):
            return None
        return partial(_MomentScores, study.views, settings)


class _MomentScores:
    def __init__(self, views: list[View], settings: FitSettings, tests: list[Array]) -> None:
        self._n_views, self._moments = len(views), FoldMoments(views, settings, tests)
        self.solve_work = self._moments.solve_work

    def scorer(self, fold: int) -> Callable[[Any], tuple[float, float]]:
        problem, held_out_score = self._moments.split(fold)

        def scores(model: Any) -> tuple[float, float]:
            solution = model._solver(self._n_views)(problem)
            return held_out_score(solution), float(solution.correlations.mean())

        return scores
