"""Lets docstrings share text, so that a parameter of several estimators is described once."""

from collections.abc import Callable
from inspect import cleandoc
from string import Template
from typing import TypeVar

Documented = TypeVar("Documented")


def fill_docstring(**sections: str) -> Callable[[Documented], Documented]:
    """A decorator that puts each section in place of the docstring's line `$name`."""

    def fill(documented: Documented) -> Documented:
        if documented.__doc__ is not None:  # python -OO drops docstrings
            texts = {name: cleandoc(text) for name, text in sections.items()}
            documented.__doc__ = Template(cleandoc(documented.__doc__)).substitute(texts) + "\n"
        return documented

    return fill
