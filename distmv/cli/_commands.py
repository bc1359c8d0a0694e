"""Each command, as a few calls of the library."""

import json
import logging
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from pathlib import Path
from typing import Any

import dask.config
import numpy as np

import distmv
from distmv._storage.commit import require_writable
from distmv._storage.location import Location
from distmv.cli._arguments import MODELS

Result = dict[str, Any]


def run(arguments: Namespace) -> Result:
    quiet = {"distmv.progress": False} if arguments.no_progress else {}
    with dask.config.set(quiet), _scheduler(arguments):
        return _COMMANDS[arguments.command](arguments, dict(arguments.storage_option))


def _scheduler(arguments: Namespace) -> AbstractContextManager[Any]:
    if arguments.workers is None and arguments.memory_limit is not None:
        raise ValueError("--memory-limit applies to the processes of --workers.")
    if (arguments.workers, arguments.scheduler, arguments.scheduler_file) == (None, None, None):
        return nullcontext()
    from distributed import Client

    if arguments.workers is None:
        if arguments.scheduler_file and not Path(arguments.scheduler_file).is_file():
            raise FileNotFoundError(f"There is no scheduler file {arguments.scheduler_file}.")
        return Client(arguments.scheduler, scheduler_file=arguments.scheduler_file)
    if arguments.workers < 1:
        raise ValueError(f"--workers must be at least 1, not {arguments.workers}.")
    return Client(
        n_workers=arguments.workers,
        threads_per_worker=1,
        memory_limit=arguments.memory_limit or "auto",
        host=arguments.host,
        dashboard_address=f"{arguments.host}:0",
        silence_logs=logging.CRITICAL,
    )


def _import(arguments: Namespace, options: dict[str, Any]) -> Result:
    files: dict[str, str] = {}
    for given in arguments.files:
        name, _, file = given.partition("=")
        if Path(given).exists() or not file:
            name, file = Path(given.removesuffix(".gz")).stem, given
        if name in files:
            raise ValueError(f"Two files would be named {name!r}. Give them as NAME=FILE.")
        files[name] = file
    names = "id_column label_column drop keep_common dtype header skip_rows decimal overwrite"
    names += " metadata metadata_columns keep_na thousands"
    settings = {name: getattr(arguments, name) for name in names.split()}
    settings["missing"] = arguments.missing or "error"
    settings["transpose"] = arguments.transpose or arguments.transpose_view or False
    distmv.import_files(arguments.store, files, storage_options=options, **settings)
    return _store_summary(arguments.store, options)


def _data(arguments: Namespace, options: dict[str, Any], model: Any) -> tuple[list[str], Any]:
    """The views' names, and the model's first argument. A model knows its views by name."""
    stored = distmv.describe(arguments.store, storage_options=options).names
    known = [name if name in stored else "-" for name in getattr(model, "view_names_", [])]
    names = arguments.views or known or stored
    if set(names) == {"-"}:
        raise ValueError(f"The store has none of the model's views. Order {stored} with --views.")
    present = [name for name in names if name != "-"]
    settings = {"absent_chunks": arguments.absent_chunks, "storage_options": options}
    opened = iter(distmv.open_views(arguments.store, present, **settings))
    views = [None if name == "-" else next(opened) for name in names]
    if hasattr(model, "latent_dimensions"):
        return names, views
    if len(views) != 1:
        raise ValueError(f"NCA takes one view. Choose among {names} with --views.")
    return names, views[0]


def _labels(arguments: Namespace, options: dict[str, Any], model: Any) -> Any:
    if hasattr(model, "latent_dimensions"):
        return None
    return distmv.open_labels(arguments.store, arguments.labels, storage_options=options)


def _estimator(arguments: Namespace) -> Any:
    return attrgetter(MODELS[arguments.kind])(distmv)().set_params(**dict(arguments.set))


def _checkpoint(arguments: Namespace, options: dict[str, Any]) -> Location | None:
    return Location.of(arguments.checkpoint, options) if arguments.checkpoint else None


def _check_output(arguments: Namespace, options: dict[str, Any]) -> None:
    """Fail before hours of work, not after them."""
    model, checkpoint = Location.of(arguments.model, options), _checkpoint(arguments, options)
    if checkpoint and Path(checkpoint.url).is_relative_to(model.url):
        raise ValueError("The checkpoint needs a path of its own, outside the model's.")
    require_writable(model, "model", overwrite=arguments.overwrite)


