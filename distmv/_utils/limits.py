"""Limits far past any real use. Beyond them a call would run for days, so it is refused at once."""

MOST_NEIGHBORS = 100_000
# LLE, Hessian and LTSA solve a system of this size for every row.
MOST_LOCAL_FIT_NEIGHBORS = 2000
MOST_PERMUTATIONS = 10_000_000
MOST_RESAMPLES = 100_000
MOST_CANDIDATES = 100_000
MOST_FOLDS = 20_000
MOST_BLOCKS = 2_000_000


def within_limit(what: str, size: int, limit: int) -> int:
    if size > limit:
        raise ValueError(f"{what} is {size:,}, and the limit is {limit:,}.")
    return size
