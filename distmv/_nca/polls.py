"""The nearest voters of some rows: how they vote, and which vote and which map do best."""

from dataclasses import dataclass

import numpy as np

from distmv._knn.boxes import NO_KEY, POSITION_BITS, BoxTree
from distmv._knn.points import Points
from distmv._nca.data.rows import Block
from distmv._utils.arrays import Array, HoldsArrays
from distmv._utils.caching import cached_property
from distmv._utils.jit import compiled

# In order of preference, where they do about equally well.
_VOTES: list[str | int] = ["soft", 5, 9, 15, 3, 1, 25, 45, 75, 125]
_USUAL_VOTE, MOST_POLLED = 5, 125
# Among more rows than this, the soft vote is too slow to be chosen unasked.
_MOST_SOFT_VOTERS = 20_000
_MIXER = np.uint32(0x9E3779B1)
_JUDGING_NEIGHBORS = 15
_SLACK = 1.0  # standard errors of accuracy that a quicker vote may lose
# Many voters judge on themselves, whose very nearest rows the fit has chosen to be classmates.
_FLATTERY = 0.03  # the accuracy that this may lend them
# The soft vote is judged on the nearest rows only if the last of them has less of it than this.
_NEGLIGIBLE_SHARE = 1e-3


@dataclass(frozen=True)
class Poll(HoldsArrays):
    """For each query, its nearest voters. A place that none fills has no weight."""

    distances: Array  # squared
    keys: Array  # which settle ties
    labels: Array
    weights: Array

    def __add__(self, other: "Poll") -> "Poll":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Poll(*map(np.hstack, pairs)).in_order(self.keys.shape[1])

    def in_order(self, count: int | None = None) -> "Poll":
        order = np.lexsort((self.keys, self.distances))[:, :count]
        return Poll(*[np.take_along_axis(part, order, axis=1) for part in vars(self).values()])


@dataclass(frozen=True)
class VoterIndex(HoldsArrays):
    tree: BoxTree
    keys: Array
    labels: Array
    weights: Array  # empty if all are 1

    @classmethod
    def of(cls, voters: Block, first: int = 0) -> "VoterIndex":
        # Ties go by a hash of the row number, or they would favour a sorted table's first class.
        keys = np.arange(first, first + len(voters.labels), dtype=np.uint32) * _MIXER
        voters = voters.take(order := np.argsort(keys))
        tree = BoxTree.of(Points.of(voters.rows, 0, voters.copies))
        return cls(tree, keys[order], voters.labels, np.exp2(voters.log_weights))

    def poll(self, queries: Points, count: int) -> Poll:
        found = self.tree.nearest(queries, count)
        keys, labels = (part.take(found.numbers, mode="clip") for part in (self.keys, self.labels))
        weights = (found.distances < np.inf).astype(np.float64)
        if len(self.weights):
            weights *= self.weights.take(found.numbers, mode="clip")
        return Poll(found.distances, keys, labels, weights)

    def votes(self, queries: Array, count: int, n_classes: int) -> Array:
        """The tally of a poll, which is all that is needed where there are no other voters."""
        votes = np.zeros((len(queries), n_classes))
        _add_votes(self.tree.nearest_keys(queries, count), self.labels, self.weights, votes)
        return votes


@compiled
def _add_votes(keys: Array, labels: Array, weights: Array, votes: Array) -> None:
    theirs = np.empty(keys.shape[1], labels.dtype)
    for row in range(len(keys)):
        for rank in range(
            keys.shape[1]
        ):  # reads that miss the cache overlap in a loop of their own
            theirs[rank] = labels[min(keys[row, rank] & POSITION_BITS, len(labels) - 1)]
        for rank in range(keys.shape[1]):
            if keys[row, rank] != NO_KEY:
                weight = weights[keys[row, rank] & POSITION_BITS] if len(weights) else 1.0
                votes[row, theirs[rank]] += weight


