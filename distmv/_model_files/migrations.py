"""Brings the JSON of an earlier model format up to date, one version at a time.

A step speaks only of stored names, and imports nothing from the schema, so it never has to change.
The arrays stay where they are, and the file is not rewritten.
"""

from typing import Any


def migrated(content: dict[str, Any], version: int) -> dict[str, Any]:
    """A model's `content`, written in format `version`, in the present format."""
    for step in STEPS[version - 1 :]:
        content = step(content)
    return content


# For each class of format 1, its record in format 2 and the fields that have other names there.
_RECORDS_FROM_1: dict[str, tuple[str, dict[str, str]]] = {
    "linear_projection": ("linear_map", {}),
    **dict.fromkeys(
        ["kernel_projection", "sketch_projection"],
        ("kernel_map", {"reference": "reference_rows", "float32_kernel": "accurate_in_float32"}),
    ),
    "graph_projection": (
        "graph_map",
        {
            "rule": "graph",
            "reference": "reference_rows",
            "values": "embedding",
            "spread": "extension",
            "reach": "squared_radii",
        },
    ),
    "graph_rule": (
        "graph",
        {
            "dimension": "manifold_dimension",
            "factor": "column_factors",
            "kernel": "affinity_kernel",
        },
    ),
    "regression": ("regression", {"means": "column_means"}),
    "voters": ("voters", {"projection": "map", "points": "embedding", "labels": "class_numbers"}),
}
# Format 1 gave every kernel all three numbers, whether it used them or not.
_KERNEL_PARAMETERS_IN_1 = {
    "poly": ["gamma", "degree", "coef0"],
    "sigmoid": ["gamma", "coef0"],
    **{name: ["gamma"] for name in ("rbf", "laplacian", "chi2")},
}
_MULTI_VIEW_IN_1 = "projections correlations regression n_columns column_names"
_KERNEL_MODEL_IN_1 = f"{_MULTI_VIEW_IN_1} gamma kernel_residual landmarks"
_NCA_IN_1 = "components n_iter objective_curve effective_n_neighbors n_features_in feature_names_in"
_FITTED_IN_1 = {
    "KCCA": _KERNEL_MODEL_IN_1,
    "KGCCA": _KERNEL_MODEL_IN_1,
    "KTCCA": f"{_KERNEL_MODEL_IN_1} n_iter converged cp_fit",
    "ManifoldCCA": f"{_MULTI_VIEW_IN_1} embedding eigenvalues",
    "NeighborhoodComponentsAnalysis": _NCA_IN_1,
    "NCAClassifier": f"{_NCA_IN_1} classes voters",
}


def _from_1_to_2(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_from_1_to_2, node))
    if not isinstance(node, dict):
        return node
    node = {key: _from_1_to_2(value) for key, value in node.items()}
    match node:
        case {"class": name, "fields": parameters, "fitted": fitted}:
            return _estimator_from_1(name, parameters, fitted, node.get("output"))
        case {"class": "kernel", "fields": fields}:
            return {"record": "kernel", "fields": _kernel_from_1(fields)}
        case {"class": name, "fields": fields}:
            record, renamed = _RECORDS_FROM_1.get(name, (name, {}))
            fields = {renamed.get(key, key): value for key, value in fields.items()}
            return {"record": record, "fields": fields}
    return node


def _estimator_from_1(
    name: str, parameters: dict[str, Any], attributes: dict[str, Any], output: str | None
) -> dict[str, Any]:
    known = ["solver", "view_names", *_FITTED_IN_1.get(name, "").split()]
    stored = {f"{key}_": "maps" if key == "projections" else key for key in known}
    return {
        "estimator": name,
        "parameters": parameters,
        "fitted": {stored[key]: value for key, value in attributes.items() if key in stored},
        "annotations": {key: value for key, value in attributes.items() if key not in stored},
        "output": output,
    }


def _kernel_from_1(fields: dict[str, Any]) -> dict[str, Any]:
    name = "poly" if fields["name"] == "polynomial" else fields["name"]
    numbers = {"dict": [[key, fields[key]] for key in _KERNEL_PARAMETERS_IN_1.get(name, [])]}
    return {
        "name": name,
        "parameters": fields["params"] if name == "callable" else numbers,
        "scaling": fields["scaling"],
        "view_name": fields["owner"],
    }


STEPS = [_from_1_to_2]
