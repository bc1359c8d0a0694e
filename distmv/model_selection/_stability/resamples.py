"""Deals the rows to buckets that are independent of each other, and draws those with replacement.

A bucket is one row or group in a small study, many at random in a large one, and a stretch of a
series. A resample is then one whole number for each bucket, however many rows there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from distmv._data.serial import measure_dependence
from distmv._data.views import View
from distmv._utils.arrays import Array
from distmv._utils.fingerprints import mixed

# More buckets than resamples would make the intervals hardly any steadier.
MOST_BUCKETS = 256
# A block holds this many times the lag over which rows depend, if that leaves enough blocks.
_LAGS_IN_A_BLOCK, _LEAST_BLOCKS = 5, 12
# Beyond this many rows, a hash deals them evenly enough, and no list of them is held.
_MOST_LISTED_ROWS = 100_000


@dataclass(frozen=True)
class Buckets:
    unit: str  # "rows", "groups" or "blocks"
    count: int
    n_rows: int
    listed: Array | None  # each row's bucket
    seed: int

    @classmethod
    def of(
        cls, views: Sequence[View], groups: Array | None, serial: bool | str, most: int, seed: int
    ) -> "Buckets":
        """`groups` are numbered from 0."""
        n_rows, rng = views[0].n_rows, np.random.default_rng([seed, 5])
        if groups is not None:
            count = min(n_groups := int(groups.max()) + 1, most)
            dealt = (rng.permutation(n_groups) % count).astype(np.uint16)
            return cls("groups", count, n_rows, dealt[groups], seed)
        # A loading relates a view to itself, so dependence counts even if only one view has it.
        lag = max(measure_dependence([view], bool(serial), seed) for view in views)
        if lag > 1 or serial is True:
            count = max(n_rows // (_LAGS_IN_A_BLOCK * lag), _LEAST_BLOCKS)
            return cls("blocks", min(count, most, n_rows), n_rows, None, seed)
        count = min(n_rows, most)
        listed = rng.permutation(n_rows) % count if n_rows <= _MOST_LISTED_ROWS else None
        return cls("rows", count, n_rows, listed, seed)

    def at(self, rows: slice) -> Array:
        if self.listed is not None:
            return self.listed[rows].astype(np.uint16)
        numbers = np.arange(rows.start, rows.stop, dtype=np.uint64)
        if self.unit == "blocks":
            return np.asarray(numbers * self.count // self.n_rows, np.uint16)
        hashes = mixed(numbers + np.uint64((self.seed << 32) % 2**63))
        return np.asarray(hashes % self.count, np.uint16)

    def draw(self, n_resamples: int) -> Array:
        """How often each resample has each bucket."""
        rng = np.random.default_rng([self.seed, 6])
        return rng.multinomial(self.count, np.full(self.count, 1 / self.count), n_resamples)


def matching(agreement: Array, is_joint: bool) -> tuple[Array, Array]:
    """The order of a resample's components, and each view's signs, that follow the full fit's.

    `agreement` holds the correlations of their scores, as views × the fit's × the resample's. A
    rotation would match them better, and so would make noise look stable. The views of a
    component turn together, unless it is a joint one that says nothing of their pairs.
    """
    total = np.abs(agreement).sum(axis=0) if is_joint else np.abs(agreement.sum(axis=0))
    components, order = optimize.linear_sum_assignment(total, maximize=True)
    matched = agreement[:, components, order]
    if not is_joint:
        matched[:] = matched.sum(axis=0)
    return order, np.where(matched < 0, -1, 1)


def interval(loadings: Array, resampled: Array, confidence: float, n_buckets: int) -> Array:
    """Low and high: as far to either side as the resamples stray, on Fisher's scale.

    Noise in the weights pulls loadings towards 0, and pulls those of a resample once more. Plain
    percentiles would lie on the wrong side by twice that bias, whereas this distance includes it.
    """
    centre = _fisher(loadings)
    distances = np.sort(np.abs(_fisher(resampled) - centre.astype(resampled.dtype)), axis=0)
    rank = min(int(np.ceil(confidence * (len(distances) + 1) - 1e-9)), len(distances))
    # Few buckets show too little of their spread, and show it uncertainly.
    level = (1 + confidence) / 2
    widening = special.stdtrit(n_buckets - 1, level) / special.ndtri(level)
    reach = distances[rank - 1] * widening * np.sqrt(n_buckets / (n_buckets - 1))
    low, high = np.tanh(centre - reach), np.tanh(centre + reach)
    return np.array([np.minimum(low, loadings), np.maximum(high, loadings)])


def _fisher(correlations: Array) -> Array:
    return np.asarray(np.arctanh(correlations.clip(-1 + 1e-6, 1 - 1e-6)))
