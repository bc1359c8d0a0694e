"""Imports what only an optional extra installs."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, which comes with distmv's {extra!r} extra. In a clone of "
            f'distmv, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
