"""Neighbourhood components analysis."""

import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from distmv._blocks.memory import Plan
from distmv._blocks.sources import is_lazy
from distmv._data.labels import find_classes
from distmv._data.study import Study
from distmv._data.views import View, as_view, require_columns
from distmv._estimators.output import FrameOutput
from distmv._estimators.searching import SearchSupport
from distmv._linalg.columns import Scaling
from distmv._nca.ascent import AscentSettings, AscentState
from distmv._nca.fit import NCAFit, NCAPlan, plan_nca
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array
from distmv._utils.notices import warn
from distmv._utils.parameters import choice, flag, integer, matrix, number, seed_of, unless
from distmv.neighbors._objective import OBJECTIVES

_INITS = ("auto", "pca", "lda", "identity", "random")
# A last step that gains more than this for each row means that max_iter cut the fit short.
_UNFINISHED_GAIN = 2e-3


class NeighborhoodComponentsAnalysis(
    FrameOutput,
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """Learns a linear map under which a row's nearest neighbours tend to share its class.

    Row i picks row j with probability pᵢⱼ ∝ exp(-‖A xᵢ - A xⱼ‖²), and pᵢ is the chance that it
    picks a classmate. The columns need no scaling.

    Parameters
    ----------
    n_components : int or None
        The rows of the map. None keeps the number of columns.
    init : {"auto", "pca", "lda", "identity", "random"} or array of shape (n_components, n_columns)
        The starting directions, which are then scaled to suit the data. An array is used as it is.
        "auto" is "lda" for fewer components than classes, else "pca" for fewer than there are
        rows and columns, else "identity".
    warm_start : bool
        Start from the last fit's `components_`.
    max_iter : int
    tol : float
        Stop once two iterations in a row gain less than this share of the objective.
    callback : callable or None
        Called after each iteration with the flattened map and the number of iterations so far.
    verbose : int
        Print each iteration's objective.
    random_state : int, RandomState or None
    objective : {"l1", "kl"}
        Maximise Σ pᵢ or Σ log pᵢ.
    optimizer : {"lbfgs", "cg"}
    solver : {"auto", "exact", "truncated"}
        Sum over all pairs, or over each row's `n_neighbors` nearest rows.
    n_neighbors : int or "auto"
    alpha : float or "auto"
        The penalty on the squared norm of the map, taken on scaled columns so that it has no
        units. "auto" is 0.15 for each column that varies. 0 gives the textbook method, in which a
        row's exact copies count as neighbours.

    Attributes
    ----------
    components_ : array of shape (n_components, n_columns)
    n_iter_ : int
    objective_curve_ : array of shape (n_iter_ + 1,)
        The penalised objective at the start and after each iteration.
    effective_n_neighbors_ : float
        The mean perplexity of the neighbour distributions: the neighbourhood size it has learned.
    solver_ : str
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: str | Array = "auto",
        warm_start: bool = False,
        max_iter: int = 50,
        tol: float = 1e-5,
        callback: Callable[[Array, int], Any] | None = None,
        verbose: int = 0,
        random_state: Any = 0,
        objective: str = "l1",
        optimizer: str = "lbfgs",
        solver: str = "auto",
        n_neighbors: int | str = "auto",
        alpha: float | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.warm_start = warm_start
        self.max_iter = max_iter
        self.tol = tol
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.objective = objective
        self.optimizer = optimizer
        self.solver = solver
        self.n_neighbors = n_neighbors
        self.alpha = alpha

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any, *, checkpoint: str | os.PathLike[str] | None = None) -> Self:
        """Learn the map.

        Parameters
        ----------
        X : array of shape (n_rows, n_columns)
            A NumPy, Dask, Zarr or xarray array, a frame or a sparse matrix.
        y : array of shape (n_rows,)
            Class labels: whole numbers or text.
        checkpoint : path or None
            Each iteration is kept there, and the same call goes on from the last one.
        """
        study = Study.of_labelled(X, y)
        (view,), labels = study.views, study.labels
        init, n_components = self._start(view)
        plan = self._plan(view, n_components)
        settings, classes = self._settings(plan), _classes(labels)
        fit = NCAFit(view, labels, classes, n_components, plan, settings)

        def report(ascent: AscentState) -> None:
            if self.verbose:
                print(f"[{type(self).__name__}] {ascent.n_iter:4d}  {ascent.curve[-1]:.6e}")
            if self.callback is not None:
                flat = (ascent.transformation * fit.scaling.factor).ravel()
                self.callback(flat, ascent.n_iter)

        if checkpoint is None:
            ascent = fit.run(fit.start(init), report, None)
        else:
            from distmv._storage.checkpoints import Checkpoint  # Zarr is slow to import

            kept = Checkpoint(checkpoint, fit.data, [self, init])
            start = AscentState(**state) if (state := kept.load()) else fit.start(init)
            ascent = fit.run(start, report, lambda ascent: kept.save(vars(ascent)))
        self.components_: Array = ascent.transformation * fit.scaling.factor
        self.n_iter_, self.objective_curve_ = ascent.n_iter, np.array(ascent.curve)
        self.effective_n_neighbors_, self.solver_ = ascent.perplexity, plan.solver
        self.n_features_in_ = view.width
        if view.columns is not None:
            self.feature_names_in_ = np.array(view.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self._keep_rows(view, labels, classes, fit.scaling.shift)
        _warn_if_unfinished(ascent, plan, settings)
        return self

    def plan(self, X: Any) -> Plan:
        """The `solver`, `passes`, `worker_bytes` and `client_bytes` that a fit would have."""
        view = as_view(X, "X")
        return self._plan(view, self._start(view)[1])

    def _search_support(self) -> SearchSupport:
        return _NCASupport(self)

    def _keep_rows(self, view: View, labels: View, classes: Array, mean: Array) -> None:
        """The classifier keeps its voters here."""

    def _start(self, view: View) -> tuple[str | Array, int]:
        if view.n_rows < 2:
            raise ValueError(f"X has {view.n_rows} sample(s), but neighbours need at least two.")
        n_components = unless(None, integer)("n_components", self.n_components)
        name, init = "init", self.init
        if flag("warm_start", self.warm_start) and hasattr(self, "components_"):
            name, init = "The warm start's components_", self.components_
        if isinstance(init, str):
            init, n_components = choice(name, init, _INITS), n_components or view.width
        else:
            init = matrix(name, init, view.width)
            if n_components not in (None, len(init)):
                raise ValueError(f"{name} has {len(init)} rows, but n_components={n_components}.")
            n_components = len(init)
        if n_components > view.width:
            raise ValueError(
                f"n_components={n_components} is more than the {view.width} columns of X."
            )
        return init, n_components

    def _plan(self, view: View, n_components: int) -> NCAPlan:
        solver = choice("solver", self.solver, ("auto", "exact", "truncated"))
        count = unless("auto", integer, 2)("n_neighbors", self.n_neighbors)
        return plan_nca(view, n_components, solver, count)

    def _settings(self, plan: NCAPlan) -> AscentSettings:
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be callable or None, not {self.callback!r}.")
        alpha = unless("auto", number, 0)("alpha", self.alpha)
        return AscentSettings(
            logarithm=choice("objective", self.objective, OBJECTIVES) == "kl",
            optimizer=choice("optimizer", self.optimizer, ("lbfgs", "cg")),
            max_iter=integer("max_iter", self.max_iter),
            tol=number("tol", self.tol, 0),
            alpha=alpha,
            n_neighbors=plan.n_neighbors,
            seed=seed_of(self.random_state),
        )

    def _new_view(self, X: Any) -> View:
        if not hasattr(self, "components_"):  # scikit-learn's check takes longer than a small call
            check_is_fitted(self, "components_")
        view = as_view(X, "X")
        if view.width != self.n_features_in_:
            raise ValueError(
                f"X has {view.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        require_columns(view, view.width, getattr(self, "feature_names_in_", None))
        return view

    def _projection(self, scaling: Scaling) -> LinearProjection:
        return LinearProjection(scaling, self.components_.T, np.zeros(len(self.components_)))

    def transform(self, X: Any) -> Any:
        """Apply the map, as `X @ components_.T`.

        Parameters
        ----------
        X : array of shape (n_rows, n_columns)

        Returns
        -------
        array of shape (n_rows, n_components)
            NumPy for in-memory input; a lazy Dask array for Dask or Zarr input.
        """
        view = self._new_view(X)
        embedded = self._projection(Scaling.identity(view.width)).apply(view)
        if is_lazy(embedded) and self._gives_frames:  # scikit-learn's frames are never lazy
            return self._as_output(embedded.compute(), [view], None)
        return embedded

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


class _NCASupport(SearchSupport):
    learns_classes = needs_finite_values = True
    needs_frames = False

    def for_fold(self, train: Array) -> Any:
        if type(self.estimator) is not NeighborhoodComponentsAnalysis:
            return super().for_fold(train)
        from distmv.neighbors._classifier import NCAClassifier  # which derives from this module's

        return NCAClassifier(**self.estimator.get_params())  # a metric's natural score is its vote


def _classes(labels: View) -> Array:
    classes, sizes = find_classes(labels)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0].item()!r}. NCA needs at least two.")
    if sizes.max() < 2:
        raise ValueError("Every label in y is different, so no row has a classmate to be near.")
    return classes


def _warn_if_unfinished(ascent: AscentState, plan: NCAPlan, settings: AscentSettings) -> None:
    n_rows, curve = plan.n_ascent_rows, ascent.curve
    shortfall = (0 if settings.logarithm else 1) - curve[-1] / n_rows
    remedy = "If init is an array, its scale may not suit the data; else check the labels."
    if np.ptp(curve) <= 1e-9 * n_rows and shortfall > 1e-3:
        warn(f"NCA never left its starting point. {remedy}", ConvergenceWarning)
    elif ascent.perplexity > 0.9 * n_rows > 20:
        warn(
            "NCA found no metric that helps: every row weighs all others alike. Check the labels, "
            "or lower alpha.",
            ConvergenceWarning,
        )
    elif ascent.outcome == "stalled":
        warn(f"NCA stalled after {ascent.n_iter} iterations. {remedy}", ConvergenceWarning)
    elif ascent.outcome == "out of iterations" and (
        curve[-1] - curve[-2] > _UNFINISHED_GAIN * n_rows and plan.n_partitions == 1
    ):
        warn(f"NCA was still improving at max_iter={settings.max_iter}.", ConvergenceWarning)
