"""Finds a fitted model's views and columns in other data, by their names."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

Columns = Sequence[str] | None


def is_multi_view(model: Any) -> bool:
    return hasattr(model, "latent_dimensions")


def fitted_columns(model: Any) -> list[Columns]:
    """The names of each view's columns in the fit. There are no views before one."""
    if hasattr(model, "n_features_in_"):
        names = getattr(model, "feature_names_in_", None)
        return [None if names is None else list(names)]
    return list(getattr(model, "column_names_", []))


def view_origins(stores: Sequence[str], held: list[list[str]]) -> dict[str, tuple[int, str]]:
    """Each view's store and its name there. A name in several stores gets the store's before it."""
    counts, origins = Counter(name for names in held for name in names), {}
    for number, (store, names) in enumerate(zip(stores, held, strict=True)):
        for name in names:
            own = name if counts[name] == 1 else f"{PurePath(store).stem}/{name}".removesuffix("/X")
            if own in origins:
                raise ValueError(f"Two of the stores have a view {own!r}. Rename one store.")
            origins[own] = number, name
    return origins


def every_view(stored: Mapping[str, Columns]) -> list[str | None]:
    """AnnData keeps normalised copies and embeddings of X, which a fit would only find again."""
    for name in filter(re.compile(r"(^|/)(layers/|obsm/X_)").search, stored):
        raise ValueError(
            f"{name!r} may be made from another view. Choose among {list(stored)} with --views."
        )
    return list(stored)


def matching_views(model: Any, stored: Mapping[str, Columns]) -> list[str | None]:
    """For each of the model's views, the stored one that has its name, or else its columns."""
    fitted, names = fitted_columns(model), getattr(model, "view_names_", None)
    matches = [name if name in stored else None for name in names or [None] * len(fitted)]
    for view, columns in enumerate(fitted):
        if matches[view] is not None or columns is None:
            continue
        # Names such as x1 may stand in several views, and then tell nothing.
        others = {name for other in (*fitted[:view], *fitted[view + 1 :]) for name in other or ()}
        telling = set(columns) - others
        holders = [
            n for n, held in stored.items() if 2 * len(telling & {*(held or ())}) > len(telling)
        ]
        if len(holders) > 1:
            raise ValueError(f"{holders} each have the columns of one view. Choose with --views.")
        matches[view] = holders[0] if holders else None
    if any(matches):
        return matches
    if names is None or len(stored) == len(fitted) == 1:
        return list(stored)
    raise ValueError(f"The data has none of the model's views. Order {list(stored)} with --views.")


def in_fitted_order(view: Any, name: str, given: Columns, fitted: Columns) -> Any:
    """The model's columns of a view, which may have them in another order and among others."""
    if given is None or fitted is None or list(given) == list(fitted):
        return view
    counts = Counter(given)
    for column, wanted in Counter(fitted).items():
        if not counts[column]:
            raise ValueError(f"View {name!r} lacks the column {column!r}, which the model needs.")
        if max(counts[column], wanted) > 1:
            raise ValueError(
                f"The name {column!r} recurs, so the columns of view {name!r} must be those of the "
                "fit, in the same order."
            )
    places = {column: place for place, column in enumerate(given)}
    return view[:, [places[column] for column in fitted]]
