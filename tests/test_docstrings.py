"""Every public name has a full NumPy-style docstring, which is true and whose example runs."""

import doctest
import inspect
import re
import subprocess
import sys
from pydoc import locate

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate
from sklearn.base import BaseEstimator, MetaEstimatorMixin

import distmv
from distmv._estimators.docstrings import fill_docstring
from distmv._estimators.searching import search_support
from distmv.nonparametric import KCCA

# A summary starts on the quotes' line, and needs no extended summary or "See Also" after it.
IGNORED = {"GL01", "ES01", "SA01"}
PLAN = "distmv._blocks.memory.Plan"  # users get it from `plan`, and never import it


def exported(module):
    for name in dir(module) if module is distmv else module.__all__:
        value = getattr(module, name)
        yield from exported(value) if inspect.ismodule(value) else [f"{module.__name__}.{name}"]


def members(path):
    """The public methods and properties of a class, but for those that scikit-learn defines."""
    for name, member in inspect.getmembers(locate(path)):
        function = member.fget if isinstance(member, property) else member
        is_public = inspect.isroutine(function) and not name.startswith("_")
        if is_public and function.__module__.startswith("distmv"):
            yield f"{path}.{name}"


NAMES = [*exported(distmv), PLAN]
CLASSES = [path for path in NAMES if inspect.isclass(locate(path))]
MEMBERS = [member for path in CLASSES for member in members(path)]
ESTIMATORS = [path for path in CLASSES if issubclass(locate(path), BaseEstimator)]


def section(path, title):
    return NumpyDocString(inspect.getdoc(locate(path)))[title]


def test_names_of_every_kind_are_found():
    assert {
        "distmv.save",
        "distmv.plotting.plot_scores",
        "distmv.model_selection.PermutationResult",
        "distmv.model_selection.GridSearchCV.predict",
        "distmv.neighbors.NCAClassifier.transform",
        "distmv.nonparametric.KCCA.weights",
        f"{PLAN}.worker_bytes",
    } <= {*NAMES, *MEMBERS}


@pytest.mark.parametrize("path", NAMES + MEMBERS)
def test_the_form_is_numpydocs(path):
    ignored = IGNORED | ({"EX01"} if path in MEMBERS else set())  # the class has the example
    assert [error for error in validate(path)["errors"] if error[0] not in ignored] == []
    assert not re.search(r"^\$\w+$", inspect.getdoc(locate(path)), re.MULTILINE)


@pytest.mark.parametrize("path", [path for path in NAMES + MEMBERS if callable(locate(path))])
def test_documented_defaults_are_the_signatures(path):
    documented = {
        entry.name: repr(eval(entry.type.partition("default=")[2], {"np": np}))
        for entry in section(path, "Parameters")
        if "default=" in entry.type
    }
    assert documented == {
        name: repr(parameter.default)
        for name, parameter in inspect.signature(locate(path)).parameters.items()
        if parameter.default is not parameter.empty
    }


@pytest.mark.parametrize("path", ESTIMATORS)
def test_documented_attributes_are_those_that_a_fit_sets(path):
    rng, kind = np.random.default_rng(0), locate(path)
    table = pd.DataFrame(rng.standard_normal((60, 3)), columns=["a", "b", "c"])
    views = [table, table + 0.1 * rng.standard_normal(table.shape)]
    if issubclass(kind, MetaEstimatorMixin):
        model = kind(KCCA(), {"c": np.linspace(0.1, 1, 10)}, cv=2).fit(views)
    elif search_support(kind()).takes_views:
        model = kind().fit(dict(zip("ab", views, strict=True)))
    else:
        model = kind().fit(table, (table["a"] > 0).astype(int))
    fitted = [name for name in vars(model) if name.endswith("_") and not name.startswith("_")]
    attributes = section(path, "Attributes")
    assert sorted(entry.name for entry in attributes) == sorted(fitted)
    assert all(entry.type and entry.desc for entry in attributes)


@pytest.mark.parametrize(
    "path", NAMES + [path for path in MEMBERS if ">>>" in (inspect.getdoc(locate(path)) or "")]
)
def test_the_example_prints_what_it_shows(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(locate(path)), {}, path, None, 0)
    assert any(step.want for step in example.examples), "The example shows no output."
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    runner.run(example, out=report.append)
    plt.close("all")
    assert not report, "".join(report)


def test_a_section_that_is_not_given_is_an_error():
    def function():
        """Do nothing.

        $missing
        """

    with pytest.raises(KeyError, match="missing"):
        fill_docstring(other="Text.")(function)


@pytest.mark.slow
def test_the_package_imports_with_docstrings_stripped():
    program = "import distmv; [getattr(distmv, name) for name in dir(distmv)]"
    subprocess.run([sys.executable, "-OO", "-c", program], check=True)
