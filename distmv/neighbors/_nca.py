"""Neighbourhood components analysis."""

import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from distmv._blocks.execution import computed
from distmv._blocks.memory import Plan, require_room_on_workers
from distmv._blocks.sources import is_lazy
from distmv._data.folds import RowSelection
from distmv._data.labels import find_classes
from distmv._data.study import Study
from distmv._data.views import View, as_view, require_columns
from distmv._estimators.docstrings import fill_docstring
from distmv._estimators.output import FrameOutput
from distmv._estimators.searching import SearchSupport
from distmv._estimators.state import DetachedState
from distmv._linalg.columns import Scaling
from distmv._nca.ascent import AscentSettings, AscentState
from distmv._nca.cleaning import after_cleaning, no_bounds
from distmv._nca.fit import NCAFit, NCAPlan, plan_nca
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array
from distmv._utils.notices import warn
from distmv._utils.parameters import choice, flag, integer, matrix, number, seed_of, unless
from distmv.neighbors._objective import OBJECTIVES

_INITS = ("auto", "pca", "lda", "identity", "random")
# A last step that gains more than this for each row means that max_iter cut the fit short.
_UNFINISHED_GAIN = 2e-3

NCA_PARAMETERS = """
    n_components : int or None, default=None
        The number of dimensions that rows are mapped to. None keeps the number of columns, or takes
        the number of rows of an array `init`.
    init : str or ndarray of shape (n_components, n_columns), default="auto"
        The map to start from. "pca" takes the principal components, "lda" the linear discriminants,
        "identity" the first columns, and "random" random directions; these are then scaled to suit
        the data. "auto" is "lda" for fewer components than classes, else "pca" for fewer than there
        are rows and columns, else "identity". An array is used as it is.
    warm_start : bool, default=False
        Whether a further fit starts from the last one's `components_` in place of `init`.
    max_iter : int, default=50
        The most iterations of the optimiser.
    tol : float, default=1e-5
        The fit stops once two iterations in a row gain less than this share of the objective.
    callback : callable or None, default=None
        A function that is called after each iteration, with the flattened map and the number of
        iterations so far.
    verbose : int, default=0
        Any value but 0 prints the objective after each iteration.
    random_state : int, RandomState, Generator or None, default=0
        The seed of every random choice, such as sampled rows. An integer makes fits repeatable.
    objective : {"l1", "kl"}, default="l1"
        What is maximised, where pᵢ is the chance that row i picks a neighbour of its class. "l1" is
        `Σ pᵢ`, the expected number of rows that are classified correctly. "kl" is `Σ log pᵢ`, which
        gives more weight to the rows that are classified worst.
    optimizer : {"lbfgs", "cg"}, default="lbfgs"
        Whether to climb by L-BFGS or by conjugate gradients.
    solver : {"auto", "exact", "truncated"}, default="auto"
        Which pairs of rows the objective sums over. "exact" takes them all, in quadratic time.
        "truncated" takes each row's `n_neighbors` nearest rows and a sample of the rest, and suits
        data of any size. "auto" is exact up to 1,500 rows, and up to about 6,000 for few
        components.
    n_neighbors : int or "auto", default="auto"
        How many nearest rows the truncated solver keeps for each row. "auto" is 30.
    alpha : float or "auto", default="auto"
        The penalty on the squared norm of the map, which guards against overfitting. It is taken on
        scaled columns, so it has no units. "auto" is 0.15 for each column that varies. 0 gives the
        textbook method, in which a row's exact copies also count as its neighbours.
    missing : {"error", "allow"}, default="error"
        Whether to refuse NaN in X, or to fill it with the column's median in the training rows.
"""

