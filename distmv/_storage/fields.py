"""The names under which files hold things, kept apart from the names that the code uses."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from enum import Enum
from typing import Any


class NoDefault(Enum):
    REQUIRED = "required"  # every file has the field
    UNSET = "unset"  # an object may lack the attribute, and its file then lacks the field


REQUIRED, UNSET = NoDefault.REQUIRED, NoDefault.UNSET

# The parameters that each estimator has gained since release 0.2.0, with the value under which it
# behaves as it did without them. Earlier models load with that value, and earlier checkpoints
# resume under it. It need not be the parameter's default.
ADDED_PARAMETERS: dict[str, dict[str, Any]] = {
    "KCCA": {"missing": "error"},
    "KGCCA": {"missing": "error"},
    "KTCCA": {"missing": "error"},
    "ManifoldCCA": {"missing": "error", "metric": "euclidean"},
    "NeighborhoodComponentsAnalysis": {"select": False, "class_weight": None, "missing": "error"},
    "NCAClassifier": {"select": False, "class_weight": None, "missing": "error", "vote": "soft"},
}


@dataclass(frozen=True)
class Field:
    attribute: str  # the code's name for it, which is free to change
    default: Any = REQUIRED  # for files that were written before the field existed


Fields = Mapping[str, Field]  # by stored name


def to_stored(fields: Fields, attributes: Mapping[str, Any], holder: str) -> dict[str, Any]:
    """The attributes of `holder` by their stored names. None is ever dropped."""
    if unknown := attributes.keys() - {field.attribute for field in fields.values()}:
        raise TypeError(f"{holder} has no field for {', '.join(sorted(unknown))} in its schema.")
    stored = {}
    for name, field in fields.items():
        if field.attribute in attributes:
            stored[name] = attributes[field.attribute]
        elif field.default is not UNSET:
            raise TypeError(f"{holder} cannot be saved without its {field.attribute}.")
    return stored


def from_stored(fields: Fields, stored: Mapping[str, Any], holder: str) -> dict[str, Any]:
    """The stored values by their attributes' names, with defaults for those that a file lacks."""
    require_known(stored.keys() - fields.keys(), holder)
    attributes = {}
    for name, field in fields.items():
        if name in stored:
            attributes[field.attribute] = stored[name]
        elif field.default is REQUIRED:
            raise ValueError(f"{holder} is damaged: it lacks the field {name!r}.")
        elif field.default is not UNSET:
            attributes[field.attribute] = deepcopy(field.default)
    return attributes


def require_known(unknown: set[str], holder: str) -> None:
    """What a later release added may change the answers, so it is never passed over."""
    if unknown:
        raise ValueError(
            f"{holder} holds a part that this distmv does not know: "
            f"{', '.join(map(repr, sorted(unknown)))}. Upgrade distmv."
        )
