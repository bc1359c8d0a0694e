"""What a fitted multi-view model does with new rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from distmv._data.containers.grids import Grid
from distmv._data.study import Study
from distmv._data.views import View, require_columns
from distmv._estimators.docstrings import fill_docstring
from distmv._estimators.output import FrameOutput
from distmv._preparation.study import StudyPreparation
from distmv._projections.base import Projection
from distmv._projections.regression import Regression
from distmv._projections.scores import score_correlations
from distmv._utils.arrays import Array

_NEW_VIEWS = """
    views : list or dict of array-like of shape (n_rows, n_columns), or MuData
        The views of the fit, with the same columns or grid and any number of rows. A list has them
        in the same order, with None in the place of one that is absent. A dict has them by name,
        and leaves such a view out. Results are then a dict too.
"""

IGNORED_Y = """
    y : None, default=None
        Ignored. It is here because scikit-learn's tools pass it.
"""

_CONFOUNDS = """
    confounds : array-like of shape (n_rows,) or (n_rows, n_confounds), default=None
        The confounds of these rows, if the model was fitted with any. Named ones are matched by
        name. A category that the training rows lack is given their average effect.
"""


class FittedMultiView(FrameOutput):
    projections_: list[Projection]
    regression_: Regression | Callable[[], Regression | None] | None
    preparation_: StudyPreparation | None
    correlations_: Array
    n_columns_: list[int]
    column_names_: list[Any]
    view_names_: list[Any]
    grids_: list[Grid | None] | None

    def _require_fitted(self) -> None:
        if not hasattr(self, "projections_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _given_study(self, views: Any, *, are_scores: bool = False, **annotations: Any) -> Study:
        self._require_fitted()
        keys, grids = getattr(self, "view_names_", []), [] if are_scores else self._grids
        study = Study.of_views(views, allow_absent=True, keys=keys, grids=grids, **annotations)
        if len(study.given_views) != len(self.projections_):
            raise ValueError(
                f"{len(study.given_views)} views were given, but the model was fitted on "
                f"{len(self.projections_)}. Pass None in the place of an absent view."
            )
        return study

    @property
    def _grids(self) -> list[Grid | None]:
        return self.grids_ or [None] * len(self.n_columns_)

    def _new_study(self, views: Any, **annotations: Any) -> Study:
        study = self._given_study(views, **annotations)
        fitted = zip(study.given_views, self.n_columns_, self.column_names_, strict=True)
        for view, width, names in fitted:
            if view is not None:
                require_columns(view, width, names)
        if self.preparation_ is not None and self.preparation_.regressors is not None:
            return replace(study, confounds=self.preparation_.regressors.matched(study.confounds))
        if study.confounds:
            raise ValueError("The model was fitted without confounds, so it cannot remove any.")
        return study

    @fill_docstring(confounds=_CONFOUNDS, views=_NEW_VIEWS)
    def transform(self, views: Any, *, confounds: Any = None) -> Any:
        """Compute the scores of each view, which are its rows' values on the components.

        Parameters
        ----------
        $views
        $confounds

        Returns
        -------
        list or dict of arrays of shape (n_rows, latent_dimensions)
            One array for each view, and None for an absent one. It is a NumPy array for in-memory
            input, and a lazy Dask array for Dask or Zarr input. A row that lacks a view has NaN.
            An AnnData gives a frame with its IDs, and a field a `DataArray` with its coordinate.
        """
        study, names = self._new_study(views, confounds=confounds), self.get_feature_names_out()
        pairs = zip(study.given_views, self._scores(study), strict=True)
        return study.by_view([view and self._as_scores(own, view, names) for view, own in pairs])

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

    def _scores(self, study: Study) -> list[Any]:
        pairs, prepared = zip(study.given_views, self.projections_, strict=True), self.preparation_
        if prepared is None:
            return [view and projection.apply(view) for view, projection in pairs]
        return [
            view and prepared.scores(number, view, study.confounds, projection)
            for number, (view, projection) in enumerate(pairs)
        ]

    def _correlations(self, study: Study) -> Array:
        """Each component's, as a mean over the pairs of views."""
        scores = [view for view in self._scores(study) if view is not None]
        if len(scores) < 2 or len(scores[0]) < 2:
            raise ValueError("A correlation needs at least two views and two rows.")
        views = [View(view.name, own) for view, own in zip(study.views, scores, strict=True)]
        found = score_correlations(views, study.annotations.get("sample_weight"))
        return np.asarray(found[~np.isnan(found[:, 0])].mean(axis=0))

    @fill_docstring(confounds=_CONFOUNDS, views=_NEW_VIEWS, y=IGNORED_Y)
    def score(
        self,
        views: Any,
        y: None = None,
        *,
        confounds: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """Measure how well the scores of two or more views agree.

        Parameters
        ----------
        $views
        $y
        $confounds
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts.

        Returns
        -------
        float
            The correlation between two views' scores, as a mean over the components and over the
            pairs of views that are present. The best is 1, and unrelated views give about 0.
            Each pair is judged on the rows that have both its views.
        """
        study = self._new_study(views, confounds=confounds, sample_weight=sample_weight)
        return float(self._correlations(study).mean())

    @fill_docstring(confounds=_CONFOUNDS, views=_NEW_VIEWS)
    def predict(self, views: Any, *, confounds: Any = None) -> Any:
        """Estimate the columns of every view from the views that are given.

        Each view is regressed by least squares on the mean of the given views' scores, over the
        training rows but for gross outliers. The result is linear in the scores, so a good estimate
        needs enough components. A model with a precomputed kernel has no columns, and cannot
        predict.

        Parameters
        ----------
        $views
        $confounds

        Returns
        -------
        list or dict of arrays of shape (n_rows, n_columns)
            One array for every view, absent or not, in its original units. They are lazy if any
            given view is. Each row is estimated from the views that it has, and includes the effect
            of its confounds. A field comes back on its grid, and AnnData input gives frames.
        """
        regression, study = self._regression(), self._new_study(views, confounds=confounds)
        scores = {i: view for i, view in enumerate(self._scores(study)) if view is not None}
        estimates = regression.estimates(scores, has_gaps=self.preparation_ is not None)
        if self.preparation_ is not None:
            estimates = self.preparation_.with_confounds(estimates, study.confounds)
        return study.by_view([self._as_view(*pair, study.views) for pair in enumerate(estimates)])

    def _as_view(self, view: int, estimate: Any, given: list[View]) -> Any:
        if estimate is None:
            return None
        labels = self.column_names_[view], self._grids[view]
        return self._as_output(self._in_given_units(view, estimate), given, *labels)

    def _in_given_units(self, view: int, estimate: Any) -> Any:
        return estimate

    def inverse_transform(self, scores: Any) -> Any:
        """Estimate the columns of each view from its own scores, by least squares.

        Parameters
        ----------
        scores : list or dict of array-like of shape (n_rows, latent_dimensions)
            The scores of each view, as `transform` gives them, or None for an absent view.

        Returns
        -------
        list or dict of arrays of shape (n_rows, n_columns)
            Each view in its original units, or None for an absent one. Lazy scores give lazy
            arrays. Any confounds are at their average.
        """
        regression, study = self._regression(), self._given_study(scores, are_scores=True)
        has_gaps, estimates = self.preparation_ is not None, [None] * len(self.n_columns_)
        for view, scored in enumerate(study.given_views):
            if scored is not None:
                require_columns(scored, len(self.correlations_), None, "a score array")
                values = regression.estimate(view, {view: scored.source}, has_gaps)
                estimates[view] = self._as_view(view, values, [scored])
        return study.by_view(estimates)

    def _regression(self) -> Regression:
        self._require_fitted()
        if callable(self.regression_):
            self.regression_ = self.regression_()
        if self.regression_ is None:
            raise ValueError(
                "A precomputed kernel or graph has no columns to predict or reconstruct."
            )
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