NCA_ATTRIBUTES = """
    components_ : ndarray of shape (n_components, n_columns)
        The learned map `A`, which applies to the columns in their original units.
    feature_importances_ : ndarray of shape (n_columns,)
        Each column's share of the map's squared norm, taken on standardised columns. The shares
        have no units, and sum to 1.
    bounds_ : ndarray of shape (2, n_columns)
        The lowest and the highest value of each column that `transform` takes as it is. They lie
        far outside the bulk of the training rows, and are all infinite if those had no outlier.
    cleaner_ : object or None
        What is done to NaN and to values beyond `bounds_`. Its class is private.
    n_iter_ : int
        The number of iterations that were made.
    objective_curve_ : ndarray of shape (n_iter_ + 1,)
        The penalised objective at the start and after each iteration.
    effective_n_neighbors_ : float
        How many neighbours a typical row chooses among under the learned map: the mean perplexity
        of the rows' choices.
    solver_ : str
        The solver that was used, which is never "auto".
    n_features_in_ : int
        The number of columns in the training data.
    feature_names_in_ : ndarray of str, of shape (n_columns,)
        The names of those columns. It is set only if they had names.
"""

NCA_REFERENCES = """
    .. [1] J. Goldberger, S. Roweis, G. Hinton and R. Salakhutdinov (2005). Neighbourhood components
       analysis. Advances in Neural Information Processing Systems 17, 513-520.
"""

TABLE = """
    X : array-like of shape (n_rows, n_columns)
        A table with one row for each sample. It may be a NumPy, Dask, Zarr or xarray array, a frame
        or a sparse matrix.
"""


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
    (178, 2) 1.0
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
        self.missing = missing

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "allow"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @fill_docstring(X=TABLE)
    def fit(self, X: Any, y: Any, *, checkpoint: str | os.PathLike[str] | None = None) -> Self:
        """Learn the map. The work is done at once, even if the data is lazy.

        Parameters
        ----------
        $X
        y : array-like of shape (n_rows,)
            The class of each row, as whole numbers or text. There must be at least two classes.
        checkpoint : str, path or None, default=None
            A place to keep the state after each iteration. If the fit is interrupted, the same call
            goes on from there. None keeps nothing.
            For a URL that needs settings, pass ``fsspec.get_mapper(url, **storage_options)``.

        Returns
        -------
        self
            The fitted model.
        """
        study = Study.of_labelled(X, y)
        (view,), labels = study.views, study.labels
        init, n_components = self._start(view)
        plan = self._plan(view, n_components)
        require_room_on_workers(plan, study.sources)
        settings, classes = self._settings(plan), _classes(labels)
        fills_gaps = choice("missing", self.missing, ("error", "allow")) == "allow"
        fit = NCAFit(view, labels, classes, n_components, plan, settings, fills_gaps)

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

            kept = Checkpoint(checkpoint, "ascent", fit.data, [self, init])
            start = AscentState(**state) if (state := kept.load()) else fit.start(init)
            ascent = fit.run(start, report, lambda ascent: kept.save(vars(ascent)))
        self.components_: Array = ascent.transformation * fit.scaling.factor
        shares = np.square(ascent.transformation).sum(axis=0) * fit.columns.varies
        self.feature_importances_ = shares / (shares.sum() or 1)
        self.cleaner_ = cleaner = fit.columns.cleaner
        self.bounds_ = no_bounds(view.width) if cleaner is None else cleaner.bounds.copy()
        self.n_iter_, self.objective_curve_ = ascent.n_iter, np.array(ascent.curve)
        self.effective_n_neighbors_, self.solver_ = ascent.perplexity, plan.solver
        self.n_features_in_ = view.width
        if view.columns is not None:
            self.feature_names_in_ = np.array(view.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self._keep_rows(view, labels, classes, fit.scaling.shift)
        self._detach()
        _warn_if_unfinished(ascent, plan, settings)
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
        linear = self._projection(Scaling.identity(view.width))
        embedded = after_cleaning(self.cleaner_, linear).apply(view)
        if is_lazy(embedded) and self._gives_frames:  # scikit-learn's frames are never lazy
            return self._as_output(computed(embedded)[0], [view], None)
        return view.with_ids(embedded)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


class _NCASupport(SearchSupport):
    learns_classes = True
    needs_frames = False

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self.needs_finite_values = estimator.missing != "allow"

    def for_fold(self, train: RowSelection) -> Any:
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
