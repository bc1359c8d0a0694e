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

from distmv._data.summary import ViewSummary
from distmv._linalg.covariance import mean_correlations, score_norms
from distmv._linalg.lanczos import TOLERANCE
from distmv._projections.base import Projection
from distmv._utils.arrays import Array

DEFAULT_C = 0.1


@dataclass(frozen=True)
class Ridge:
    """The within-view block `penalty * K + variance * K²`."""

    penalty: float
    variance: float

    @classmethod
    def of(cls, c: float | None, mean_diagonal: float) -> "Ridge":
        if c is None:  # the default c on the kernel scaled to a mean diagonal of 1
            return cls(DEFAULT_C * mean_diagonal, 1 - DEFAULT_C)
        return cls(c, 1 - c)


class WhitenedViews(ABC):
    """The whitened views, in coordinates x whose squared length is `xᵀ apply_metric(x)`."""

    sizes: list[int]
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


@dataclass(frozen=True)
class Goal:
    """All of a fit that does not depend on the data."""

    criterion: Criterion
    c: Sequence[float | None]
    count: int


@dataclass(frozen=True)
class Solution:
    """Weights on each view's features, whose training scores have variance 1."""

    weights: list[Array]
    correlations: Array
    report: Any = None  # what an iterative criterion says of its run

    @classmethod
    def normalised(
        cls, weights: list[Array], products: Array, skews: Array, count: int
    ) -> "Solution":
        """Scale and orient raw weights, given their scores' products and skews."""
        norms = score_norms(products)
        if not (norms > 0).all():
            raise too_few_shared(int(np.argmin((norms > 0).all(axis=0))), norms.shape[1])
        # Each view takes the sign it has in the leading pattern of the views' correlations.
        patterns = np.linalg.eigh((products / norms / norms[:, None]).T)[1][:, :, -1].T
        signs = np.where(patterns < 0, -1, 1)
        signs *= np.where((signs * skews / norms).sum(axis=0) < 0, -1, 1)
        factors = signs * np.sqrt(count) / norms
        scaled = [w * factor for w, factor in zip(weights, factors, strict=True)]
        return cls(scaled, mean_correlations(products * signs * signs[:, None]))


def too_few_shared(found: int, asked: int) -> ValueError:
    return ValueError(
        f"What the views share has rank {found}, less than latent_dimensions={asked}."
    )


class Problem(ABC):
    """All that a fit draws from the data, and so all that does not depend on `c`."""

    names: list[str]
    samples: list[ViewSummary | None]  # the same training rows of each view; None for a Gram matrix
    tolerance = TOLERANCE

    @abstractmethod
    def whiten(self, goal: Goal) -> WhitenedViews: ...

    @abstractmethod
    def projections(self, solution: Solution) -> list[Projection]: ...

    @abstractmethod
    def sample_scores(self, solution: Solution) -> list[Array]:
        """The scores of `samples`, up to a constant."""

    def solve(self, goal: Goal) -> Solution:
        whitened = self.whiten(goal)
        whitened.tolerance = self.tolerance
        return solve_whitened(whitened, goal, self.names)


def solve_whitened(whitened: WhitenedViews, goal: Goal, names: Sequence[str]) -> Solution:
    for view, name in enumerate(names):
        if (rank := whitened.rank_up_to(view, goal.count)) < goal.count:
            raise ValueError(
                f"{name} has rank {rank} in its feature space, less than "
                f"latent_dimensions={goal.count}. Ask for at most {rank}, or use a richer kernel, "
                "more landmarks, or scale=True if the columns' units differ widely."
            )
    solution = whitened.solution(goal.criterion(whitened, goal.count))
    return replace(solution, report=getattr(goal.criterion, "found", None))
