"""Neighbourhood components analysis."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    is_classifier,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from distmv._blocks.execution import computed
from distmv._blocks.memory import Plan, require_room_on_workers
from distmv._blocks.sources import is_lazy, is_sparse
from distmv._data.study import Study
from distmv._data.views import View, as_view, require_columns
from distmv._estimators.docstrings import fill_docstring
from distmv._estimators.output import FrameOutput
from distmv._estimators.searching import SearchSupport
from distmv._estimators.state import DetachedState
from distmv._linalg.columns import Scaling
from distmv._nca.ascent import AscentSettings, AscentState
from distmv._nca.data.cleaning import after_cleaning, no_bounds
from distmv._nca.data.table import LabelledTable
from distmv._nca.fit import NCAFit
from distmv._nca.planning import NCAPlan, plan_nca
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array
from distmv._utils.notices import warn
from distmv._utils.parameters import choice, flag, integer, matrix, number, seed_of, unless
from distmv.neighbors._docstrings import NCA_ATTRIBUTES, NCA_PARAMETERS, NCA_REFERENCES, TABLE
from distmv.neighbors._objective import OBJECTIVES
from distmv.neighbors._searching import NCASupport

_INITS = ("auto", "pca", "lda", "identity", "random")
# A last step that gains more than this for each row means that max_iter cut the fit short.
_UNFINISHED_GAIN = 2e-3
# A square map of more columns than this would take gigabytes, or undo the rows' sparsity.
_WIDE, _WIDE_IF_SPARSE, _COMPONENTS_IF_WIDE = 5000, 1000, 32


@fill_docstring(parameters=NCA_PARAMETERS, attributes=NCA_ATTRIBUTES, references=NCA_REFERENCES)
class NeighborhoodComponentsAnalysis(
    FrameOutput,
    DetachedState,
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """Neighbourhood components analysis (NCA), which learns a distance from class labels.

    It learns a linear map `A` under which a row's nearest neighbours tend to share its class [1]_.
    Row i picks another row j with a probability in proportion to `exp(-‖A xᵢ - A xⱼ‖²)`, and the
    fit raises the chance that it picks a classmate. Use the mapped rows for plots or for
    nearest-neighbour methods. The columns need no scaling, and the data may be larger than memory
    if it is a Dask or Zarr array.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $attributes

    See Also
    --------
    NCAClassifier : Learns the same map, and also predicts classes.

    References
    ----------
    $references

    Examples
    --------
    In two learned dimensions, a wine's nearest neighbour is far more often of its own class than in
    the thirteen raw columns.

    >>> from sklearn.datasets import load_wine
    >>> from distmv.neighbors import NeighborhoodComponentsAnalysis, kneighbors
    >>> X, y = load_wine(return_X_y=True)
    >>> embedded = NeighborhoodComponentsAnalysis(2).fit_transform(X, y)
    >>> for rows in (X, embedded):
    ...     nearest = kneighbors(rows, 1)[1][:, 0]
    ...     print(rows.shape, (y[nearest] == y).mean().round(2))
    (178, 13) 0.77
    (178, 2) 0.99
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
        select: bool | str = "auto",
        class_weight: Any = None,
        missing: str = "error",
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
        self.select = select
        self.class_weight = class_weight
        self.missing = missing

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "allow"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @fill_docstring(X=TABLE)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Learn the map. The work is done at once, even if the data is lazy.

        Parameters
        ----------
        $X
        y : array-like of shape (n_rows,)
            The class of each row, as whole numbers or text. There must be at least two classes.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts, both as a row to classify and as a neighbour. A row of weight
            0 is left out. None counts all rows equally.
        checkpoint : str, path or None, default=None
            A place to keep the state after each iteration. If the fit is interrupted, the same call
            goes on from there. None keeps nothing.
            For a URL that needs settings, pass ``fsspec.get_mapper(url, **storage_options)``.

        Returns
        -------
        self
            The fitted model.
        """
        study = Study.of_labelled(X, y, sample_weight=sample_weight)
        init, n_components = self._start(view := study.views[0])
        require_room_on_workers(plan := self._plan(view, n_components), study.sources)
        is_warm = self.warm_start and hasattr(self, "components_")
        settings, options = self._settings(plan), self._options()
        table = LabelledTable.of(study, self.class_weight)
        if table.view.n_rows < view.n_rows:
            settings = replace(
                settings, n_neighbors=(plan := self._plan(table.view, n_components)).n_neighbors
            )
        fit = NCAFit(table, init, n_components, plan, settings, **options)
        factor = fit.columns.scaling.factor

        def report(ascent: AscentState) -> None:
            if self.verbose:
                value = ascent.curve[-1] * table.mean_weight
                print(f"[{type(self).__name__}] {ascent.n_iter:4d}  {value:.6e}")
            if self.callback is not None:
                self.callback((fit.standard_map(ascent) * factor).ravel(), ascent.n_iter)

        if checkpoint is None:
            ascent = fit.run(fit.start(), report, None)
        else:
            from distmv._storage.checkpoints import Checkpoint  # Zarr is slow to import

            kept = Checkpoint(checkpoint, "ascent", study.sources, [self, init])
            start = AscentState(**state) if (state := kept.load()) else fit.start()
            ascent = fit.run(start, report, lambda ascent: kept.save(vars(ascent)))
        shares = np.square(standard_map := fit.standard_map(ascent)).sum(axis=0)
        self.components_: Array = standard_map * factor
        self.feature_importances_ = shares / (shares.sum() or 1)
        self.alpha_ = settings.alpha or (ascent.alpha or 0) * table.mean_weight
        self.cleaner_ = cleaner = fit.columns.cleaner
        self.bounds_ = no_bounds(view.width) if cleaner is None else cleaner.bounds.copy()
        self.n_iter_, self.objective_curve_ = (
            ascent.n_iter,
            np.multiply(ascent.curve, table.mean_weight),
        )
        self.effective_n_neighbors_, self.solver_ = ascent.perplexity, plan.solver
        self.n_features_in_ = view.width
        if view.columns is not None:
            self.feature_names_in_ = np.array(view.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self._keep_rows(fit, ascent)
        _warn_if_unfinished(ascent, plan, settings, is_warm)
        return self

    @fill_docstring(X=TABLE)
    def plan(self, X: Any) -> Plan:
        """Say what a fit would do and how much memory it would need, without fitting.

        Parameters
        ----------
        $X

        Returns
        -------
        Plan
            Its `solver` is the one that the fit would use, and `passes` is how often the data would
            be read, apart from the iterations. `worker_bytes` and `client_bytes` estimate the peak
            memory of a worker and of the calling process.
        """
        view = as_view(X, "X")
        return self._plan(view, self._start(view)[1])

    def _search_support(self) -> SearchSupport:
        return NCASupport(self)

    def _keep_rows(self, fit: NCAFit, ascent: AscentState) -> None:
        """The classifier keeps its voters here."""

    def _start(self, view: View) -> tuple[str | Array, int]:
        if view.n_rows < 2:
            raise ValueError(f"X has {view.n_rows} sample(s), but neighbours need at least two.")
        n_components = unless(None, integer)("n_components", self.n_components)
        name, init = "init", self.init
        if flag("warm_start", self.warm_start) and hasattr(self, "components_"):
            name, init = "The warm start's components_", self.components_
        if isinstance(init, str):
            is_wide = view.width > (_WIDE_IF_SPARSE if is_sparse(view.source) else _WIDE)
            init = choice(name, init, _INITS)
            n_components = n_components or (_COMPONENTS_IF_WIDE if is_wide else view.width)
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
        return plan_nca(view, n_components, solver, count, keeps_rows=is_classifier(self))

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

    def _options(self) -> dict[str, Any]:
        selects = unless("auto", flag)("select", self.select)
        keeps_columns = self.alpha == 0 or not isinstance(self.init, str)
        return {
            "selects": False if selects is None and keeps_columns else selects,
            "fills_gaps": choice("missing", self.missing, ("error", "allow")) == "allow",
        }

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

    @fill_docstring(X=TABLE)
    def transform(self, X: Any) -> Any:
        """Apply the learned map, as `X @ components_.T`.

        The result differs from that product only in rows with a value beyond `bounds_`, or with NaN
        under ``missing="allow"``. Those cells are first replaced, as they were in the fit.

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows, n_components)
            The mapped rows: a NumPy array for in-memory input, and a lazy Dask array for Dask or
            Zarr input.
        """
        view = self._new_view(X)
        linear = LinearProjection(
            Scaling.identity(view.width), self.components_.T, np.zeros(len(self.components_))
        )
        embedded = after_cleaning(self.cleaner_, linear).apply(view)
        if is_lazy(embedded) and self._gives_frames:  # scikit-learn's frames are never lazy
            return self._as_output(computed(embedded)[0], [view], None)
        return view.with_ids(embedded)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


def _warn_if_unfinished(
    ascent: AscentState, plan: NCAPlan, settings: AscentSettings, is_warm: bool
) -> None:
    n_rows, curve = plan.n_ascent_rows, ascent.curve
    shortfall = (0 if settings.logarithm else 1) - curve[-1] / n_rows
    remedy = "If init is an array, its scale may not suit the data; else check the labels."
    if np.ptp(curve) <= 1e-9 * n_rows and shortfall > 1e-3 and not is_warm:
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
