"""What the user has said about the tables that are to be imported."""

from collections.abc import Sequence
from dataclasses import dataclass

from distmv._utils.parameters import choice


@dataclass(frozen=True)
class TableOptions:
    id_column: str | None = None
    label_column: str | None = None
    metadata_columns: Sequence[str] = ()
    drop: Sequence[str] = ()
    missing: str = "error"
    keep_na: bool = False
    dtype: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    decimal: str = "."
    thousands: str | None = None

    def __post_init__(self) -> None:
        choice("missing", self.missing, ("error", "allow"))
        choice("decimal", self.decimal, (".", ","))
        if self.thousands == self.decimal:
            raise ValueError(f"{self.decimal!r} cannot mark both decimals and thousands.")
        if self.thousands is not None:
            choice("thousands", self.thousands, (",", ".", " ", "'"))
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"skip_rows cannot be negative, as {self.skip_rows} is.")

    def names_a_column(self, cells: Sequence[str]) -> bool:
        """Whether a row holds a name that the user gave, and so is the header."""
        given = (self.id_column, self.label_column, *self.metadata_columns, *self.drop)
        names = {name.casefold() for name in given if name}
        return any(cell.strip().casefold() in names for cell in cells)


def join_of(keep_common: bool, keep_all: bool) -> str:
    """The same choice, as `open_views` names it."""
    if keep_common and keep_all:
        raise ValueError("Pass either --keep-common or --keep-all, and not both.")
    return "inner" if keep_common else "outer" if keep_all else "exact"
