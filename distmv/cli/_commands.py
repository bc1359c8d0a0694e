"""Where a command runs, and the commands that make a store or a model."""

import json
import logging
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from inspect import signature
from operator import attrgetter
from pathlib import Path
from typing import Any

import dask.config
import numpy as np

import distmv
from distmv._importers.metadata import import_record
from distmv._storage.commit import require_writable
from distmv._storage.location import Location
from distmv.cli import _applying
from distmv.cli._arguments import MODELS
from distmv.cli._data import Data, open_data
from distmv.cli._files import import_settings, named_files
from distmv.cli._matching import is_multi_view
from distmv.cli._reports import Result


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
    distmv.import_files(
        arguments.store,
        named_files(arguments.files),
        overwrite=arguments.overwrite,
        storage_options=options,
        **import_settings(arguments),
    )
    return _store_summary(arguments.store, options)


def _estimator(arguments: Namespace) -> Any:
    model = attrgetter(MODELS[arguments.kind])(distmv)()
    if arguments.confounds and not is_multi_view(model):
        raise ValueError("NCA has no confounds: they are removed from what several views share.")
    gaps = {"missing": arguments.missing} if arguments.missing else {}
    return model.set_params(**gaps | dict(arguments.set))


def _fit_arguments(model: Any, data: Data, arguments: Namespace) -> tuple[Any, Any]:
    """The views and the labels. Gaps that were allowed in the import are allowed here too."""
    if data.allows_gaps and arguments.missing is None and "missing" not in dict(arguments.set):
        model.set_params(missing="allow")
    return data.input, None if is_multi_view(model) else data.labels(needed=True)


def _checkpoint(arguments: Namespace, options: dict[str, Any]) -> Location | None:
    return Location.of(arguments.checkpoint, options) if arguments.checkpoint else None


def _check_output(arguments: Namespace, options: dict[str, Any]) -> None:
    """Fail before hours of work, not after them."""
    model, checkpoint = Location.of(arguments.model, options), _checkpoint(arguments, options)
    if checkpoint and Path(checkpoint.url).is_relative_to(model.url):
        raise ValueError("The checkpoint needs a path of its own, outside the model's.")
    require_writable(model, "model", overwrite=arguments.overwrite)


def _save(model: Any, data: Data, arguments: Namespace, options: dict[str, Any]) -> Result:
    model.view_names_ = data.names
    # Later commands look for the same columns, unless they are told of others.
    model.id_column_, model.label_column_ = data.id_column, data.label_column
    model.groups_column_ = data.groups
    distmv.save(model, arguments.model, overwrite=arguments.overwrite, storage_options=options)
    shapes = {"n_rows": data.n_rows, "n_columns": [view.shape[1] for view in data.views]}
    return _model_summary(model) | shapes


def _fit(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = _estimator(arguments)
    if arguments.groups is not None and "groups" not in signature(model.fit).parameters:
        raise ValueError("NCA's fit has no groups. To keep them together in folds, run search.")
    if not arguments.plan:
        _check_output(arguments, options)
    with open_data(arguments, options, model) as data:
        given = _fit_arguments(model, data, arguments)
        if arguments.plan:
            plan = model.plan(data.input)
            megabytes = {"worker_mb": plan.worker_bytes, "client_mb": plan.client_bytes}
            sizes = {name: round(size / 2**20) for name, size in megabytes.items()}
            return {"solver": plan.solver, "passes": plan.passes, **sizes}
        design = data.design(with_groups=True)
        model.fit(*given, **design, checkpoint=_checkpoint(arguments, options))
        return _save(model, data, arguments, options)


def _search(arguments: Namespace, options: dict[str, Any]) -> Result:
    model = _estimator(arguments)
    grid: dict[str, list[Any]] = {}
    for name, values in arguments.grid:
        grid.setdefault(name, []).extend(values if isinstance(values, list) else [values])
    settings = {"grid": grid, "cv": arguments.cv, "n_iter": arguments.n_iter}
    search = _applying.search_over(model, **settings)
    _check_output(arguments, options)
    with open_data(arguments, options, model) as data:
        given, design = _fit_arguments(model, data, arguments), data.design(with_groups=True)
        search.fit(*given, **design, checkpoint=_checkpoint(arguments, options))
        search.best_estimator_.search_ = settings  # a test has to repeat the choice
        saved = _save(search.best_estimator_, data, arguments, options)
    results = search.cv_results_
    scores = zip(results["params"], results["mean_test_score"].tolist(), strict=True)
    return {
        "best_params": search.best_params_,
        "best_score": search.best_score_,
        "scores": {
            json.dumps(params): None if np.isnan(score) else score for params, score in scores
        },
        **saved,
    }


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
    return {
        "views": views,
        "labels": found.labels is not None,
        "index": found.index is not None,
        "metadata": [entry["name"] for entry in import_record(path, options)["metadata"]],
    }


def _model_summary(model: Any) -> Result:
    names = (
        "view_names solver correlations cv_correlations c scale gamma kernel_residual alpha vote "
        "n_iter converged effective_n_neighbors classes confound_names_in groups_column"
    )
    fitted = {name: getattr(model, f"{name}_", None) for name in names.split()}
    plain = {
        name: np.asarray(value, object if isinstance(value, list) else None).tolist()
        for name, value in fitted.items()
        if value is not None
    }
    return {"model": type(model).__name__, **plain}


_COMMANDS = {
    "import": _import,
    "fit": _fit,
    "search": _search,
    "transform": _applying.transform,
    "predict": _applying.predict,
    "score": _applying.score,
    "test": _applying.test,
    "loadings": _applying.loadings,
    "info": _info,
}
