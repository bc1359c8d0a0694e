"""The terms of each confound: indicators for categories, and splines for quantities."""

import datetime
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._blocks.runner import reduce_rows
from distmv._data.confounds import Confound
from distmv._utils.arrays import Array
from distmv._utils.fingerprints import fingerprints
from distmv._utils.jit import compiled

_FEW_LEVELS, _MOST_LEVELS, _MOST_KNOWN_VALUES = 12, 1000, 2000
# The least-norm fit gives a spline only what a line cannot, and indicators only what it cannot.
# The coarser terms then serve values that the training rows lack.
_SPLINE, _BESIDE_A_LINE = 0.1, 0.01
_ORDER = 4  # of a cubic spline
# Each row's entries and their places among the terms; then where one confound's begin in each.
_Entries = tuple[Array, Array, int, int]


@dataclass(frozen=True)
class Terms:
    """The regressors of one confound. A quantity has a `span`, and so a line through it."""

    name: str | None
    levels: Array | None
    span: Array | None = None  # its lowest and highest value
    knots: Array | None = None

    @property
    def width(self) -> int:
        splines = 0 if self.knots is None else len(self.knots) - _ORDER
        return (self.span is not None) + splines + (0 if self.levels is None else len(self.levels))

    @property
    def n_entries(self) -> int:
        """How many of the terms are not 0 in a row."""
        splines = _ORDER * (self.knots is not None)
        return (self.span is not None) + splines + (self.levels is not None)

    def is_new(self, values: Array, title: str) -> Array:
        """Marks the rows of a category that has no indicator."""
        if self.levels is None or self.span is not None:
            return np.zeros(len(values), bool)
        return np.isin(_plain(values, True, title, 0), self.levels, invert=True)

    def write(self, values: Array, title: str, first_row: int, out: _Entries) -> Array | None:
        """Returns the marks of any rows that lack an indicator."""
        values = _plain(values, self.span is None, title, first_row)
        if self.span is not None:
            if values.dtype.kind != "f":
                raise ValueError(f"{title} has text, but held numbers in the fit.")
            middle, slope = self.span.mean(), 4 / (np.ptp(self.span) or 1)
            knots = np.empty(0) if self.knots is None else np.array(self.knots)
            _write_curves(values, middle, slope, knots, *out)
        if self.levels is None:
            return None
        found = np.searchsorted(self.levels[:-1], values)
        is_known = self.levels[found] == values
        entries, places, column, first = out
        column, first = column + self.n_entries - 1, first + self.width - len(self.levels)
        entries[:, column] = is_known * (1.0 if self.span is None else _BESIDE_A_LINE)
        places[:, column] = found + first
        return None if is_known.all() else ~is_known


@compiled
def _write_curves(
    values: Array,
    middle: float,
    slope: float,
    knots: Array,
    entries: Array,
    places: Array,
    column: int,
    first: int,
) -> None:
    """The line, then the cubic B-splines that are not 0, by de Boor's recurrence. They end flat."""
    at = np.uint64(column)
    for row in range(len(values)):
        entries[row, at], places[row, at] = (values[row] - middle) * slope, first
        if len(knots) == 0:
            continue
        x, piece = min(max(values[row], knots[0]), knots[-1]), 0
        for inner in range(_ORDER, len(knots) - _ORDER):
            piece += x >= knots[inner]
        t = knots[piece + 1 :]
        l0, l1, l2, r0, r1, r2 = x - t[0], x - t[1], x - t[2], t[3] - x, t[4] - x, t[5] - x
        a = _SPLINE / (r0 + l2)
        a, b = r0 * a / (r0 + l1), l2 * a / (r1 + l2)
        a, b, c = r0 * a / (r0 + l0), (l1 * a + r1 * b) / (r1 + l1), l2 * b / (r2 + l2)
        for k, spline in enumerate((r0 * a, l0 * a + r1 * b, l1 * b + r2 * c, l2 * c)):
            place = np.uint64(column + 1 + k)
            entries[row, place], places[row, place] = spline, first + 1 + piece + k


def choose_terms(confounds: Sequence[Confound]) -> list[Terms]:
    sources = [confound.source for confound in confounds]
    kinds = [(confound.name, confound.is_categorical) for confound in confounds]
    found = reduce_rows(_distinct_values, _merge_values, sources, kinds)
    return list(map(_terms, confounds, found, _may_be_codes(found, confounds[0].n_rows)))


def _plain(values: Array, as_text: bool, title: str, first_row: int) -> Array:
    """Floats, with dates as days, or else text. A gap is refused."""
    pandas = sys.modules.get("pandas")  # only its users have its kinds of missing value
    if pandas and values.dtype.kind == "O":  # it also spares converting each row's label
        codes, values = pandas.factorize(values)
        is_missing = codes < 0
    elif values.dtype.kind in "biuf":
        codes, is_missing = slice(None), ~np.isfinite(values)
    else:
        codes, is_missing = slice(None), (values != values) | np.equal(values, None)  # type: ignore[call-overload]
    if len(gaps := np.flatnonzero(is_missing)):
        raise ValueError(
            f"{title} has a missing value (NaN or infinity) at row {first_row + gaps[0]}. "
            "Confounds must be complete."
        )
    return np.asarray(_floats_or_text(values, as_text)[codes])


def _floats_or_text(values: Array, as_text: bool) -> Array:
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
        return np.array(values, np.float64)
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
