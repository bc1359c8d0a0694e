"""What every multi-view estimator shares: the steps of a fit, and all that follows it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from distmv._blocks.journal import Journal, journalled
from distmv._blocks.memory import Plan, require_room_on_workers
from distmv._cca.criteria.eigen import PairwiseCCA
from distmv._cca.problem import Criterion, Goal, Problem, Solution
from distmv._cca.tuning.choice import Tuning
from distmv._cca.tuning.proxies import Proxy
from distmv._data.serial import checked_serial
from distmv._data.study import Study
from distmv._data.views import View, as_view, require_columns
from distmv._estimators.docstrings import fill_docstring
from distmv._estimators.output import FrameOutput
from distmv._estimators.searching import SearchSupport
from distmv._estimators.state import DetachedState
from distmv._linalg.covariance import mean_correlations
from distmv._projections.base import Projection
from distmv._projections.regression import Regression
from distmv._projections.scores import paired_stats
from distmv._utils.arrays import Array
from distmv._utils.parameters import integer, seed_of
from distmv.nonparametric._searching import MultiViewSupport, SharedProblems

MULTI_VIEW_ATTRIBUTES = """
    correlations_ : ndarray of shape (latent_dimensions,)
        Each component's correlation on the training rows, as a mean over the pairs of views. It
        can be high even for noise, so judge a model by `cv_correlations_`, or by its `score` on
        held-out rows.
    cv_correlations_ : ndarray of shape (latent_dimensions,) or None
        Each component's correlation on rows that were held out while the model tuned itself. It is
        a little optimistic, since the best of several settings was kept, and on long data it can
        be low, since it comes from a sample. It is None if nothing was tuned.
    c_ : list of length n_views
        Each view's `c`, as it was chosen or given. None stands for the untuned penalty.
    scale_ : list of bool, of length n_views
        Whether each view's columns were divided by their standard deviations.
    solver_ : str
        The solver that was used, which is never "auto".
    n_columns_ : list of int, of length n_views
        The number of columns in each training view.
    column_names_ : list of length n_views
        The column names of each training view, or None for a view that had none.
    projections_ : list of length n_views
        The maps from rows to scores that `transform` applies. Their classes are private.
    regression_ : object or None
        What `predict` and `inverse_transform` use to map scores back to columns. Its class is
        private. It is None if a kernel is precomputed.
"""

_TRAINING_VIEWS = """
    views : list of array-like of shape (n_rows, n_columns)
        Two or more tables that describe the same samples, row by row. Each has its own number of
        columns, and may be a NumPy, Dask, Zarr or xarray array, a frame or a sparse matrix.
"""

_NEW_VIEWS = """
    views : list of array-like of shape (n_rows, n_columns)
        The views in the order of the fit, with the same columns and any number of rows. Pass None
        in the place of a view that is absent.
"""

_IGNORED_Y = """
    y : None, default=None
        Ignored. It is here because scikit-learn's tools pass it.
