"""From confounds to regressors: indicators for categories, and splines for quantities."""

import datetime
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

import numpy as np
import scipy.sparse as sp
from scipy.interpolate import BSpline

from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import is_lazy
from distmv._data.confounds import Confound
from distmv._data.views import View
from distmv._utils.arrays import Array, Rows, dense
from distmv._utils.caching import cached_property
from distmv._utils.fingerprints import fingerprints
from distmv._utils.notices import warn

_FEW_LEVELS, _MOST_LEVELS, _MOST_KNOWN_VALUES = 12, 1000, 2000
# The least-norm fit gives a spline only what a line cannot, and indicators only what it cannot.
# The coarser terms then serve values that the training rows lack.
_SPLINE, _BESIDE_A_LINE = 0.1, 0.01


@dataclass(frozen=True)
class Terms:
    """The regressors of one confound. A quantity has a `span`, and so a line through it."""

    name: str | None
    levels: Array | None
    span: Array | None = None  # its lowest and highest value
    knots: Array | None = None

    def __call__(self, values: Array, title: str, first_row: int) -> tuple[list[Rows], Array]:
        """Also marks the rows of a category that has no indicator."""
        values, parts = _plain(values, self.span is None, title, first_row), []
        is_known = np.ones(len(values), bool)
        if self.span is not None:
            if values.dtype.kind != "f":
                raise ValueError(f"{title} has text, but held numbers in the fit.")
            line = (values - self.span.mean()) * (4 / (np.ptp(self.span) or 1))
            parts.append(_one_in_each_row(line, np.zeros(len(line), int), 1))
        if self.knots is not None:
            knots = np.array(self.knots.tolist())  # SciPy refuses an array as a worker receives it
            inside = np.require(np.clip(values, knots[0], knots[-1]), np.float64, ["C", "A", "W"])
            parts.append(_SPLINE * BSpline.design_matrix(inside, knots, 3, extrapolate=True))
        if self.levels is not None:
            places = np.minimum(np.searchsorted(self.levels, values), len(self.levels) - 1)
            is_known = self.levels[places] == values
            marks = is_known * (_BESIDE_A_LINE if parts else 1.0)
            parts.append(_one_in_each_row(marks, places, len(self.levels)))
        return parts, ~is_known


def _one_in_each_row(values: Array, places: Array, width: int) -> Rows:
    return sp.csr_array((values, places, np.arange(len(values) + 1)), (len(values), width))


@dataclass(frozen=True)
class Regressors:
    """`(terms - mean) @ whitener`, which on the training rows are centred and uncorrelated."""

    terms: list[Terms]
    mean: Array
    whitener: Array

    @classmethod
    def of(cls, confounds: Sequence[Confound], weights: View | None) -> "Regressors":
        sources = [confound.source for confound in confounds]
        kinds = [(confound.name, confound.is_categorical) for confound in confounds]
        found = reduce_rows(_distinct_values, _merge_values, sources, kinds)
        terms = list(map(_terms, confounds, found, _may_be_codes(found, confounds[0].n_rows)))
        sources += [] if weights is None else [weights.source]
        gram = reduce_rows(_gram, add, sources, cls(terms, np.empty(0), np.empty(0)))
        if not gram[0, 0] > 0:
            raise ValueError("sample_weight is 0 in every row.")
        mean = gram[0, 1:] / gram[0, 0]
        values, vectors = np.linalg.eigh(gram[1:, 1:] / gram[0, 0] - np.outer(mean, mean))
        kept = values > 1e-13 * max(values[-1], 1)
        if kept.sum() >= confounds[0].n_rows - 2:
            raise ValueError(
                f"The confounds need {kept.sum()} regressors, which leave nothing of "
                f"{confounds[0].n_rows} rows. Pass a confound of many categories as groups."
            )
        return cls(terms, mean, vectors[:, kept] / np.sqrt(values[kept]))

    @property
    def size(self) -> int:
        return int(self.whitener.shape[1])

    @property
    def names(self) -> list[str] | None:
        names = [own.name for own in self.terms if own.name is not None]
        return names if len(names) == len(self.terms) else None

    def matched(self, given: Sequence[Confound]) -> list[Confound]:
        """The confounds of new rows, in the order of the fit."""
        names, by_name = self.names, {own.columns[0]: own for own in given if own.columns}
        if not given:
            listed = f" ({', '.join(names)})" if names else ""
            raise ValueError(f"The model was fitted with confounds{listed}. Pass them here too.")
        if names is not None and by_name:
            if absent := [name for name in names if name not in by_name]:
                raise ValueError(f"confounds lacks {absent[0]!r}, which the model was fitted with.")
            given = [by_name[name] for name in names]
        if len(given) != len(self.terms):
            raise ValueError(
                f"There are {len(given)} confounds, but the fit had {len(self.terms)}."
            )
        for terms, confound in zip(self.terms, given, strict=True):
            if not is_lazy(values := confound.source):
                is_new = terms(values, confound.name, 0)[1]
                if terms.span is None and is_new.any():
                    warn(
                        f"{confound.name} has the category {str(values[is_new][0])!r}, which the "
                        "training rows lack. It is given their average effect."
                    )
        return list(given)

    def expanded(self, blocks: Sequence[Array], first_row: int) -> Rows:
        """1 and the terms, as sparse rows. A new category takes the mean of the indicators."""
        parts = [_one_in_each_row(np.ones(n := len(blocks[0])), np.zeros(n, int), 1)]
        for place, (terms, values) in enumerate(zip(self.terms, blocks, strict=False)):
            title = f"confound {place}" if terms.name is None else f"the confound {terms.name!r}"
            own, is_new = terms(values, title, first_row)
            parts += own
            if is_new.any():
                stop = sum(part.shape[1] for part in parts) - 1
                means = self.mean[None, stop - parts[-1].shape[1] : stop]
                parts[-1] += sp.csr_array(1.0 * is_new[:, None]) @ sp.csr_array(means)
        return sp.hstack(parts, format="csr")

    @cached_property
    def basis(self) -> Array:
        """From the expanded rows to the regressors."""
        return np.vstack([-self.mean @ self.whitener, self.whitener])


