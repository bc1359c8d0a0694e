"""Manifold canonical correlation analysis."""

from collections.abc import Sequence
from typing import Any

from distmv._cca.problem import Solution
from distmv._data.views import View
from distmv._manifold.fit import (
    GraphProblem,
    GraphSettings,
    ManifoldPlan,
    manifold_problem,
    plan_manifold,
)
from distmv._manifold.spectra import METHODS, GraphRule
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
from distmv.nonparametric._base import MultiViewEstimator


class ManifoldCCA(MultiViewEstimator):
    """CCA between the smooth functions on each view's own neighbour graph.

    Every parameter from `method` to `scale` takes one value or a list with one for each view.

    Parameters
    ----------
    latent_dimensions : int
    method : {"laplacian", "lle", "hessian", "ltsa"}
    n_neighbors : int
        Counted as scikit-learn does: for the Laplacian, a row is one of its own.
    c : float in [0, 1]
        Blends variance (0) with the operator's eigenvalues (1) as the within-view constraint.
    n_operator_components : int or None
        The eigenvectors kept of each view. None is `max(4 * latent_dimensions, 10)`.
    affinity : {"nearest_neighbors", "rbf"}
        For the Laplacian. "rbf" links all pairs of rows.
    gamma : float or None
        For "rbf". None is one over the median squared distance.
    lle_reg : float
        The regularisation of barycentric weights, as a share of the local variance.
    manifold_dimension : int
        The dimension of the tangent spaces of "hessian" and "ltsa".
    scale : bool
        Divide by column deviations.
    solver : {"auto", "full", "landmark"}
        One graph over all rows, or over `n_landmarks` of them, extended to the rest.
    n_landmarks : int or "auto"
    random_state : int, RandomState or None

    Attributes
    ----------
    correlations_ : array of shape (latent_dimensions,)
    eigenvalues_ : list of arrays, the lowest of each view's operator beyond its trivial ones
    solver_ : str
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
        affinity: str | Sequence[str] = "nearest_neighbors",
        gamma: float | Sequence[float | None] | None = None,
        lle_reg: float | Sequence[float] = 1e-3,
        manifold_dimension: int | Sequence[int] = 2,
        scale: bool | Sequence[bool] = False,
        solver: str = "auto",
        n_landmarks: int | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.latent_dimensions = latent_dimensions
        self.method = method
        self.n_neighbors = n_neighbors
        self.c = c
        self.n_operator_components = n_operator_components
        self.affinity = affinity
        self.gamma = gamma
        self.lle_reg = lle_reg
        self.manifold_dimension = manifold_dimension
        self.scale = scale
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def _regularisation(self, n_views: int) -> list[float | None]:
        return list(per_view("c", self.c, n_views, number, 0, 1))

    def _settings(self, views: Sequence[View]) -> list[GraphSettings]:
        def each(name: str, *check: Any) -> list[Any]:
            return per_view(name, getattr(self, name), len(views), *check)

        n_components = self.latent_dimensions
        fields = zip(
            map(
                _rule,
                views,
                each("method", choice, METHODS),
                each("n_neighbors", integer, 2),
                each("lle_reg", positive),
                each("manifold_dimension", integer),
            ),
            each("n_operator_components", unless(None, integer, n_components)),
            each("affinity", choice, ("nearest_neighbors", "rbf")),
            each("gamma", unless(None, positive)),
            each("scale", flag),
            strict=True,
        )
        return [
            GraphSettings(
                rule,
                n_components,
                count or max(4 * n_components, 10),
                (rule.method, link) == ("laplacian", "rbf"),
                *rest,
            )
            for rule, count, link, *rest in fields
        ]

    def _plan(self, views: Sequence[View]) -> ManifoldPlan:
        solver = choice("solver", self.solver, ("auto", "full", "landmark"))
        n_landmarks = unless("auto", integer, 3)("n_landmarks", self.n_landmarks)
        return plan_manifold(views, self._settings(views), solver, n_landmarks)

    def _problem(self, views: Sequence[View], plan: ManifoldPlan) -> GraphProblem:
        return manifold_problem(views, self._settings(views), plan, seed_of(self.random_state))

    def _set_fitted(self, views: list[View], problem: GraphProblem, solution: Solution) -> None:
        self.embedding_ = problem.embeddings(solution, views)
        self.eigenvalues_ = [basis.eigenvalues for basis in problem.bases]

    @property
    def weights(self) -> list[Any]:
        """For each view, the training embedding, of shape (n_rows, latent_dimensions)."""
        self._require_fitted()
        return self.embedding_


def _rule(view: View, method: str, n_neighbors: int, lle_reg: float, dimension: int) -> GraphRule:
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
    return GraphRule(method, n_neighbors - (method == "laplacian"), lle_reg, dimension)