def _save(model: Any, names: list[str], arguments: Namespace, options: dict[str, Any]) -> Result:
    model.view_names_ = names
    distmv.save(model, arguments.model, overwrite=arguments.overwrite, storage_options=options)
    return _model_summary(model)


def _fit(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = _estimator(arguments)
    (names, data), labels = _data(arguments, options, model), _labels(arguments, options, model)
    if arguments.plan:
        plan = model.plan(data)
        megabytes = {"worker_mb": plan.worker_bytes, "client_mb": plan.client_bytes}
        sizes = {name: round(size / 2**20) for name, size in megabytes.items()}
        return {"solver": plan.solver, "passes": plan.passes, **sizes}
    _check_output(arguments, options)
    model.fit(data, labels, checkpoint=_checkpoint(arguments, options))
    return _save(model, names, arguments, options)


def _search(arguments: Namespace, options: dict[str, Any]) -> Result:
    model, selection = _estimator(arguments), distmv.model_selection
    grid: dict[str, list[Any]] = {}
    for name, values in arguments.grid:
        grid.setdefault(name, []).extend(values if isinstance(values, list) else [values])
    search = selection.GridSearchCV(model, grid, cv=arguments.cv)
    if arguments.n_iter is not None:
        search = selection.RandomizedSearchCV(model, grid, n_iter=arguments.n_iter, cv=arguments.cv)
    (names, data), labels = _data(arguments, options, model), _labels(arguments, options, model)
    groups = None
    if arguments.groups is not None:
        groups = distmv.open_labels(arguments.store, arguments.groups, storage_options=options)
    _check_output(arguments, options)
    search.fit(data, labels, groups=groups, checkpoint=_checkpoint(arguments, options))
    results = search.cv_results_
    scores = zip(results["params"], results["mean_test_score"].tolist(), strict=True)
    return {
        "best_params": search.best_params_,
        "best_score": search.best_score_,
        "scores": {
            json.dumps(params): None if np.isnan(score) else score for params, score in scores
        },
        **_save(search.best_estimator_, names, arguments, options),
    }


def _transform(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = distmv.load(arguments.model, storage_options=options)
    if Location.of(arguments.scores, options) == Location.of(arguments.store, options):
        raise ValueError("The scores would replace the data. Give them a path of their own.")
    names, data = _data(arguments, options, model)
    scores = model.transform(data)
    stored = distmv.describe(arguments.store, storage_options=options)
    labels = stored.labels
    if arguments.labels != "labels":
        labels = distmv.open_labels(arguments.store, arguments.labels, storage_options=options)
    distmv.write_views(
        arguments.scores,
        dict(zip(names, scores if isinstance(scores, list) else [scores], strict=True)),
        labels=labels,
        index=stored.index,
        overwrite=arguments.overwrite,
        storage_options=options,
    )
    return _store_summary(arguments.scores, options)


def _score(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = distmv.load(arguments.model, storage_options=options)
    data, labels = _data(arguments, options, model)[1], _labels(arguments, options, model)
    if labels is None:
        correlations = distmv.metrics.correlations(model.transform(data))
        return {"score": float(correlations.mean()), "correlations": correlations.tolist()}
    if not hasattr(model, "score"):
        raise ValueError("A plain NCA map has no voters to score with. Fit an nca-classifier.")
    return {"score": model.score(data, labels)}


def _info(arguments: Namespace, options: dict[str, Any]) -> Result:
    manifest = Location.of(arguments.path, options).manifest()
    if manifest is not None and manifest["kind"] == "model":
        from distmv._model_files.files import read_model

        model = read_model(Location.of(arguments.path, options))[0]
        return _model_summary(model) | {"parameters": model.get_params()}
    return _store_summary(arguments.path, options)


def _store_summary(path: str, options: dict[str, Any]) -> Result:
    found = distmv.describe(path, storage_options=options)
    views = {
        name: {"shape": list(shape), "dtype": found.dtypes[name], "columns": found.columns[name]}
        for name, shape in found.shapes.items()
    }
    return {"views": views, "labels": found.labels is not None, "index": found.index is not None}


def _model_summary(model: Any) -> Result:
    names = (
        "view_names solver correlations gamma kernel_residual n_iter converged "
        "effective_n_neighbors classes"
    )
    fitted = {name: getattr(model, f"{name}_", None) for name in names.split()}
    plain = {
        name: np.asarray(value).tolist() for name, value in fitted.items() if value is not None
    }
    return {"model": type(model).__name__, **plain}


_COMMANDS = {
    "import": _import,
    "fit": _fit,
    "search": _search,
    "transform": _transform,
    "score": _score,
    "info": _info,
}
