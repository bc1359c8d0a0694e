"""Checks of estimator parameters, with errors that name the parameter and its value."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from distmv._utils.arrays import Array

Value = TypeVar("Value")


def integer(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a finite number in [{low}, {high}], not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def matrix(name: str, value: Any, width: int) -> Array:
    values = np.array(value, dtype=np.float64)
    if values.ndim != 2 or values.shape[1] != width or len(values) == 0:
        raise ValueError(f"{name} must have shape (n_components, {width}), not {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return values


def unless(
    absent: str | None, check: Callable[..., Value], *limits: Any
) -> Callable[[str, Any], Value | None]:
    """`check`, except that `absent` (None or "auto") passes as None."""

    def checked(name: str, value: Any) -> Value | None:
        is_absent = value is absent or (isinstance(value, str) and value == absent)
        return None if is_absent else check(name, value, *limits)

    return checked


def per_view(
    name: str, value: Any, n_views: int, check: Callable[..., Value], *limits: Any
) -> list[Value]:
    """One checked value for each view, from one value or a list."""
    if not isinstance(value, list | tuple | np.ndarray):
        return [check(name, value, *limits)] * n_views
    if len(value) != n_views:
        raise ValueError(
            f"{name} has {len(value)} entries but there are {n_views} views. Give one value, or "
            "one for each view."
        )
    return [check(f"{name} for view {i}", entry, *limits) for i, entry in enumerate(value)]


def seed_of(random_state: Any) -> int:
    """One integer for any `random_state` that scikit-learn takes, or a NumPy generator."""
    if isinstance(random_state, Integral):
        return integer("random_state", random_state, 0)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    from sklearn.utils import check_random_state  # workers that generate data do without it

    return int(check_random_state(random_state).randint(2**31))
