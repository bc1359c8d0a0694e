"""The tables of one import together: what each gives to the store, and whether they agree."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from distmv._importers.table_options import TableOptions
from distmv._importers.tables.pairing import paired_batches
from distmv._importers.tables.parts import find_parts
from distmv._importers.tables.table import ID_ADVICE, Batch, Table, open_reader
from distmv._importers.tables.transposed import TransposedTable
from distmv._importers.tables.workspace import Workspace
from distmv._utils.arrays import Array


class Tables:
    def __init__(
        self,
        paths: Mapping[str, Path],
        metadata: Path | None,
        transposed: Collection[str],
        options: TableOptions,
        workspace: Workspace,
    ) -> None:
        self._options, self._workspace = options, workspace
        self.parts = [find_parts(path) for path in (*paths.values(), metadata) if path]
        self._tables: dict[str | None, Table] = {}  # the metadata is under None
        for name, parts in zip((*paths, None), self.parts, strict=False):
            if name in transposed:
                self._tables[name] = TransposedTable(parts, options, workspace)
            else:
                reader = open_reader(parts, options, workspace)
                table = Table(parts, reader, options, workspace, is_metadata=name is None)
                self._tables[name] = table
        self._label_digests: set[str] = set()
        self._numberings: list[tuple[str, float]] = []  # first columns that could be IDs, with sums
        # The table and the place of each column of metadata. The first to have a name gives it.
        self.metadata: dict[str, tuple[Table, int]] = {}
        for table in self._tables.values():
            for place in table.metadata:
                self.metadata.setdefault(table.titles[place], (table, place))
        self._require_known_columns(bool(transposed))

    @property
    def view_names(self) -> list[str]:
        return [name for name, table in self._tables.items() if name and table.features.places]

    def feature_names(self, view: str) -> list[str]:
        return self._tables[view].feature_names

    def _require_known_columns(self, any_transposed: bool) -> None:
        options, tables = self._options, list(self._tables.values())
        wanted = [name for name in options.metadata_columns if name not in self.metadata]
        if options.label_column is not None and not any("labels" in t.named for t in tables):
            wanted.append(options.label_column)
        titles = {title.lower() for table in tables for title in table.titles}
        if not any_transposed:  # a header of IDs needs no name, and rows are not yet known
            wanted += [n for n in [options.id_column] if n is not None and n.lower() not in titles]
            wanted += self._unknown_drops()
        self._require_none(wanted)

    def _unknown_drops(self) -> list[str]:
        titles = {title for table in self._tables.values() for title in table.titles}
        return [name for name in self._options.drop if name not in titles]

    def _require_none(self, unknown: list[str]) -> None:
        if unknown:
            known = [title for table in self._tables.values() for title in table.titles[:9]]
            raise ValueError(
                f"No table has a column {unknown[0]!r}. They have {known[:27]}. If it is in a "
                "table of its own, pass that with --metadata."
            )

    def streams(
        self, members: Mapping[str, str], metadata: Mapping[str, str], n_files: int, join: str
    ) -> list[Iterator[dict[str, Array]]]:
        """For each table, batches of its rows by the members of the store that they go to."""
        tables = list(self._tables.values())
        if len(tables) == n_files > 1 and all(table.has_ids for table in tables):
            rows = paired_batches(tables, self._workspace, join)
        else:
            for table in tables if n_files > 1 else ():
                if table.has_ids:
                    raise ValueError(
                        f"{table.path} has IDs, but another file has none to pair with them. Name "
                        "the other tables' column of IDs with --id."
                    )
                if table.disorder:
                    raise ValueError(
                        f"{table.path} {table.disorder}. Pass --id to pair its rows with those of "
                        "the other files."
                    )
            rows = [self._noting_numbering(table) for table in tables]
        streams, written = [], set[str]()
        for (name, table), batches in zip(self._tables.items(), rows, strict=True):
            roles = {"index"} if table.has_ids else set()
            roles = (roles | (table.named.keys() - {"index"})) - written
            written |= roles
            targets: dict[str | int, str] = {role: role for role in sorted(roles)}
            if name is not None and name in members:
                targets["values"] = members[name]
            for title, (holder, place) in self.metadata.items():
                if holder is table:
                    targets[place] = metadata[title]
            streams.append(self._stream(table, batches, targets))
        return streams

    def _noting_numbering(self, table: Table) -> Iterator[Batch]:
        """The table's rows. IDs that were not named show as the same numbers in two tables."""
        total, could_be_ids = 0.0, len(self._tables) > 1 and table.features.places[:1] == [0]
        for batch in table.batches():
            if could_be_ids:
                first = batch["values"][:, 0]
                could_be_ids = not (first % 1).any() and len(np.unique(first)) == len(first)
                total += first.sum(dtype=np.float64)
            yield batch
        if could_be_ids:
            self._numberings.append((table.titles[0], total))

    def _stream(
        self, table: Table, batches: Iterator[Batch], targets: Mapping[str | int, str]
    ) -> Iterator[dict[str, Array]]:
        """Every table's labels are read, to be compared, but only the first one's are written."""
        digest = hashlib.sha256()
        for batch in batches:
            if "labels" in batch and len(self._tables) > 1:
                labels = batch["labels"].tolist()
                gaps = [x is None or x != x for x in labels] if table.is_metadata else []
                if any(gaps):
                    raise ValueError(
                        f"{table.path} has no {self._options.label_column!r} for the ID "
                        f"{batch['index'][np.argmax(gaps)]!r}. If NA is a name, pass --keep-na."
                    )
                digest.update("".join(f"{label}\n" for label in labels).encode())
            if targets:
                yield {member: batch[key] for key, member in targets.items()}
        if "labels" in table.named:
            self._label_digests.add(digest.hexdigest())

    def require_agreement(self, *, with_arrays: bool) -> None:
        """What can be checked only after every row has been read."""
        self._require_none(self._unknown_drops())
        empty_rows = {table.inner_empty_rows for table in self._tables.values()}
        has_ids = all(table.has_ids for table in self._tables.values())
        if not has_ids and len(empty_rows | ({frozenset()} if with_arrays else set())) > 1:
            raise ValueError(
                "The files have empty rows in different places, so their rows do not pair by "
                "position. Pass --id, or remove those samples from every file."
            )
        for name, _ in (own for own in self._numberings if self._numberings.count(own) > 1):
            raise ValueError(f"Two tables number their rows in {name!r}. {ID_ADVICE.format(name)}")
        if len(self._label_digests) > 1:
            raise ValueError(
                f"The tables disagree in {self._options.label_column!r}, so their rows do not pair."
            )