"""


class MultiViewEstimator(FrameOutput, DetachedState, BaseEstimator, ABC):  # type: ignore[misc]
    latent_dimensions: int
    projections_: list[Projection]
    regression_: Regression | Callable[[], Regression | None] | None
    # The parameters that the problem does not depend on, but only its solution.
    _solve_parameters: ClassVar[tuple[str, ...]] = ("latent_dimensions", "c")

    @fill_docstring(views=_TRAINING_VIEWS, y=_IGNORED_Y)
    def fit(
        self,
        views: Sequence[Any],
        y: None = None,
        *,
        groups: Any = None,
        serial: bool | str = "auto",
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit the model. The work is done at once, even if the views are lazy.

        Parameters
        ----------
        $views
        $y
        groups : array-like of shape (n_rows,), default=None
            Which rows belong together, such as those of one subject. While the model tunes itself,
            it holds out whole groups.
        serial : bool or "auto", default="auto"
            Whether neighbouring rows depend on each other, as in a time series. If they do, the
            model tunes itself on contiguous blocks. "auto" measures it.
        checkpoint : str, path or None, default=None
            A place to keep the results of the passes over the data, and of parts of long ones. If
            the fit is interrupted, the same call goes on from there. None keeps nothing.

        Returns
        -------
        self
            The fitted model.
        """
        study, journal = Study.of_views(views, groups=groups), None
        if checkpoint is not None:
            from distmv._storage.checkpoints import Checkpoint  # Zarr is slow to import

            self.plan(study.views)  # bad parameters are refused before the data is read
            kept = Checkpoint(checkpoint, "passes", study.sources, [self])
            journal = Journal(kept.load() or [], kept.save)
        with journalled(journal):
            self._fit(study, serial=serial)
        self._detach()
        return self

    def _fit(
        self, study: Study, shared: SharedProblems | None = None, *, serial: bool | str = "auto"
    ) -> None:
        """In a search, models that differ only in `_solve_parameters` have `shared` problems."""
        self._require_trainable(study)
        views, serial = study.views, checked_serial(serial)
        plan, goal = self._plan(views), self._goal(len(views))
        require_room_on_workers(plan, study.sources)
        tuning = self._tune(study, goal, serial)
        build = partial(self._problem, views, plan, tuning.scale)
        problem = build() if shared is None else shared.get(tuning.scale, build)
        solution = problem.solve(replace(goal, c=tuning.c))
        tuning.warn_of_chance(solution.correlations[0], plan.ranks)
        self.projections_ = problem.projections(solution)
        self.correlations_, self.solver_ = solution.correlations, plan.solver
        self.c_, self.scale_ = tuning.typed_c, tuning.scale
        self.cv_correlations_ = tuning.correlations
        # It takes a pass, and few of a search's scorers predict.
        regress = partial(problem.regression, solution, [view.source for view in views])
        self.regression_ = regress() if shared is None else regress
        self.n_columns_ = [view.width for view in views]
        self.column_names_ = [view.columns for view in views]
        self._set_fitted(views, problem, solution)

    @fill_docstring(views=_TRAINING_VIEWS)
    def plan(self, views: Sequence[Any]) -> Plan:
        """Say what a fit would do and how much memory it would need, without fitting.

        Parameters
        ----------
        $views

        Returns
        -------
        Plan
            Its `solver` is the one that the fit would use, and `passes` is how often the solver
            would read the data. Tuning and the regression for `predict` read samples besides.
            `worker_bytes` and `client_bytes` estimate the peak memory of a worker and of the
            calling process.
        """
        self._require_trainable(study := Study.of_views(views))
        return self._plan(study.views)

    @abstractmethod
    def _plan(self, views: Sequence[View]) -> Plan: ...

    @abstractmethod
    def _tune(self, study: Study, goal: Goal, serial: bool | str) -> Tuning: ...

    @abstractmethod
    def _proxies(self, views: Sequence[View]) -> list[list[Proxy]]:
        """Of views in memory: for each, its rows' features in every scaling that may be chosen."""

    @abstractmethod
    def _problem(self, views: Sequence[View], plan: Any, scale: Sequence[bool]) -> Problem: ...

    @abstractmethod
    def _regularisation(self, n_views: int) -> Sequence[float | str | None]: ...

    def _criterion(self, n_views: int, seed: int) -> Criterion:
        return PairwiseCCA(seed)

    def _goal(self, n_views: int) -> Goal:
        count = integer("latent_dimensions", self.latent_dimensions)
        c = self._regularisation(n_views)
        return Goal(self._criterion(n_views, seed_of(self.random_state)), c, count)

    def _set_fitted(self, views: list[View], problem: Any, solution: Solution) -> None:
        """Set the attributes that are this model's own."""

    def _require_trainable(self, study: Study) -> None:
        count = integer("latent_dimensions", self.latent_dimensions)
        if len(study.views) < 2:
            raise ValueError(f"{type(self).__name__} needs at least two views, not one.")
        if (n_rows := study.n_rows) <= count:
            raise ValueError(
                f"The views have {n_rows} rows, and so rank {max(n_rows - 1, 0)} at most: less "
                f"than latent_dimensions={count}."
            )

    def _search_support(self) -> SearchSupport:
        return MultiViewSupport(self)

    def _require_fitted(self) -> None:
        if not hasattr(self, "projections_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _given_views(self, views: Sequence[Any]) -> list[View | None]:
        self._require_fitted()
        checked = Study.of_views(views, allow_absent=True).given_views
        if len(checked) != len(self.projections_):
            raise ValueError(
                f"{len(checked)} views were given, but the model was fitted on "
                f"{len(self.projections_)}. Pass None in the place of an absent view."
            )
        return checked

    def _new_views(self, views: Sequence[Any]) -> list[View | None]:
        checked = self._given_views(views)
        for view, width, names in zip(checked, self.n_columns_, self.column_names_, strict=True):
            if view is not None:
                require_columns(view, width, names)
        return checked

    @fill_docstring(views=_NEW_VIEWS)
    def transform(self, views: Sequence[Any]) -> list[Any]:
        """Compute the scores of each view, which are its rows' values on the components.

        Parameters
        ----------
        $views

        Returns
        -------
        list of arrays of shape (n_rows, latent_dimensions)
            One array for each view, and None for an absent one. It is a NumPy array for in-memory
            input, and a lazy Dask array for Dask or Zarr input.
        """
        checked, names = self._new_views(views), self.get_feature_names_out()
        pairs = zip(checked, self._scores(checked), strict=True)
        return [view and self._as_output(scores, [view], names) for view, scores in pairs]

    def get_feature_names_out(self, input_features: None = None) -> Array:
        """Name the columns of each view's scores.

        Parameters
        ----------
        input_features : None, default=None
            Ignored. It is here because scikit-learn's tools pass it.

        Returns
        -------
        ndarray of str, of shape (latent_dimensions,)
            The class's name in lower case with each component's number, such as "kcca0".
        """
        self._require_fitted()
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{k}" for k in range(len(self.correlations_))], dtype=object)

    def _scores(self, views: list[View | None]) -> list[Any]:
        pairs = zip(views, self.projections_, strict=True)
        return [None if view is None else projection.apply(view) for view, projection in pairs]

    @fill_docstring(views=_TRAINING_VIEWS, y=_IGNORED_Y)
    def fit_transform(self, views: Sequence[Any], y: None = None, **options: Any) -> list[Any]:
        """Fit the model, then compute the scores of the same views.

        Parameters
        ----------
        $views
        $y
        **options : dict
            The keyword arguments of `fit`.

        Returns
        -------
        list of arrays of shape (n_rows, latent_dimensions)
            The scores of each view, as `transform` gives them.
        """
        return self.fit(views, **options).transform(views)

    @fill_docstring(views=_NEW_VIEWS, y=_IGNORED_Y)
    def score(self, views: Sequence[Any], y: None = None) -> float:
        """Measure how well the scores of two or more views agree.

        Parameters
        ----------
        $views
        $y

        Returns
        -------
        float
            The correlation between two views' scores, as a mean over the components and over the
            pairs of views that are present. The best is 1, and unrelated views give about 0.
        """
        scores = [view for view in self._scores(self._new_views(views)) if view is not None]
        if len(scores) < 2 or len(scores[0]) < 2:
            raise ValueError("A correlation needs at least two views and two rows.")
        return float(mean_correlations(paired_stats(Study.of_views(scores).views).products).mean())

    @fill_docstring(views=_NEW_VIEWS)
    def predict(self, views: Sequence[Any]) -> list[Any]:
        """Estimate the columns of every view from the views that are given.

        Each view is regressed by least squares on the mean of the given views' scores, over the
        training rows but for gross outliers. The result is linear in the scores, so a good estimate
        needs enough components. A model with a precomputed kernel has no columns, and cannot
        predict.

        Parameters
        ----------
        $views

        Returns
        -------
        list of arrays of shape (n_rows, n_columns)
            One array for every view, absent or not, in its original units. They are lazy if any
            given view is.
        """
        regression, checked = self._regression(), self._new_views(views)
        scores = {i: view for i, view in enumerate(self._scores(checked)) if view is not None}
        mean = as_view(sum(scores.values()) / len(scores), "scores")
        given = [view for view in checked if view is not None]
        return [
            self._as_output(regression.onto(view, list(scores)).apply(mean), given, names)
            for view, names in enumerate(self.column_names_)
        ]

    def inverse_transform(self, scores: Sequence[Any]) -> list[Any]:
        """Estimate the columns of each view from its own scores, by least squares.

        Parameters
        ----------
        scores : list of array-like of shape (n_rows, latent_dimensions)
            The scores of each view, as `transform` gives them, or None for an absent view.

        Returns
        -------
        list of arrays of shape (n_rows, n_columns)
            Each view in its original units, or None for an absent one. Lazy scores give lazy
            arrays.
        """
        regression, given = self._regression(), self._given_views(scores)
        for scored in filter(None, given):
            require_columns(scored, len(self.correlations_), None, "a score array")
        return [
            scored and self._as_output(regression.onto(view, [view]).apply(scored), [scored], names)
            for view, (scored, names) in enumerate(zip(given, self.column_names_, strict=True))
        ]

    def _regression(self) -> Regression:
        self._require_fitted()
        if callable(self.regression_):
            self.regression_ = self.regression_()
        if self.regression_ is None:
            raise ValueError("A precomputed kernel has no columns to predict or reconstruct.")
        return self.regression_

    @property
    def weights(self) -> list[Any]:
        """The coefficients that turn each view into its scores, as a list of arrays.

        For a linear kernel the shape is (n_columns, latent_dimensions), and the coefficients apply
        to the centred and scaled columns. For any other it is (n_kept_rows, latent_dimensions), and
        they apply to the kernel's values against the rows that the model keeps: those in
        `landmarks_`, or all the training rows if there are no landmarks.
        """
        self._require_fitted()
        return [projection.weights for projection in self.projections_]
