"""P-values from statistics of the data and of its random rearrangements."""

from collections.abc import Callable, Sequence

import numpy as np

from distmv._blocks.runner import map_in_process
from distmv._utils.arrays import Array, spans
from distmv.model_selection._significance.strata import Flips, Moves

_DRAWS_PER_TASK, _ENTRIES_AT_ONCE = 125, 2**19
# Statistics may be in single precision, and a tie must not pass for an excess.
_TIE = 1e-5


def rearranged(
    statistic: Callable[[list[Array]], Array],
    moves: Moves,
    shape: tuple[int, int, int],
    n_permutations: int,
    seed: Sequence[int],
    work: float,
) -> Array:
    """The statistic of the data, and then of each rearrangement, along the first axis.

    It is given a batch of draws for each view but the first. `shape` holds the numbers of views,
    units and columns, and `work` is the cost of one rearrangement.
    """
    n_views, n_units, width = shape
    step = max(_ENTRIES_AT_ONCE // (n_units * max(width, 1)), 1)

    def task(draws: slice) -> Array:
        rng = np.random.default_rng([*seed, draws.start])
        sizes = [part.stop - part.start for part in spans(draws.stop - draws.start, step)]
        batches = ([moves.draw(rng, size) for _ in range(n_views - 1)] for size in sizes)
        return np.concatenate([statistic(batch) for batch in batches])

    unmoved = np.ones(n_units, np.float32) if isinstance(moves, Flips) else np.arange(n_units)
    tasks = list(spans(n_permutations, _DRAWS_PER_TASK))
    others = map_in_process(task, tasks, work=work * _DRAWS_PER_TASK)
    return np.concatenate([statistic([unmoved[None]] * (n_views - 1)), *others])


def best_of(statistics: Array, weights: Array | float = 1.0) -> Array:
    """Each component's p-value for the best of several statistics, allowing for that choice.

    The shape is (1 + n_permutations, n_statistics, n_components), with the data first. Each
    statistic is ranked among its own rearrangements, and each rearrangement takes its best too.
    A statistic of half the weight must rank twice as high to count the same.
    """
    pvalues = []
    for values in np.moveaxis(statistics, 2, 0):
        values = np.vstack([values[0] * (1 - _TIE), values[1:]])
        below = np.column_stack([np.searchsorted(np.sort(column), column) for column in values.T])
        # Several rearrangements may each top one statistic. The furthest out then leads.
        excess = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
        ranks = ((len(values) - below) / weights).min(axis=1) - np.arctan(excess.max(axis=1)) / 4
        pvalues.append(np.mean(ranks <= ranks[0]))
    return np.array(pvalues)
