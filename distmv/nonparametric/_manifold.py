"""Manifold canonical correlation analysis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from distmv._cca.problem import Goal, Solution
from distmv._cca.tuning.choice import Tuning
from distmv._cca.tuning.proxies import Proxy
from distmv._data.study import Study
from distmv._data.views import View
from distmv._estimators.docstrings import fill_docstring
from distmv._estimators.searching import SearchSupport
from distmv._knn.metrics import EUCLIDEAN, METRICS, mean_row_size
from distmv._manifold.fit import GraphProblem, manifold_problem
from distmv._manifold.given import with_solved_graphs
from distmv._manifold.plan import ManifoldPlan, plan_manifold
from distmv._manifold.reading import metric_of, read_view
from distmv._manifold.settings import PRECOMPUTED, GraphSettings
from distmv._manifold.spectra import METHODS, GraphRule
from distmv._manifold.tuning import tune_graphs, whole_proxies
from distmv._preparation.columns import Treatment
from distmv._preparation.study import StudyPreparation
from distmv._utils.limits import MOST_LOCAL_FIT_NEIGHBORS, MOST_NEIGHBORS, within_limit
from distmv._utils.parameters import (
    choice,
    flag,
    integer,
    number,
    per_view,
    positive,
    seed_of,
    unless,
)
from distmv.nonparametric._base import MISSING, MULTI_VIEW_ATTRIBUTES, MultiViewEstimator
from distmv.nonparametric._searching import GraphSupport


@fill_docstring(missing=MISSING, attributes=MULTI_VIEW_ATTRIBUTES)
class ManifoldCCA(MultiViewEstimator):
    """Canonical correlation analysis (CCA) of views that lie on curved surfaces.

    A view is a table of measurements, and all views describe the same samples, row by row. The
    model links each view's rows to their nearest neighbours, takes the smoothest functions on that
    graph, and finds the combinations of them that are most correlated across the views. Their
    values are the scores, and `transform` extends them to new rows.

    Parameters
    ----------
    latent_dimensions : int, default=1
        The number of components, and so of columns in each view's scores.
    method : {"laplacian", "lle", "hessian", "ltsa"} or list of those, default="laplacian"
        The operator that measures how rough a function is: that of Laplacian eigenmaps [1]_,
        locally linear embedding [2]_, or local tangent space alignment [3]_. As in scikit-learn,
        "hessian" gives the embedding of "ltsa", but needs more neighbours. Here and below, a list
        gives one value for each view, and a single value serves them all.
    n_neighbors : int or list of int, default=10
        The size of each row's neighbourhood. As in scikit-learn, the row itself counts as one for
        "laplacian", but not for the other methods.
    c : float or list of float, default=0.1
        The regularisation, from 0 to 1. At 0 the model maximises correlation alone, and larger
        values favour smoother functions.
    n_operator_components : int, None or list of those, default=None
        How many of each view's smoothest functions are combined. More of them fit more, noise
        included. None is `max(4 * latent_dimensions, 10)`.
    metric : {"euclidean", "cosine", "correlation"} or list of those, default="euclidean"
        How rows are compared. "cosine" ignores their lengths, and so suits counts and embeddings.
        "correlation" ignores their means too. Both bring each row to unit length before anything
        else is done, such as scaling the columns or removing confounds.
    affinity : {"nearest_neighbors", "rbf", "precomputed"} or list, default="nearest_neighbors"
        How "laplacian" links the rows. "rbf" links all pairs, with weights `exp(-gamma ‖x - y‖²)`,
        and so takes quadratic time. With "precomputed" the view is itself the graph, best as a
        sparse matrix: of shape (n_rows, n_rows) in `fit`, and (n_new_rows, n_rows) afterwards. Its
        weights are 0 or more, and larger for closer rows. The fit ignores its diagonal, averages
        it with its transpose, and solves it whole. `predict` gives None for such a view.
    gamma : float, None or list of those, default=None
        The coefficient of the "rbf" affinity. None is one over the median squared distance.
    lle_reg : float or list of float, default=1e-3
        The regularisation of the weights that rebuild a row from its neighbours, as a share of the
        sum of their squared distances from it. "laplacian" does not use it.
    manifold_dimension : int or list of int, default=2
        The dimension of the surface, for "hessian" and "ltsa".
    scale : "auto", bool or list of those, default="auto"
        Whether to divide each column by its standard deviation before neighbours are found. "auto"
        chooses by the correlation on held-out rows of a sample, and is False if `gamma` is given.
    solver : {"auto", "full", "landmark"}, default="auto"
        Which rows form the graph. "full" takes them all. "landmark" takes `n_landmarks` at random
        and extends the result to the rest, in time that is linear in the rows. "auto" is full up
        to 250,000 rows, fewer if they are wide, and up to 5,000 for the "rbf" affinity.
    n_landmarks : int or "auto", default="auto"
        The number of rows in the landmark solver's graph. "auto" is 20,000 for narrow views, and
        less for wide ones or for the "rbf" affinity.
    random_state : int, RandomState, Generator or None, default=0
        The seed of every random choice, such as the landmarks. An integer makes fits repeatable.
    $missing

    Attributes
    ----------
    $attributes
    embedding_ : list of arrays of shape (n_rows, latent_dimensions)
        The scores of each view's training rows. They are lazy for a lazy view.
    eigenvalues_ : list of ndarray of shape (n_kept_functions,)
        The lowest eigenvalues of each view's operator, beyond its trivial ones.
    row_sizes_ : list of length n_views, or None
        For a view whose `metric` is not Euclidean, the mean and the length that it takes from an
        average training row, and that `predict` gives back. It is None if there is no such view.

    References
    ----------
    .. [1] M. Belkin and P. Niyogi (2003). Laplacian eigenmaps for dimensionality reduction and data
       representation. Neural Computation 15(6), 1373-1396.
    .. [2] S. T. Roweis and L. K. Saul (2000). Nonlinear dimensionality reduction by locally linear
       embedding. Science 290(5500), 2323-2326.
    .. [3] Z. Zhang and H. Zha (2004). Principal manifolds and nonlinear dimensionality reduction
       via tangent space alignment. SIAM Journal on Scientific Computing 26(1), 313-338.

    Examples
    --------
    Two rolled-up sheets share only the position along the roll. The scores of new rows follow it.

    >>> import numpy as np
    >>> from distmv.datasets import make_swiss_rolls
    >>> from distmv.nonparametric import ManifoldCCA
    >>> views, position = make_swiss_rolls(1200)
    >>> model = ManifoldCCA().fit([view[:1000] for view in views])
    >>> scores, _ = model.transform([views[0][1000:].compute(), None])
    >>> print(abs(np.corrcoef(scores[:, 0], position[1000:].compute())[0, 1]).round(2))
    0.99
    """

    _solve_parameters = ("c",)  # latent_dimensions sets how many eigenvectors are kept

    def __init__(
        self,
        latent_dimensions: int = 1,
        *,
        method: str | Sequence[str] = "laplacian",
        n_neighbors: int | Sequence[int] = 10,
        c: float | Sequence[float] = 0.1,
        n_operator_components: int | Sequence[int | None] | None = None,
        metric: str | Sequence[str] = "euclidean",
        affinity: str | Sequence[str] = "nearest_neighbors",
        gamma: float | Sequence[float | None] | None = None,
        lle_reg: float | Sequence[float] = 1e-3,
        manifold_dimension: int | Sequence[int] = 2,
        scale: bool | str | Sequence[bool | str] = "auto",
        solver: str = "auto",
        n_landmarks: int | str = "auto",
        random_state: Any = 0,
        missing: str = "error",
    ) -> None:
        self.latent_dimensions = latent_dimensions
        self.method = method
        self.n_neighbors = n_neighbors
        self.c = c
        self.n_operator_components = n_operator_components
        self.metric = metric
        self.affinity = affinity
        self.gamma = gamma
        self.lle_reg = lle_reg
        self.manifold_dimension = manifold_dimension
        self.scale = scale
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.missing = missing

    def _regularisation(self, n_views: int) -> list[float | None]:
        return list(per_view("c", self.c, n_views, number, 0, 1))

    def _settings(self, views: Sequence[View]) -> list[GraphSettings]:
        def each(name: str, *check: Any) -> list[Any]:
            return per_view(name, getattr(self, name), len(views), *check)

        n_components = self.latent_dimensions
        links = each("affinity", choice, ("nearest_neighbors", "rbf", PRECOMPUTED))
        fields = zip(
            map(
                _rule,
                views,
                each("method", choice, METHODS),
                each("n_neighbors", integer, 2),
                each("lle_reg", positive),
                each("manifold_dimension", integer),
                each("metric", choice, METRICS),
                links,
            ),
            each("n_operator_components", unless(None, integer, n_components)),
            links,
            each("gamma", unless(None, positive)),
            each("scale", unless("auto", flag)),
            strict=True,
        )
        return [
            GraphSettings(
                rule,
                n_components,
                count or max(4 * n_components, 10),
                (rule.method, link) == ("laplacian", "rbf"),
                gamma,
                False if (has_units := scale is None and gamma is not None) else scale,
                "gamma" if has_units else None,
                link == PRECOMPUTED,
            )
            for rule, count, link, gamma, scale in fields
        ]

    def _plan(self, views: Sequence[View]) -> ManifoldPlan:
        solver = choice("solver", self.solver, ("auto", "full", "landmark"))
        n_landmarks = unless("auto", integer, 3)("n_landmarks", self.n_landmarks)
        return plan_manifold(views, self._settings(views), solver, n_landmarks)

    def _treatments(self, n_views: int) -> list[Treatment]:
        return [
            Treatment(False, given, given) for given in self._search_support().precomputed(n_views)
        ]

    def _prepare(self, study: Study) -> tuple[StudyPreparation | None, Study]:
        settings = self._settings(study.views)
        views = [
            read_view(view, graph.metric, self.missing == "allow", is_training=True)
            for view, graph in zip(study.views, settings, strict=True)
        ]
        preparation, study = super()._prepare(replace(study, given_views=[*views]))
        views = with_solved_graphs(study.views, settings, seed_of(self.random_state))
        return preparation, replace(study, given_views=[*views])

    def _tune(self, study: Study, goal: Goal, serial: bool | str) -> Tuning:
        settings = self._settings(study.views)
        return tune_graphs(study, settings, goal, serial, seed_of(self.random_state))

    def _proxies(self, views: Sequence[View]) -> list[list[Proxy]]:
        ready = self._prepare(Study([*views], {}))[1].views
        goal, seed = self._goal(len(views)), seed_of(self.random_state)
        return whole_proxies(ready, self._settings(views), goal, seed)

    def _problem(
        self, views: Sequence[View], plan: ManifoldPlan, scale: Sequence[bool]
    ) -> GraphProblem:
        pairs = zip(self._settings(views), scale, strict=True)
        settings = [replace(graph, scale=chosen) for graph, chosen in pairs]
        return manifold_problem(views, settings, plan, seed_of(self.random_state))

    def _set_fitted(self, study: Study, problem: GraphProblem, solution: Solution) -> None:
        if problem.context is None:
            self.embedding_ = problem.embeddings(solution)
        else:  # the problem has other rows in the place of those that count for nothing
            self.embedding_ = self._scores(study)
        self.eigenvalues_ = [basis.eigenvalues for basis in problem.bases]
        weights = study.annotations.get("sample_weight")
        sizes = [
            None if metric in (EUCLIDEAN, PRECOMPUTED) else mean_row_size(view, metric, weights)
            for view, metric in zip(study.views, map(metric_of, self.projections_), strict=True)
        ]
        self.row_sizes_ = sizes if any(sizes) else None

    def _scores(self, study: Study) -> list[Any]:
        allows_missing = self.preparation_ is not None and self.preparation_.allows_missing
        views = [
            view and read_view(view, metric_of(projection), allows_missing, is_training=False)
            for view, projection in zip(study.given_views, self.projections_, strict=True)
        ]
        return super()._scores(replace(study, given_views=views))

    def _in_given_units(self, view: int, estimate: Any) -> Any:
        sizes = self.row_sizes_ and self.row_sizes_[view]
        return sizes[0] + sizes[1] * estimate if sizes else estimate

    def _search_support(self) -> SearchSupport:
        return GraphSupport(self)

    @property
    def weights(self) -> list[Any]:
        """The scores of each view's training rows, which `embedding_` also holds.

        This is a list of arrays of shape (n_rows, latent_dimensions).
        """
        self._require_fitted()
        return self.embedding_


def _rule(
    view: View,
    method: str,
    n_neighbors: int,
    lle_reg: float,
    dimension: int,
    metric: str,
    affinity: str,
) -> GraphRule:
    if affinity == PRECOMPUTED and method != "laplacian":
        raise ValueError(
            f"{view.name} is a precomputed graph, and method={method!r} needs each row's "
            'coordinates. Use method="laplacian" for that view.'
        )
    limit = MOST_NEIGHBORS if method == "laplacian" else MOST_LOCAL_FIT_NEIGHBORS
    within_limit(f"n_neighbors for method={method!r}", n_neighbors, limit)
    least = {"hessian": dimension * (dimension + 3) // 2 + 1, "ltsa": dimension + 2}.get(method)
    if least is not None and dimension > view.width:
        raise ValueError(
            f"manifold_dimension={dimension} is more than the {view.width} columns of {view.name}."
        )
    if least is not None and n_neighbors < least:
        raise ValueError(
            f"For {view.name}, method={method!r} with manifold_dimension={dimension} needs "
            f"n_neighbors of at least {least}, not {n_neighbors}."
        )
    return GraphRule(
        method, n_neighbors - (method == "laplacian"), lle_reg, dimension, metric=metric
    )
