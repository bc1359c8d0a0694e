"""Turns a column of cells into numbers or names. What could be read in two ways is refused."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distmv._importers.table_options import TableOptions
from distmv._utils.arrays import Array

# Unquoted, these are gaps in any column. Among names, "None" and "null" may be meant.
GAPS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "\\N", "?")
_NUMBER_GAPS = sorted({"", "-", "--", ".", "none", *map(str.lower, GAPS)})
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
# A spreadsheet takes text that starts so for a formula. Apostrophes count, so that ours are known.
_FORMULA = r"'*[=+\-@\t\r]"


class BadCell(ValueError):
    def __init__(self, place: int, fault: str) -> None:
        super().__init__(fault)
        self.place = place


def is_text(cells: Any) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def as_numbers(cells: Any, options: TableOptions) -> Array:
    """Text as float64, with NaN for a gap."""
    if options.decimal == "." and options.thousands != ".":
        with suppress(pa.ArrowInvalid):  # the usual case, at a fifth of the cost
            return _to_numpy(cells.cast(pa.float64()))
    plain = _in_plain_notation(cells, options)
    try:
        return _to_numpy(plain.cast(pa.float64()))
    except pa.ArrowInvalid:
        place = pc.index(pc.match_substring_regex(plain, _NUMBER), False).as_py()
    value = cells[place].as_py().strip()
    raise BadCell(place, f"holds {value!r:.80}, which is not a number.{_readings(value, options)}")


def _in_plain_notation(cells: Any, options: TableOptions) -> Any:
    cells = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
    cells = pc.if_else(pc.is_in(cells, pa.array(_NUMBER_GAPS, cells.type)), None, cells)
    for word, number in (("true", "1"), ("false", "0")):
        cells = pc.if_else(pc.equal(cells, word), number, cells)
    cells = pc.replace_substring(cells, "−", "-")
    if mark := options.thousands:
        grouped = pc.match_substring_regex(cells, _grouped(mark, options.decimal))
        cells = pc.if_else(grouped, pc.replace_substring(cells, mark, ""), cells)
    if options.decimal == ",":  # a point that is left is no decimal mark, and spoils the number
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return cells


def _grouped(mark: str, decimal: str) -> str:
    return rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{decimal}]\d*)?$"


def _readings(value: str, options: TableOptions) -> str:
    """Each number that the text could mean, with the options that would read it so."""
    readings: dict[float, str] = {}
    for decimal in ".,":
        for mark in (None, *[mark for mark in ",. '" if mark != decimal]):
            with suppress(pa.ArrowInvalid):
                notation = TableOptions(decimal=decimal, thousands=mark)
                number = _in_plain_notation(pa.array([value]), notation).cast(pa.float64())
                flags = [f"--decimal {decimal!r}"] * (decimal != options.decimal)
                flags += [f"--thousands {mark!r}"] * (mark is not None)
                readings.setdefault(number[0].as_py(), " ".join(flags) or "no --thousands")
    if readings:
        choices = (f"{flags} if it means {number:.15g}" for number, flags in readings.items())
        return f" Pass {', or '.join(choices)}."
    if re.fullmatch(r"\d+(_\d+)+", value):
        return f" It could mean {value.replace('_', '')}, or be a name."
    return ""


def count_numbers(cells: Any, options: TableOptions) -> tuple[int, int, int]:
    """How many cells are not gaps; are numbers; and are whole. Codes, such as 007, are neither."""
    plain = _in_plain_notation(cells, options)
    is_code = pc.match_substring_regex(plain, r"^(0\d+|[-+]?\d{16,})$")
    is_code = pc.or_(is_code, pc.utf8_is_alpha(pc.utf8_trim_whitespace(cells)))
    counts = (
        pc.sum(pc.and_not(pc.match_substring_regex(plain, pattern), is_code), min_count=0).as_py()
        for pattern in (_NUMBER, r"^[-+]?\d+$")
    )
    return len(plain) - plain.null_count, next(counts), next(counts)


def flattened(cells: Any) -> tuple[Array, Array]:
    """The numbers in a column of lists, and each list's length, or -1 where there is none."""
    if is_text(cells):
        cells = pc.utf8_trim(cells, "[] \t\r\n")
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        cells = pc.split_pattern_regex(cells, r"\s*,\s*|\s+")
    lengths, entries = pc.list_value_length(cells).fill_null(-1), pc.list_flatten(cells)
    if not is_text(entries):
        return _to_numpy(entries.cast(pa.float64(), safe=False)), _to_numpy(lengths)
    try:
        return as_numbers(entries, TableOptions()), _to_numpy(lengths)
    except BadCell as error:
        raise BadCell(pc.list_parent_indices(cells)[error.place].as_py(), str(error)) from None


def as_names(cells: Any, *, from_csv: bool) -> Any:
    """IDs or labels, with null for a gap. Spaces around text are no part of it."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_floating(cells.type):
        return pc.if_else(pc.is_nan(cells), None, cells)
    if not is_text(cells):
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    if from_csv and pc.any(pc.starts_with(cells, '"')).as_py():  # its quote followed a space
        cells = pc.replace_substring_regex(cells, r'^"([^"]*)"$', r"\1")
    if from_csv and pc.any(pc.starts_with(cells, "'")).as_py():
        cells = pc.replace_substring_regex(cells, f"^'({_FORMULA})", r"\1")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def spreadsheet_safe(cells: Any) -> Any:
    """Text with a leading apostrophe wherever a spreadsheet would take it for a formula."""
    return pc.replace_substring_regex(cells, f"^({_FORMULA})", r"'\1")


def _to_numpy(cells: Any) -> Array:
    return np.asarray(cells.to_numpy(zero_copy_only=False))
