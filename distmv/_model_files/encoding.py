"""Turns an estimator into the tree that the schema describes, and back."""

import inspect
from typing import Any

from distmv._model_files.schema import ESTIMATORS, RECORDS
from distmv._storage.fields import ADDED_PARAMETERS, from_stored, require_known, to_stored
from distmv._storage.trees import Decoder, Encoder

ESTIMATOR_NAMES = {kind: name for name, (kind, _) in ESTIMATORS.items()}
_ESTIMATOR_KEYS = {"estimator", "parameters", "fitted", "annotations", "output"}


class ModelEncoder(Encoder):
    def __call__(self, value: Any) -> Any:
        if type(value) in ESTIMATOR_NAMES:
            return self._estimator(ESTIMATOR_NAMES[type(value)], value)
        for name, record in RECORDS.items():
            if type(value) is record.kind or (record.build and isinstance(value, record.kind)):
                fields = to_stored(record.fields, record.attributes(value), f"The {name}")
                return {"record": name, "fields": self.each(fields)}
        if callable(value) and _is_ours(value):  # it would pass for a user's function, and be lost
            raise TypeError(f"The schema has no record for a {type(value).__name__}.")
        return super().__call__(value)

    def _estimator(self, name: str, model: Any) -> dict[str, Any]:
        fields = ESTIMATORS[name][1]
        known = {field.attribute for field in fields.values()}
        fitted = {key: value for key, value in vars(model).items() if key in known}
        annotations = {
            key: value for key, value in vars(model).items() if key not in known and _is_fitted(key)
        }
        return {
            "estimator": name,
            "parameters": self.each(model.get_params(deep=False)),
            "fitted": self.each(to_stored(fields, fitted, name)),
            "annotations": self.each(annotations),
            "output": model._output,
        }


class ModelDecoder(Decoder):
    """Builds only the classes that the schema lists."""

    def __call__(self, node: Any) -> Any:
        match node:
            case {"estimator": name}:
                require_known({name} - ESTIMATORS.keys(), str(self.location))
                return self._estimator(name, node)
            case {"record": name, "fields": stored}:
                require_known({name} - RECORDS.keys(), str(self.location))
                record, holder = RECORDS[name], f"The {name} at {self.location}"
                attributes = from_stored(record.fields, self.each(stored), holder)
                return (record.build or record.kind)(**attributes)
        return super().__call__(node)

    def _estimator(self, name: str, node: dict[str, Any]) -> Any:
        (kind, fields), holder = ESTIMATORS[name], f"The {name} at {self.location}"
        require_known(node.keys() - _ESTIMATOR_KEYS, holder)
        parameters = ADDED_PARAMETERS[name] | self.each(node["parameters"])
        require_known(parameters.keys() - inspect.signature(kind).parameters.keys(), holder)
        model = kind(**parameters)
        annotations = self.each(node["annotations"])
        vars(model).update({key: value for key, value in annotations.items() if _is_fitted(key)})
        vars(model).update(from_stored(fields, self.each(node["fitted"]), holder))
        return model.set_output(transform=node["output"]) if node["output"] else model


def _is_ours(value: Any) -> bool:
    return any(kind.__module__.startswith("distmv._") for kind in type(value).__mro__)


def _is_fitted(attribute: str) -> bool:
    return attribute.endswith("_") and not attribute.startswith("_")
