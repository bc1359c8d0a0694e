"""What every multi-view estimator shares: the steps of a fit."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator

from distmv._blocks.journal import Journal, journalled
from distmv._blocks.memory import Plan, require_room_on_workers
from distmv._cca.criteria.eigen import PairwiseCCA
from distmv._cca.problem import Criterion, Goal, Problem, Solution
from distmv._cca.tuning.choice import Tuning
from distmv._cca.tuning.proxies import Proxy
from distmv._data.serial import checked_serial
from distmv._data.study import Study
from distmv._data.views import View
from distmv._estimators.docstrings import fill_docstring
from distmv._estimators.searching import SearchSupport
from distmv._estimators.state import DetachedState
from distmv._preparation.columns import Treatment
from distmv._preparation.study import StudyPreparation, prepare_study
from distmv._utils.parameters import choice, integer, seed_of
from distmv.nonparametric._fitted import IGNORED_Y, FittedMultiView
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
    confound_names_in_ : list of str or None
        The names of the confounds, or None if there were none or they had no names.
    solver_ : str
        The solver that was used, which is never "auto".
    n_columns_ : list of int, of length n_views
        The number of columns in each training view.
    column_names_ : list of length n_views
        The column names of each training view, or None for a view that had none.
    view_names_ : list of str, of length n_views
        The keys of the views, in the order of every attribute that is a list. It is set only if
        they came in a dict or a MuData.
    grids_ : list of length n_views, or None
        The grid of each view that was an xarray field, or None if none was. Its class is private.
    projections_ : list of length n_views
        The maps from rows to scores that `transform` applies. Their classes are private.
    preparation_ : object or None
        What the model has learned of confounds and missing values. Its class is private.
    regression_ : object or None
        What `predict` and `inverse_transform` use to map scores back to columns. Its class is
        private. It is None if a kernel is precomputed.
"""

MISSING = """
    missing : {"error", "allow"}, default="error"
        Whether NaN is an error, or a gap. A missing cell is then filled from its row's other cells
        in that view. A row that is all NaN lacks the view, and still informs the other pairs.
"""

_TRAINING_VIEWS = """
    views : list or dict of array-like of shape (n_rows, n_columns), or MuData
        Two or more tables that describe the same samples, row by row. Each has its own number of
        columns, and may be a NumPy, Dask, Zarr or xarray array, a frame, a sparse matrix or an
        AnnData. An xarray field may have any number of dimensions, of which the one that the views
        share is the rows. The modalities of a MuData are joined by ID.
"""


class MultiViewEstimator(FittedMultiView, DetachedState, BaseEstimator, ABC):  # type: ignore[misc]
    latent_dimensions: int
    # The parameters that the problem does not depend on, but only its solution.
    _solve_parameters: ClassVar[tuple[str, ...]] = ("latent_dimensions", "c")

    @fill_docstring(views=_TRAINING_VIEWS, y=IGNORED_Y)
    def fit(
        self,
        views: Any,
        y: None = None,
        *,
        confounds: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        serial: bool | str = "auto",
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit the model. The work is done at once, even if the views are lazy.

        Parameters
        ----------
        $views
        $y
        confounds : array-like of shape (n_rows,) or (n_rows, n_confounds), default=None
            Variables, such as age and site, whose effects are to be removed from every view. Text,
            booleans and categoricals are categories, and the effect of a number may be curved. The
            model then needs the confounds of any rows that it transforms.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts. A whole number acts as that many copies of the row.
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
        study = Study.of_views(
            views, groups=groups, confounds=confounds, sample_weight=sample_weight
        )
        journal = None
        if checkpoint is not None:
            from distmv._storage.checkpoints import Checkpoint  # Zarr is slow to import

            self.plan(study.by_view(study.views))  # bad parameters are refused before any pass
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
        given, serial = study, checked_serial(serial)
        plan, goal = self._plan(study.views), self._goal(len(study.views))
        prepare = partial(self._prepare, given)
        preparation, study = prepare() if shared is None else shared.prepared(prepare)
        views = study.views
        plan = plan if study is given else self._plan(views)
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
        grids = [view.grid for view in given.views]
        self.grids_ = grids if any(grids) else None
        if given.keys is not None:
            self.view_names_ = list(given.keys)
        elif hasattr(self, "view_names_"):
            del self.view_names_
        self.preparation_ = preparation and replace(preparation, score_effects=solution.effects)
        self.confound_names_in_ = preparation and preparation.confound_names
        if (context := views[0].context) is not None and not context.design.is_uniform:
            self.correlations_ = self._correlations(given)  # the moments count absent rows as 0
        self._set_fitted(given, problem, solution)

    def _prepare(self, study: Study) -> tuple[StudyPreparation | None, Study]:
        allows_missing = choice("missing", self.missing, ("error", "allow")) == "allow"
        treatments = self._treatments(len(study.views))
        return prepare_study(study, treatments, allows_missing, seed_of(self.random_state))

    def _treatments(self, n_views: int) -> list[Treatment]:
        return [Treatment()] * n_views

    @fill_docstring(views=_TRAINING_VIEWS, y=IGNORED_Y)
    def fit_transform(self, views: Any, y: None = None, **options: Any) -> Any:
        """Fit the model, then compute the scores of the same views.

        Parameters
        ----------
        $views
        $y
        **options : dict
            The keyword arguments of `fit`.

        Returns
        -------
        list or dict of arrays of shape (n_rows, latent_dimensions)
            The scores of each view, as `transform` gives them.
        """
        shared = {"confounds": options["confounds"]} if "confounds" in options else {}
        return self.fit(views, **options).transform(views, **shared)

    @fill_docstring(views=_TRAINING_VIEWS)
    def plan(self, views: Any) -> Plan:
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

    def _set_fitted(self, study: Study, problem: Any, solution: Solution) -> None:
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
