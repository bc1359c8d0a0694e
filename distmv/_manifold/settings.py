"""What the user has asked of one view's graph."""

from dataclasses import dataclass

from distmv._manifold.spectra import GraphRule

PRECOMPUTED = "precomputed"


@dataclass(frozen=True)
class GraphSettings:
    rule: GraphRule
    least_components: int
    n_components: int
    all_pairs: bool
    gamma: float | None
    scale: bool | None  # None until the fit has chosen
    has_units: str | None = None  # as in `KernelSettings`
    is_given: bool = False  # whether the view is itself a graph

    @property
    def metric(self) -> str:
        return PRECOMPUTED if self.is_given else self.rule.metric

    @property
    def sizes(self) -> tuple[int, int]:
        return self.least_components, self.n_components
