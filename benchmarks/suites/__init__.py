"""Importing this package registers the benchmarks of every module in it."""

import pkgutil
from importlib import import_module

MODULES = [import_module(module.name) for module in pkgutil.walk_packages(__path__, f"{__name__}.")]