def tally(labels: Array, weights: Array, n_classes: int) -> Array:
    """For each row, the sum of the weights in each class."""
    cells = labels + n_classes * np.arange(len(labels))[:, None]
    totals = np.bincount(cells.ravel(), weights.ravel(), len(labels) * n_classes)
    return totals.reshape(len(labels), n_classes)


class HeldOut:
    """Rows of known class, and their nearest voters, among which they are not."""

    def __init__(self, poll: Poll, truth: Array, weights: Array) -> None:
        self.poll, self.weights = poll.in_order(), weights
        labels = np.column_stack([truth, self.poll.labels]).astype(np.int64)
        if labels.max() > labels.shape[1]:  # each row needs numbers only for the classes it meets
            cells = labels + (labels.max() + 1) * np.arange(len(labels))[:, None]
            labels = np.unique(cells, return_inverse=True)[1].reshape(cells.shape)
            labels -= labels.min(axis=1, keepdims=True)
        self._truth, self._labels, self._n_classes = labels[:, 0], labels[:, 1:], labels.max() + 1

    def _votes(self, strengths: Array) -> Array:
        count = strengths.shape[-1]
        weights = self.poll.weights[:, :count] * strengths
        return tally(self._labels[:, :count], weights, self._n_classes)

    def _brier(self, votes: Array) -> Array:
        shares = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-300)
        shares[np.arange(len(shares)), self._truth] -= 1
        return np.asarray(np.square(shares).sum(axis=1))

    @cached_property
    def scores(self) -> Array:
        """Minus the Brier score of a vote by rank, which is smoother than accuracy."""
        count = min(_JUDGING_NEIGHBORS, self._labels.shape[1])
        return -self._brier(self._votes(1 / np.arange(2, 2 + count)))

    def outcomes(self, vote: str | int) -> Array:
        """For each row, the chance that the vote is right, and minus its Brier score."""
        votes = self._votes(self._soft if isinstance(vote, str) else np.ones(vote))
        leads = votes == votes.max(axis=1, keepdims=True)
        right = leads[np.arange(len(leads)), self._truth] / leads.sum(axis=1)
        return np.array([right, -self._brier(votes)])

    @cached_property
    def _soft(self) -> Array:
        distances = np.minimum(self.poll.distances, 1e300)
        return np.asarray(np.exp(distances[:, :1] - distances))

    def can_judge(self, vote: str | int) -> bool:
        if isinstance(vote, str):
            return bool(np.mean(self._soft[:, -1] / self._soft.sum(axis=1)) < _NEGLIGIBLE_SHARE)
        return bool(self.poll.weights[:, vote - 1].any())


def standard_gain(gains: Array, weights: Array) -> float:
    """The weighted mean of the rows' gains, in standard errors."""
    mean = np.average(gains, weights=weights)
    return float(mean * weights.sum() / (np.linalg.norm(weights * (gains - mean)) + 1e-9))


def best_vote(parts: list[HeldOut], n_voters: int) -> str | int:
    """Accuracy alone is too noisy to choose by, so the classes' shares of a vote count as well.

    Among many voters, time counts too: a smaller vote is taken if it is about as accurate.
    """
    weights, few = np.concatenate([part.weights for part in parts]), n_voters <= _MOST_SOFT_VOTERS
    outcomes = {
        vote: np.hstack([part.outcomes(vote) for part in parts])
        for vote in _VOTES[not few :]
        if all(part.can_judge(vote) for part in parts)
    }
    best = max(outcomes, key=lambda vote: outcomes[vote].sum(axis=0) @ weights, default="soft")
    for vote in [] if few else [int(vote) for vote in outcomes]:
        losses = outcomes[best][0] - outcomes[vote][0]
        if _USUAL_VOTE <= vote < int(best) and standard_gain(losses, weights) <= _SLACK:
            return vote
        if vote == _USUAL_VOTE > int(best) and np.average(losses, weights=weights) <= _FLATTERY:
            return vote
    return best
