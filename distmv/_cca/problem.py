"""What every multi-view solver shares: a problem, a criterion, and their solution.

With centred features Φᵢ and B = penalty·I + variance·ΦᵢᵀΦᵢ, view i is whitened to
Hᵢ = Φᵢ B^(-1/2). A criterion chooses directions from the products HᵢᵀHⱼ alone, so it serves
every feature map.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distmv._blocks.sources import Source
from distmv._data.summary import ViewSummary
from distmv._data.views import RowContext
from distmv._linalg.covariance import mean_correlations, score_norms
from distmv._linalg.lanczos import TOLERANCE
from distmv._linalg.moments import Centring
from distmv._projections.base import Projection
from distmv._projections.regression import Regression, Scored
from distmv._utils.arrays import Array

DEFAULT_C = 0.1


@dataclass(frozen=True)
class Ridge:
    """The within-view block `penalty * K + variance * K²`."""

    penalty: float
    variance: float

    @classmethod
    def of(cls, c: "Ridge | float | None", mean_diagonal: float) -> "Ridge":
        if isinstance(c, Ridge):  # near c = 1, a float would not hold its digits
            return c
        if c is None:  # the default c on the kernel scaled to a mean diagonal of 1
            return cls(DEFAULT_C * mean_diagonal, 1 - DEFAULT_C)
        return cls(c, 1 - c)


class WhitenedViews(ABC):
    """The whitened views, in coordinates x whose squared length is `xᵀ apply_metric(x)`."""

    sizes: list[int]
    context: RowContext | None  # for a criterion that reads the rows
    is_euclidean: bool  # whether `apply_metric` is the identity
    tolerance = TOLERANCE  # of the eigenvectors' residuals

    @abstractmethod
    def apply_metric(self, view: int, coordinates: Array) -> Array: ...

    @abstractmethod
    def multiply_cross_covariance(self, target: int, view: int, metric_image: Array) -> Array:
        """The coordinates in `target` of the scores that `metric_image` gives `view`."""

    @abstractmethod
    def rank_up_to(self, view: int, limit: int) -> int: ...

    @abstractmethod
    def solution(self, coordinates: list[Array]) -> "Solution": ...


class Criterion(ABC):
    """Chooses directions in whitened views."""

    @abstractmethod
    def __call__(self, views: WhitenedViews, count: int) -> list[Array]:
        """Each view's coordinates of `count` components."""

    def coupling(self, n_views: int) -> tuple[Array, bool]:
        """The eigenproblem Σⱼ μⱼ HᵢᵀHⱼ vⱼ = ρ vᵢ near whose solutions this criterion's lie.

        Gives the μⱼ, and whether the sum includes j = i.
        """
        return np.ones(n_views), True

    def subspace_size(self, count: int) -> int | None:
        """How many of those solutions it needs to move among. None if they are its own."""
        return None

    def needs_rows(self, n_views: int) -> bool:
        """Whether it needs more of the rows than their second moments."""
        return False

    def on_rows(self, rows: list[Array], start: list[Array]) -> list[Array]:
        """Rough components of whitened rows in memory, one to a column, given the eigenvectors."""
        return start


@dataclass(frozen=True)
class Goal:
    """All of a fit that does not depend on the data."""

    criterion: Criterion
    c: Sequence[Any]  # what `Ridge.of` takes, or "auto" until the fit has tuned itself
    count: int


@dataclass(frozen=True)
class Solution:
    """Weights on each view's features, whose training scores have variance 1."""

    weights: list[Array]
    correlations: Array
    effects: list[Array]  # of any confounds on the scores
    report: Any = None  # what an iterative criterion says of its run

    @classmethod
    def normalised(
        cls, weights: list[Array], products: Array, skews: Array, centring: Centring
    ) -> "Solution":
        """Scale and orient raw weights, given their scores' products and skews."""
        norms = score_norms(products)
        if not (norms > 0).all():
            raise too_few_shared(int(np.argmin((norms > 0).all(axis=0))), norms.shape[1])
        signs = agreeing_signs(products)
        signs *= np.where((signs * skews / norms).sum(axis=0) < 0, -1, 1)
        factors = signs * np.sqrt(centring.counts)[:, None] / norms
        scaled = [w * factor for w, factor in zip(weights, factors, strict=True)]
        # The exact solver's weights have its scores stacked beneath them.
        effects = [e @ w[: e.shape[1]] for e, w in zip(centring.effects, scaled, strict=True)]
        return cls(scaled, mean_correlations(products * signs * signs[:, None]), effects)


def agreeing_signs(products: Array) -> Array:
    """For each view and component, its sign in the leading pattern of the views' correlations."""
    norms = np.maximum(score_norms(products), 1e-150)
    patterns = np.linalg.eigh((products / norms / norms[:, None]).T)[1][:, :, -1].T
    return np.where(patterns < 0, -1, 1)


def too_few_shared(found: int, asked: int) -> ValueError:
    return ValueError(
        f"What the views share has rank {found}, less than latent_dimensions={asked}."
    )


class Problem(ABC):
    """All that a fit draws from the data, and so all that does not depend on `c`."""

    names: list[str]
    samples: list[ViewSummary | None]  # the same training rows of each view; None for a Gram matrix
    context: RowContext | None
    tolerance = TOLERANCE

    @abstractmethod
    def whiten(self, goal: Goal) -> WhitenedViews: ...

    @abstractmethod
    def projections(self, solution: Solution) -> list[Projection]: ...

    @abstractmethod
    def training_scores(self, solution: Solution) -> list[Scored]:
        """The cheapest way to the scores of the training rows."""

    def regression(self, solution: Solution, sources: Sequence[Source]) -> Regression | None:
        """Of the views, whose rows are `sources`, on the scores. A Gram matrix has no columns."""
        if len(summaries := list(filter(None, self.samples))) < len(sources):
            return None
        return Regression.of(sources, summaries, self.training_scores(solution), self.context)

    def solve(self, goal: Goal) -> Solution:
        whitened = self.whiten(goal)
        whitened.tolerance = self.tolerance
        return solve_whitened(whitened, goal, self.names)

    def solve_each(self, goals: Sequence[Goal]) -> list[Solution]:
        return list(map(self.solve, goals))


def solve_whitened(whitened: WhitenedViews, goal: Goal, names: Sequence[str]) -> Solution:
    ranks = [whitened.rank_up_to(view, goal.count) for view in range(len(names))]
    # A narrow view takes part in what it can, so long as two views can share every component.
    if sorted(ranks)[-2] < goal.count or min(ranks) == 0:
        rank = min(ranks) and sorted(ranks)[-2]
        raise ValueError(
            f"{names[ranks.index(rank)]} has rank {rank} in its feature space, less than "
            f"latent_dimensions={goal.count}. Ask for at most {rank}, or use a richer kernel, "
            "more landmarks, or scale=True if the columns' units differ widely."
        )
    solution = whitened.solution(goal.criterion(whitened, goal.count))
    return replace(solution, report=getattr(goal.criterion, "found", None))
