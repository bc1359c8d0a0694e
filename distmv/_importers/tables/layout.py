"""Works out from a text file's first lines what parts its cells, and where its header is."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distmv._importers.table_options import TableOptions

_SEPARATORS = "\t;|,"  # on a tie the comma loses, since it also stands within numbers and names
_WORD = re.compile(r'"(?:[^"\\]|\\.)*"\S*|\S+')
COMMENTS = ("#", "!")


@dataclass(frozen=True)
class Dialect:
    separator: str  # a space stands for runs of spaces and tabs
    escape: str | None


@dataclass(frozen=True)
class Layout:
    titles: list[str]  # empty for a column that has no name
    skipped: int  # the lines above the first row of data


@dataclass(frozen=True)
class _Row:
    start: int
    stop: int
    cells: list[str]


def with_tabs(line: str) -> str:
    """A line whose cells are parted by spaces, with one tab between each two."""
    return "\t".join(_WORD.findall(line) if '"' in line else line.split()) + "\n"


def find_dialect(lines: list[str], options: TableOptions) -> Dialect:
    lines, text = lines[options.skip_rows or 0 :], "".join(lines)
    escape = "\\" if re.search(r'\\"[^,;\t|\n]', text) and '""' not in text else None
    rows = {mark: _rows(lines, Dialect(mark, escape)) for mark in _SEPARATORS}
    if _commas_lie_within_numbers(rows[","], options):
        del rows[","]
    best = max(rows, key=lambda mark: _evenness(rows[mark]))
    evenness, by_spaces = _evenness(rows[best]), _evenness(_rows(lines, Dialect(" ", escape)))
    if not evenness:
        is_one_name = any(options.names_a_column([line]) for line in lines[:1])
        return Dialect(" " if by_spaces and not is_one_name else list(rows)[-1], escape)
    if best == "\t" and by_spaces >= evenness:  # tabs and spaces may line columns up together
        has_runs = any(sum(map(_is_number, cell.split())) > 1 for cell in rows[best][-1].cells)
        if has_runs or by_spaces == 1 > evenness:
            return Dialect(" ", escape)
    return Dialect(best, escape)


def _commas_lie_within_numbers(rows: list[_Row], options: TableOptions) -> bool:
    """Whether they mark decimals or thousands, where a header would show that they part cells."""
    if len(rows) < 2:
        return False
    has_header = len(rows[0].cells) > 1 and not any(map(_is_number, rows[0].cells))
    if options.decimal == ",":
        return not has_header and not any("," in cell for row in rows for cell in row.cells)
    grouped = (re.fullmatch(r"-?\d{1,3}(,\d{3})*(\.\d+)?", ",".join(r.cells)) for r in rows[1:])
    return len(rows[0].cells) == 1 and all(grouped)


def _rows(lines: list[str], dialect: Dialect, first: int = 0) -> list[_Row]:
    """The rows that hold anything, each with the numbers of its lines."""
    separator, rows, start = dialect.separator, [], first
    if separator == " ":
        lines, separator = list(map(with_tabs, lines)), "\t"
    reader = csv.reader(lines, delimiter=separator, escapechar=dialect.escape)
    with suppress(csv.Error):  # under the wrong separator, a whole line is one overlong cell
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append(_Row(start, first + reader.line_num, cells))
            start = first + reader.line_num
    return rows


def _without_comments(rows: list[_Row]) -> list[_Row]:
    return [row for row in rows if not row.cells[0].startswith(COMMENTS)] or rows


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in _without_comments(rows))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _evenness(rows: list[_Row]) -> float:
    """The share of rows with the usual number of cells, or 0 if that number is 1."""
    width, rows = _usual_width(rows), _without_comments(rows)
    return sum(len(row.cells) == width for row in rows) / len(rows) if width > 1 else 0


def find_layout(
    path: Path, lines: list[str], dialect: Dialect, options: TableOptions, *, transposed: bool
) -> Layout:
    skipped = options.skip_rows or 0
    if not (rows := _rows(lines[skipped:], dialect, skipped)):
        raise ValueError(f"{path} has no rows of data, or a cell of over 128 kB.")
    width, start = _usual_width(rows), 0
    if options.skip_rows is None:
        start = _first_full_row(rows, width)
    elif len(rows[0].cells) != width and options.header is not False:
        start = 1
    above, first, below = rows[:start], rows[start], rows[start + 1 :]
    titles = _uneven_header(above[-1].cells, rows[start:], width, options) if above else None
    _require_only_titles(path, above[:-1] if titles else above, options)
    if titles:
        return Layout(titles, first.start)
    if options.header is False:
        return Layout([f"column{place}" for place in range(width)], first.start)
    if options.header is None and not options.names_a_column(first.cells):
        # Samples are often numbered, and then only fractions look like data.
        numbers = [_is_number(c) and not (transposed and c.isdigit()) for c in first.cells]
        like_data = below and numbers == list(map(_is_number, below[0].cells))
        if 2 * sum(numbers) > width or (like_data and any(numbers)):
            raise ValueError(
                f"The first row of {path} holds numbers, which could be names or data. Say "
                "which, with --header or --no-header."
            )
    return Layout(first.cells, first.stop)


def _first_full_row(rows: list[_Row], width: int) -> int:
    """A spreadsheet pads a title to the table's width. Another may have that width by chance."""
    for place, row in enumerate(rows):
        is_padded = width > 2 and not any(map(str.strip, row.cells[1:]))
        after = rows[place + 1].cells if place + 1 < len(rows) else row.cells
        is_chance = len(after) != width and not any(map(_is_number, [*row.cells, *after]))
        if len(row.cells) == width and not is_padded and not is_chance:
            return place
    return next(place for place, row in enumerate(rows) if len(row.cells) == width)


def _uneven_header(
    cells: list[str], rows: list[_Row], width: int, options: TableOptions
) -> list[str] | None:
    """The columns' names, if this row is a header although it has another number of cells."""
    if options.header is False or options.names_a_column(rows[0].cells):
        return None
    is_sure = options.skip_rows is not None or options.names_a_column(cells)
    if not is_sure and not any(map(_is_number, rows[0].cells[1:])):
        return None
    if len(cells) > width and not any(map(str.strip, cells[width:])):
        return cells[:width]
    if len(cells) != width - 1:
        return None
    if not any(row.cells[-1].strip() for row in rows):  # each row ends in a separator
        return [*cells, ""]
    # R gives the row names no cell in the header. Above two columns, a title looks the same.
    return ["", *cells] if width > 2 or is_sure or options.header else None


def _require_only_titles(path: Path, rows: list[_Row], options: TableOptions) -> None:
    for row in rows:
        cells = list(filter(str.strip, row.cells))
        is_data = 2 * sum(map(_is_number, cells)) >= len(cells)
        if options.skip_rows is not None or (is_data and not cells[0].startswith(COMMENTS)):
            raise ValueError(
                f"Line {row.start + 1} of {path} has another number of cells than the table below "
                "it. Mend the line, or pass --skip-rows with the number of lines above the header."
            )


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", text.strip()) is not None
