"""The command line's grammar. It imports nothing heavy."""

import argparse
import ast
import json
import re
from contextlib import suppress
from typing import Any, NoReturn

from distmv import __version__

MODELS = {
    "kcca": "nonparametric.KCCA",
    "kgcca": "nonparametric.KGCCA",
    "ktcca": "nonparametric.KTCCA",
    "manifold-cca": "nonparametric.ManifoldCCA",
    "nca": "neighbors.NeighborhoodComponentsAnalysis",
    "nca-classifier": "neighbors.NCAClassifier",
}
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_TEXT_OPTION = re.compile(r"key|secret|token|pass|user|name|profile|project|account|_id$", re.I)
_EXAMPLE = """example:
  distmv import study.zarr rna.csv protein.csv --id sample --metadata clinic.csv
  distmv fit kcca study.zarr model.zarr --set latent_dimensions=3 --confounds age site
  distmv test model.zarr study.zarr
  distmv loadings model.zarr study.zarr loadings.csv"""
_DATA = "a store, or a file that import takes; several are paired by ID"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


class _Once(argparse.Action):
    """By default, argparse would keep the last of several values without a word."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if (earlier := getattr(namespace, self.dest)) is not None:
            parser.error(f"{flag} takes one name, but was given {earlier!r} and {value!r}")
        setattr(namespace, self.dest, value)


def _value(text: str) -> Any:
    """A Python or JSON literal, a list of those with commas between them, or else the text."""
    for parse in (ast.literal_eval, json.loads):
        with suppress(ValueError, SyntaxError):
            value = parse(text)
            return list(value) if isinstance(value, tuple) else value
    parts = re.split(r",(?![^\[]*\])", text)  # at the commas outside brackets
    if len(parts) > 1:
        return [_value(part.strip()) for part in parts]
    if text.startswith("[") and text.endswith("]"):
        return [_value(part.strip()) for part in text[1:-1].split(",")]
    return text


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("expected NAME=VALUE")
    return name, value


def _setting(text: str) -> tuple[str, Any]:
    name, value = _pair(text)
    return name, _value(value)


def _storage_option(text: str) -> tuple[str, Any]:
    """True, false, none, a number or a JSON object. A name or secret may look like a number."""
    name, value = _pair(text)
    if value.lower() in _WORDS:
        return name, _WORDS[value.lower()]
    is_number = re.fullmatch(r"\d+(\.\d+)?", value) and not _TEXT_OPTION.search(name)
    if is_number or value.startswith("{"):
        with suppress(ValueError):
            return name, json.loads(value)
    return name, value


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="distmv",
        description="Metric learning and nonlinear CCA, from files to tables of results.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    fitting = (_training, _data, _design, _overwrite)
    writing = (_model, _out, _data, _overwrite)
    for name, summary, *parts in (
        ("import", "stream .npy, Parquet and CSV files into a store", _files, _overwrite),
        ("fit", "fit a model, and save it", *fitting, _plan),
        ("search", "try a grid of parameters, and save the best model", *fitting, _grid),
        ("transform", "write a model's scores of each row", *writing),
        ("predict", "write the classes, or the absent views", *writing),
        ("score", "measure a model's correlations or accuracy", _model, _data),
        ("test", "test which components are more than chance", _model, _data, _design, _test),
        ("loadings", "write each column's loadings", *writing, _bootstrap),
        ("info", "describe a store or a saved model", _path),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        for part in (*parts, _general):
            part(command)
    return top


def _files(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("store", help="the Zarr store to write")
    add("files", nargs="+", metavar="[NAME=]FILE", help="one view each; labels=y.npy gives labels")
    _tables(command)


def _tables(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("how to read tables").add_argument
    column: dict[str, Any] = {"action": _Once, "metavar": "COLUMN"}
    columns: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}
    add("--id", dest="id_column", **column, help="pair rows by it (default: by position)")
    add("--keep-common", action="store_true", help="keep only the IDs that every table has")
    add("--keep-all", action="store_true", help="keep samples that lack a view, too")
    add("--label", "--labels", dest="label_column", **column, help="the column of class labels")
    add("--metadata", action=_Once, metavar="FILE", help="a table of labels, groups and confounds")
    add("--metadata-column", dest="metadata_columns", **columns, help="not a feature; repeatable")
    add("--drop", **columns, help="leave it out; repeatable")
    add("--transpose", action="store_true", help="features are in rows, and samples in columns")
    add("--transpose-view", action="append", metavar="NAME", help="only this one is; repeatable")
    add("--missing", choices=["error", "allow"], help="allow: read empty cells, NA and ? as gaps")
    add("--keep-na", action="store_true", help="NA among labels or IDs is a name, not a gap")
    add("--dtype", choices=["float32", "float64"], help="of the values from tables")
    add("--header", action=argparse.BooleanOptionalAction, help="a CSV's first row has names")
    add("--skip-rows", type=int, metavar="N", help="lines above a CSV's header")
    add("--decimal", choices=[".", ","], default=".", metavar="MARK", help="a CSV's decimal mark")
    add("--thousands", choices=list(",. '"), metavar="MARK", help="its mark between thousands")


def _training(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("kind", choices=MODELS, metavar="KIND", help=", ".join(MODELS))
    add("data", nargs="+", metavar="DATA", help=_DATA)
    add("model", help="where to save the model")
    add(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter of the estimator, such as kernel=rbf, or c=0.1,0.5 by view; repeatable",
    )
    add("--checkpoint", metavar="PATH", help="keep progress here, and resume from it")


def _plan(command: argparse.ArgumentParser) -> None:
    summary = "print the solver, the passes and the memory, and stop"
    command.add_argument("--plan", action="store_true", help=summary)


def _grid(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--grid",
        type=_setting,
        action="append",
        required=True,
        metavar="NAME=A,B,...",
        help="the values to try of a parameter; repeatable",
    )
    add("--cv", type=int, default=5, metavar="N", help="the number of folds (default: 5)")
    add("--n-iter", type=int, metavar="N", help="try only this many random combinations")


def _design(command: argparse.ArgumentParser) -> None:
    summary = "columns of metadata whose effect is removed, such as age site"
    command.add_argument("--confounds", nargs="+", action="extend", metavar="COLUMN", help=summary)
    _groups(command)


def _groups(command: argparse.ArgumentParser) -> None:
    summary = "the column of metadata whose rows belong together, such as a subject's"
    command.add_argument("--groups", action=_Once, metavar="COLUMN", help=summary)


def _test(command: argparse.ArgumentParser) -> None:
    summary = "the number of permutations (default: 999)"
    command.add_argument("--n-permutations", type=int, default=999, metavar="N", help=summary)


def _bootstrap(command: argparse.ArgumentParser) -> None:
    summary = "add 95%% intervals from this many resamples, such as 200"
    command.add_argument("--bootstrap", type=int, metavar="N", help=summary)
    _groups(command)


def _model(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", help="a saved model")
    command.add_argument("data", nargs="+", metavar="DATA", help=_DATA)


def _out(command: argparse.ArgumentParser) -> None:
    summary = "a .csv, .tsv or .parquet file to write; anything else is a store"
    command.add_argument("out", metavar="OUT", help=summary)


def _path(command: argparse.ArgumentParser) -> None:
    command.add_argument("path")


def _data(command: argparse.ArgumentParser) -> None:
    summary = "the views to use, in order, with - for an absent one (default: the model's, or all)"
    command.add_argument("--views", nargs="+", metavar="NAME", help=summary)
    command.add_argument(
        "--absent-chunks",
        choices=["error", "fill"],
        default="error",
        help="where another program's store has no chunks for whole rows (default: error)",
    )
    _tables(command)


def _overwrite(command: argparse.ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def _general(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--json", action="store_true", help="print the result as JSON")
    add("--no-progress", action="store_true", help="show no progress bars")
    add("--traceback", action="store_true", help="show an error in full")
    add(
        "--storage-option",
        type=_storage_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for fsspec, such as anon=false or endpoint_url=URL; repeatable",
    )
    group = command.add_argument_group("where to run (default: on this machine's threads)")
    where = group.add_mutually_exclusive_group().add_argument
    where("--workers", type=int, metavar="N", help="start a local cluster of N processes")
    where("--scheduler", metavar="ADDRESS", help="join a running Dask scheduler")
    where("--scheduler-file", metavar="FILE", help="join the scheduler that wrote this file")
    group.add_argument("--memory-limit", metavar="SIZE", help="of each of --workers, such as 2GB")
    group.add_argument("--host", default="127.0.0.1", help="where --workers listen (127.0.0.1)")
