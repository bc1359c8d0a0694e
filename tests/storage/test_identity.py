"""A checkpoint serves only the computation that wrote it."""

import sys
import types

import dask.array as da
import numpy as np
import pytest

from distmv._storage.checkpoints import Checkpoint
from distmv._storage.identity import Identity
from distmv.model_selection import GridSearchCV
from distmv.nonparametric import KCCA
from tests.processes import python
from tests.samples import curved_views

HEADER = """
import dataclasses, enum, functools, logging, threading, typing
import numba, numpy as np, pandas as pd, scipy.sparse as sp
from sklearn.metrics import get_scorer, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from distmv.nonparametric import KCCA
"""
# Each program makes a `value` that depends on the number in the place of `#`.
PROGRAMS = {
    "attribute": "class K:\n def __call__(s): return s.g\nvalue = K(); value.g = #",
    "slot": "class K:\n __slots__ = ['g']\nvalue = K(); value.g = #",
    "class attribute": "class B: g = #\nclass K(B): pass\nvalue = K()",
    "property": "class K:\n @property\n def g(s): return #\nvalue = K()",
    "static method": "class K:\n @staticmethod\n def g(): return #\nvalue = K()",
    "dataclass": "@dataclasses.dataclass\nclass K: g: int = dataclasses.field(repr=False)\n"
    "value = K(#)",
    "named tuple": "class K(typing.NamedTuple): g: int\nvalue = K(#)",
    "enum": "class K(enum.Enum): A = #\nvalue = K.A",
    "bound method": "class K:\n def f(s): return s.g\nk = K(); k.g = #; value = k.f",
    "global": "G = {'a', 'b', 'c', #}\nvalue = lambda: [G for _ in 'ab']",
    "helper": "def a(): return b()\ndef b(): return a() + #\nvalue = lambda: a()",
    "closure": "def f(g):\n def a(): return b()\n def b(): return a(), g\n return a\nvalue = f(#)",
    "function attribute": "def value(): return value.g\nvalue.g = #",
    "cached": "G = #\n@functools.cache\ndef f(): return G\nvalue = lambda: f()",
    "compiled": "G = #\nvalue = numba.njit(lambda: G)",
    "vectorised": "G = #\nvalue = np.vectorize(lambda x: G)",
    "partial": "value = functools.partial(rbf_kernel, gamma=#)",
    "subclass": "class K(KCCA):\n def transform(s, X): return #\nvalue = K()",
    "scorer": "G = #\nvalue = make_scorer(lambda a, b: G), get_scorer('accuracy')",
    "pipeline": "G = #\nvalue = make_pipeline(StandardScaler(), FunctionTransformer(lambda x: G))",
    "fitted": "M = StandardScaler().fit([[#]])\nvalue = lambda x: M.transform(x)",
    "random state": "value = np.random.RandomState(#)",
    "generator": "value = np.random.default_rng(#)",
    "frame": "value = pd.DataFrame({'a': np.arange(999) == 500 + #, 'b': 'text'})",
    "sparse": "value = sp.csr_array(# * np.eye(3))",
    "lock and log": "A, B = threading.Lock(), logging.getLogger('a')\nvalue = lambda: (A, B, #)",
}


def made(program, number):
    names = {"__name__": "__main__"}
    exec(HEADER + program.replace("#", str(number)), names)
    return names["value"]


def digests():
    return [Identity(made(program, 1)).digest for program in PROGRAMS.values()]


@pytest.mark.parametrize("name", PROGRAMS)
def test_digest_follows_what_the_code_reaches(name):
    first, again, other = (Identity(made(PROGRAMS[name], number)).digest for number in (1, 1, 2))
    assert first is not None
    assert first == again != other


@pytest.mark.slow
def test_digests_are_the_same_in_a_fresh_process():
    printed = python("-c", f"from {__name__} import digests; print(*digests())").stdout
    assert dict(zip(PROGRAMS, printed.split(), strict=True)) == dict(
        zip(PROGRAMS, digests(), strict=True)
    )


@pytest.mark.parametrize(
    "program",
    [
        "import settings\nvalue = lambda: settings.G",
        "import settings\nvalue = lambda: getattr(settings, 'G')",
        "def value():\n from settings import G\n return G",
    ],
)
def test_digest_follows_the_users_modules(program, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", settings := types.ModuleType("settings"))
    found = set()
    for settings.G in (1, 1, 2):
        found.add(Identity(made(program, 0)).digest)
    assert len(found - {None}) == 2


@pytest.mark.parametrize("value", [da.ones(3), (n for n in "ab"), lambda: globals()["G"]])
def test_what_cannot_be_identified_is_computed_again(value, tmp_path):
    checkpoint = Checkpoint(tmp_path, "passes", [np.eye(3)], value)
    checkpoint.save([])
    with pytest.warns(UserWarning, match="cannot be resumed"):
        assert checkpoint.load() is None


def test_passes_are_kept(tmp_path):
    state = [{"inputs": "a", "n_blocks": 2, "result": [3, [np.eye(20), 0.5]]}]
    Checkpoint(tmp_path, "passes", [np.eye(3)], KCCA()).save(state)
    np.testing.assert_equal(Checkpoint(tmp_path, "passes", [np.eye(3)], KCCA()).load(), state)


class Gaussian:
    gamma = 0.3

    def __call__(self, X, Y):
        return np.exp(-self.gamma * ((X[:, None] - Y) ** 2).sum(axis=2))


def test_search_never_gives_the_scores_of_another_kernel(tmp_path):
    views, kernel = curved_views(60), Gaussian()

    def results(path):
        search = GridSearchCV(KCCA(kernel=kernel), {"c": [0.1]}, cv=2, refit=False)
        return search.fit(views, checkpoint=path).cv_results_

    first = results(tmp_path)
    assert results(tmp_path)["mean_fit_time"] == first["mean_fit_time"]
    kernel.gamma = 3.0
    with pytest.warns(UserWarning, match="other code"):
        found = results(tmp_path)["mean_test_score"]
    assert found == pytest.approx(results(None)["mean_test_score"])
    assert found != pytest.approx(first["mean_test_score"])
