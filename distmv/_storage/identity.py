"""A digest of objects and of all the code and values that they reach, the same in every process.

Installed libraries are known by their names and versions. The user's functions and classes are
known by their bytecode and by what they read: defaults, closures, globals and modules.
"""

import copyreg
import dis
import hashlib
import importlib
import io
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.USER_SITE or "?")
_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(...), type(NotImplemented))
_WITHOUT_VALUE = (type(threading.Lock()), type(threading.RLock()))
# These pickle as the address of their values, which may have changed there.
_READ_ELSEWHERE = {"zarr", "h5py", "dask", "distributed", "fsspec"}
# Python's notes on a class, some of which appear only once it has been used.
_CLASS_NOTES = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__", "__firstlineno__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__"),
}


class Identity:
    """`digest` is None if some part cannot be identified, and `obstacle` then names it."""

    def __init__(self, value: Any) -> None:
        self.is_plain = True  # nothing but values, and distmv's and scikit-learn's classes
        self.obstacle = ""
        self._seen: dict[int, tuple[Any, str]] = {}  # holds each object, so that no id is reused
        self.digest: str | None = None
        try:
            self.digest = self._digest(value)
        except Exception as error:  # pickling runs others' code, which may raise anything
            self.is_plain = False
            self.obstacle = str(error) if isinstance(error, _UnknownError) else "an object"

    def _digest(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle to {getattr(value, '__qualname__', '')}"
            parts = [self._digest(part) for part in self._parts(value)]
            self._seen[id(value)] = value, hashlib.sha256(repr(parts).encode()).hexdigest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *value]
        if kind in (dict, MappingProxyType):
            return ["dict", *value.items()]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self._digest, value))]
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return _array_parts(np.asarray(value))
        if isinstance(value, ModuleType):
            return self._module_parts(value, None)
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, CodeType):
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return [
                value.co_code,
                value.co_exceptiontable,
                value.co_names,
                value.co_consts,
                arguments,
            ]
        self.is_plain &= _package(_module_of(kind)) in ("distmv", "sklearn")
        return self._object_parts(value)

    def _object_parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if kind.__name__ == "cached_property":
            return [value.func]
        if isinstance(value, (*_WITHOUT_VALUE, io.TextIOWrapper)) and not _is_readable(value):
            return [kind.__name__]
        if _package(_module_of(kind)) in ("builtins", "functools", "numba") and hasattr(
            value, "__wrapped__"
        ):  # static and class methods, and cached or compiled functions
            return [kind.__name__, value.__wrapped__]
        unknown = _UnknownError(f"an object of type {kind.__name__}")
        if _package(_module_of(kind)) in _READ_ELSEWHERE or hasattr(value, "distmv_reader"):
            raise unknown
        try:
            reducer = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            raise unknown from None
        if isinstance(reduced, str):  # pickled by name
            return [kind, getattr(value, "__module__", None), reduced]
        return [kind, *[list(part) if isinstance(part, Iterator) else part for part in reduced]]

    def _class_parts(self, kind: type) -> list[Any]:
        if _is_library(_module_of(kind)):
            return [*_library_name(_module_of(kind)), kind.__qualname__]
        self.is_plain = False
        members = {name: item for name, item in vars(kind).items() if name not in _CLASS_NOTES}
        slots = [name for name, item in members.items() if _is_slot(item)]
        return [kind.__name__, kind.__bases__, *sorted(_without(members, slots).items())]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        module, code = function.__globals__.get("__name__", ""), function.__code__
        bound = [function.__defaults__, function.__kwdefaults__, *closure_values(function)]
        if _is_library(module):
            is_made_at_run_time = "<" in code.co_qualname and not _is_public(function)
            return [*_library_name(module), function.__qualname__, *bound * is_made_at_run_time]
        self.is_plain = False
        codes = list(_nested(code))
        names = {name for part in codes for name in part.co_names}
        read = {}
        for name, value in _globals_and_imports(function, codes):
            # A module that is handed on, or searched by name, may give any of its values.
            used = None if names & {"getattr", "vars", "__dict__"} else names
            read[name] = self._module_parts(value, used) if isinstance(value, ModuleType) else value
        return [code, bound, vars(function), read]

    def _module_parts(
        self, module: ModuleType, names: set[str] | None, above: tuple[ModuleType, ...] = ()
    ) -> list[Any]:
        """With `names`, only those of its attributes."""
        if _is_library(module.__name__) or module in above:
            return _library_name(module.__name__)
        self.is_plain = False
        found = {name: item for name, item in vars(module).items() if not name.startswith("__")}
        if names is not None and names & found.keys():
            found = _without(found, found.keys() - names)
        return [
            (name, self._module_parts(item, names, (*above, module)))
            if isinstance(item, ModuleType)
            else (name, item)
            for name, item in sorted(found.items())
        ]


class _UnknownError(Exception):
    pass


def _array_parts(array: np.ndarray[Any, Any]) -> list[Any]:
    if array.dtype.hasobject:
        return ["array", array.shape, array.ravel().tolist()]
    values = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return ["array", array.shape, str(array.dtype), values.hexdigest()]


def _globals_and_imports(
    function: FunctionType, codes: list[CodeType]
) -> Iterator[tuple[str, Any]]:
    for code in codes:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            name = step.argval
            if step.opname == "IMPORT_NAME":
                name = "." * steps[position - 2].argval + name
                try:
                    module = importlib.import_module(name, function.__globals__.get("__package__"))
                except ImportError:
                    module = None
                yield f"import {name}", module
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if name in function.__globals__:
                    yield name, function.__globals__[name]
                elif name in ("eval", "exec", "globals", "__import__"):
                    raise _UnknownError(f"a function that calls {name}")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def closure_values(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not yet assigned
            yield None


def _is_public(function: FunctionType) -> bool:
    """Whether a library holds it under its name, as it does a function that it has decorated."""
    held = getattr(sys.modules.get(function.__module__), function.__name__, None)
    return held is function and _is_library(function.__module__)


def _is_library(module: str) -> bool:
    if _package(module) in ("distmv", *sys.builtin_module_names):
        return True
    path = getattr(sys.modules.get(module), "__file__", None)
    return module != "__main__" and path is not None and path.startswith(_LIBRARY_FOLDERS)


def _library_name(module: str) -> list[Any]:
    """distmv's checkpoints outlive its releases, and the places of its modules."""
    package = _package(module)
    if package == "distmv" or package in sys.stdlib_module_names:
        return [package]
    version = getattr(sys.modules.get(package), "__version__", None)
    path = getattr(sys.modules.get(module), "__file__", None)
    if version is None and path and Path(path).is_file():
        version = hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return [module, str(version)]


def _module_of(kind: type) -> str:
    """The type of Cython's functions has no module, or one without a file."""
    module: Any = kind.__module__
    return module if isinstance(module, str) and not module.startswith("_cython") else "builtins"


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_slot(member: Any) -> bool:
    return type(member).__name__ in ("member_descriptor", "_tuplegetter")


def _is_readable(value: Any) -> bool:
    return isinstance(value, io.TextIOWrapper) and value.readable()


def _without(items: dict[str, Any], names: Any) -> dict[str, Any]:
    return {name: item for name, item in items.items() if name not in names}
