"""The commands that apply a saved model to data."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import distmv
from distmv._blocks.runner import map_rows
from distmv._importers.results import require_free, table_suffix
from distmv._storage.commit import require_writable
from distmv._storage.location import Location
from distmv._utils.arrays import Array
from distmv.cli._data import Data, open_data
from distmv.cli._matching import is_multi_view
from distmv.cli._reports import Result


def _load(arguments: Namespace, options: dict[str, Any]) -> Any:
    """The model, once it is clear that any output can be written."""
    if (path := getattr(arguments, "out", None)) is not None:
        out, given = Location.of(path, options), [*arguments.data, arguments.metadata]
        inputs = [part for word in filter(None, given) for part in (word, word.partition("=")[2])]
        if any(out == Location.of(part, options) for part in filter(None, inputs)):
            raise ValueError("The output would replace the data. Give it a path of its own.")
        if Path(path).suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise ValueError(f"{path} would be a spreadsheet. Write a .csv file, and open that.")
        if table_suffix(path):
            require_free(out, overwrite=arguments.overwrite)
        else:
            require_writable(out, "views", overwrite=arguments.overwrite)
    return distmv.load(arguments.model, storage_options=options)


def _write(
    arguments: Namespace,
    options: dict[str, Any],
    table: dict[str, Any],
    *,
    index: Any,
    id_column: str | None,
    labels: str | None = None,
    columns: dict[str, list[str]] | None = None,
    titles: dict[str, list[str]] | None = None,
) -> Result:
    """`labels` is the key of the one vector. `titles` stand for a store's `columns` in a table."""
    path, table = arguments.out, {name: a for name, a in table.items() if a is not None}
    common = {"index": index, "overwrite": arguments.overwrite, "storage_options": options}
    views = {name: array for name, array in table.items() if name != labels}
    if table_suffix(path):
        id_column = None if index is None else id_column
        distmv.write_table(path, table, columns=titles, id_column=id_column, **common)
    else:
        distmv.write_views(path, views, labels=table.get(labels or ""), columns=columns, **common)
    shapes = {
        name: {"shape": list(view.shape), "dtype": str(view.dtype)} for name, view in views.items()
    }
    return {"written": path, "is_table": bool(table_suffix(path)), "views": shapes}


def _scores(model: Any, data: Data) -> list[Any]:
    scores = model.transform(data.input, **data.design(with_groups=False))
    return list(scores) if is_multi_view(model) else [scores]