def checked_weights(block: Array, first_row: int) -> Array:
    if block.dtype.kind not in "biuf":
        raise ValueError(f"sample_weight must hold numbers, not {block.dtype}.")
    if len(bad := np.flatnonzero(~np.isfinite(block) | (block < 0))):
        raise ValueError(
            f"sample_weight is {block[bad[0]]} at row {first_row + bad[0]}. A weight must be "
            "finite, and not negative."
        )
    return block.astype(np.float64)


def _gram(regressors: Regressors, blocks: list[Array], rows: slice) -> Array:
    expanded, has_weights = (
        regressors.expanded(blocks, rows.start),
        len(blocks) > len(regressors.terms),
    )
    weights = checked_weights(blocks[-1], rows.start)[:, None] if has_weights else 1
    return dense(expanded.T @ (expanded * weights))


def _plain(values: Array, as_text: bool, title: str, first_row: int) -> Array:
    """Floats, with dates as days, or else text. A gap is refused."""
    pandas = sys.modules.get("pandas")  # only its users have its kinds of missing value
    is_missing = pandas.isna(values) if pandas else (values != values) | np.equal(values, None)  # type: ignore[call-overload]
    if len(
        gaps := np.flatnonzero(
            np.isinf(values) | is_missing if values.dtype.kind == "f" else is_missing
        )
    ):
        raise ValueError(
            f"{title} has a missing value (NaN or infinity) at row {first_row + gaps[0]}. "
            "Confounds must be complete."
        )
    if values.dtype.kind in "OT":
        listed = values.tolist()
        is_date = len(listed) and isinstance(listed[0], datetime.date)
        values = np.array(
            [np.datetime64(day.isoformat()[:19]) for day in listed] if is_date else listed
        )
    if values.dtype.kind in "Mm":
        if np.datetime_data(values.dtype)[0] in ("Y", "M"):
            values = values.astype(f"{values.dtype.kind}8[s]")
        values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "D")
    if values.dtype.kind in "iuf" and not as_text:
        return values.astype(np.float64)
    if values.dtype.kind in "biuf":  # 1, 1.0 and True are one category
        levels, places = np.unique(values, return_inverse=True)
        return np.array([f"{level:.17g}" for level in levels.tolist()], str)[places]
    return values.astype(str)


def _distinct_values(
    kinds: list[tuple[str, bool]], blocks: list[Array], rows: slice
) -> list[Array]:
    plain = (
        _plain(b, as_text, title, rows.start)
        for (title, as_text), b in zip(kinds, blocks, strict=True)
    )
    return list(map(_some_distinct, plain))


def _merge_values(first: list[Array], second: list[Array]) -> list[Array]:
    return [_some_distinct(np.concatenate(pair)) for pair in zip(first, second, strict=True)]


def _some_distinct(values: Array) -> Array:
    """All if they are few. Else the extremes, and a sample that no order of the rows changes."""
    values = np.unique(values)
    if len(values) <= _MOST_KNOWN_VALUES or values.dtype.kind != "f":
        return values[:_MOST_KNOWN_VALUES]
    sampled = np.argpartition(fingerprints(values[:, None]), _MOST_KNOWN_VALUES)
    return np.unique(values[np.r_[0, sampled[:_MOST_KNOWN_VALUES], -1]])


def _may_be_codes(found: list[Array], n_rows: int) -> list[bool]:
    """Whole numbers that recur. Ages in years do too, so all together get a share of the rows."""
    marks, room = [False] * len(found), n_rows / 5
    for place, levels in sorted(enumerate(found), key=lambda pair: len(pair[1])):
        if levels.dtype.kind == "f" and _FEW_LEVELS < len(levels) <= _MOST_LEVELS:
            counts_up = levels[0] in (0, 1) and len(levels) <= n_rows / 2
            marks[place] = not (levels % 1).any() and (counts_up or len(levels) <= room)
            room -= len(levels) * marks[place]
    return marks


def _terms(confound: Confound, levels: Array, is_coded: bool) -> Terms:
    name = confound.columns[0] if confound.columns else None
    if levels.dtype.kind != "f":
        if len(levels) > _MOST_LEVELS:
            raise ValueError(
                f"{confound.name} has over {_MOST_LEVELS:,} categories. Pass such a one as groups."
            )
        return Terms(name, levels)
    if len(levels) <= _FEW_LEVELS:
        return Terms(name, levels, levels[[0, -1]])
    knots = np.quantile(levels, [0, 0, 0, 0, 0.25, 0.5, 0.75, 1, 1, 1, 1])
    return Terms(name, levels if is_coded else None, levels[[0, -1]], knots)