def transform(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = _load(arguments, options)
    with open_data(arguments, options, model) as data:
        table = dict(zip(data.names, _scores(model, data), strict=True))
        name = data.label_column or "labels"
        name += "_label" * (name in table)
        table[name] = data.labels(needed=False)
        return _write(
            arguments, options, table, index=data.ids, id_column=data.id_column, labels=name
        )


def predict(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = _load(arguments, options)
    if not hasattr(model, "predict"):
        raise ValueError("A plain NCA map has no voters to predict with. Fit an nca-classifier.")
    with open_data(arguments, options, model) as data:
        rows = {"index": data.ids, "id_column": data.id_column}
        if not is_multi_view(model):
            shares, classes = model.predict_proba(data.input), model.classes_
            winners = map_rows(_winners, [shares], classes, row_shape=(), dtype=classes.dtype)
            names = list(map(str, classes.tolist()))
            return _write(
                arguments,
                options,
                {"prediction": winners, "probability": shares},
                labels="prediction",
                columns={"probability": names},
                titles={"probability": [f"probability_{name}" for name in names]},
                **rows,
            )
        if not (absent := [place for place, view in enumerate(data.views) if view is None]):
            raise ValueError(
                f"The data has all of the model's views, {data.names}. Name them with --views, "
                "with - in the place of each that is to be predicted."
            )
        estimates = model.predict(data.input, **data.design(with_groups=False))
        table = {data.names[place]: estimates[place] for place in absent}
        columns = {data.names[i]: own for i in absent if (own := data.columns[i])}
        titles = _distinct(columns, data.id_column or "id")
        return _write(arguments, options, table, columns=columns, titles=titles, **rows)


def _winners(classes: Array, blocks: list[Array], rows: slice) -> Array:
    """From the shares of the vote, so that it is taken only once."""
    return np.asarray(classes[blocks[0].argmax(axis=1)])


def _distinct(columns: dict[str, list[str]], taken: str) -> dict[str, list[str]]:
    """The columns' own names where those differ, or else with their view and place."""
    every = [taken, "row", *[name for names in columns.values() for name in names]]
    if len(set(every)) == len(every):
        return columns
    return {
        view: [
            f"{view}_{name}" + f"_{place}" * (len(set(names)) < len(names))
            for place, name in enumerate(names)
        ]
        for view, names in columns.items()
    }


def score(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = _load(arguments, options)
    if not hasattr(model, "score"):
        raise ValueError("A plain NCA map has no voters to score with. Fit an nca-classifier.")
    with open_data(arguments, options, model, needs_labels=not is_multi_view(model)) as data:
        if is_multi_view(model):
            correlations = distmv.metrics.correlations(_scores(model, data))
            result: Result = {
                "score": float(correlations.mean()),
                "correlations": correlations.tolist(),
            }
            if np.allclose(correlations, model.correlations_, rtol=0, atol=1e-6):
                result["note"] = "These are the training rows, which correlate even if noise."
            return result
        labels, as_text = data.labels(needed=True), model.classes_.dtype.kind in "OU"
        if as_text != (labels.dtype.kind in "OU"):  # --label keeps as text what metadata does not
            labels = labels.astype("U32" if as_text else np.float64)
        return {"score": model.score(data.input, labels)}


def _require_every_view(model: Any, data: Data, what: str) -> None:
    if not is_multi_view(model):
        raise ValueError(f"{what} is for models of several views, and not for NCA.")
    for name, view in zip(data.names, data.views, strict=True):
        if view is None:
            raise ValueError(f"{what} refits the model, and so needs its view {name!r} too.")


def search_over(model: Any, grid: dict[str, list[Any]], cv: int, n_iter: int | None) -> Any:
    if n_iter is None:
        return distmv.model_selection.GridSearchCV(model, grid, cv=cv)
    return distmv.model_selection.RandomizedSearchCV(model, grid, n_iter=n_iter, cv=cv)


def test(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = _load(arguments, options)
    with open_data(arguments, options, model) as data:
        _require_every_view(model, data, "The test")
        found = distmv.model_selection.permutation_test(
            search_over(model, **model.search_) if hasattr(model, "search_") else model,
            data.views,
            n_permutations=arguments.n_permutations,
            **data.design(with_groups=True),
        )
    return {
        "pvalues": found.pvalues.tolist(),
        "correlations": found.correlations.tolist(),
        "scheme": found.scheme,
        "units": found.units,
        "confounds": data.confounds,
        "groups": data.groups,
        "searched": list(getattr(model, "search_", {}).get("grid", ())),
    }


def loadings(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = _load(arguments, options)
    if arguments.groups is not None and arguments.bootstrap is None:
        raise ValueError("--groups says what --bootstrap resamples, and needs it.")
    with open_data(arguments, options, model) as data:
        found = {
            "loading": distmv.metrics.loadings(
                data.views, _scores(model, data), **data.design(with_groups=False)
            )
        }
        if arguments.bootstrap is not None:
            _require_every_view(model, data, "The bootstrap")
            resampled = distmv.model_selection.bootstrap(
                model, data.views, n_resamples=arguments.bootstrap, **data.design(with_groups=True)
            )
            found = {"loading": resampled.loadings, "low": resampled.low, "high": resampled.high}
    views, columns = [], []
    for name, names, values in zip(data.names, data.columns, found["loading"], strict=True):
        if values is not None:
            views += [name] * len(values)
            columns += names or list(map(str, range(len(values))))
    table = {"view": np.array(views)} | {
        name: np.vstack([values for values in by_view if values is not None])
        for name, by_view in found.items()
    }
    return _write(arguments, options, table, index=columns, id_column="column", labels="view")
