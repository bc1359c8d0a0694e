"""What a saved model holds, as docs/file-formats.md describes it.

The keys of these tables are the file format, and never change. The classes and attributes that they
point to can be renamed freely. A new field needs a default, which earlier files then take.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from distmv._data.containers.grids import Grid
from distmv._kernels.base import Kernel
from distmv._kernels.catalogue import KERNELS, CallableKernel
from distmv._linalg.columns import Scaling
from distmv._manifold.extension import GraphProjection
from distmv._manifold.given import AffinityProjection
from distmv._manifold.spectra import GraphRule
from distmv._nca.data.cleaning import Cleaner
from distmv._nca.votes import Voters
from distmv._preparation.columns import ColumnPreparation
from distmv._preparation.regressors import Regressors
from distmv._preparation.study import StudyPreparation
from distmv._preparation.terms import Terms
from distmv._projections.kernel import KernelProjection
from distmv._projections.linear import LinearProjection
from distmv._projections.regression import Regression
from distmv._storage.fields import UNSET, Field, Fields, require_known
from distmv.neighbors import NCAClassifier, NeighborhoodComponentsAnalysis
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA


def _dataclass_attributes(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


@dataclasses.dataclass(frozen=True)
class Record:
    """A class and its stored fields. One with a `build` function also serves its subclasses."""

    kind: type
    fields: Fields
    attributes: Callable[[Any], dict[str, Any]] = _dataclass_attributes
    build: Callable[..., Any] | None = None


def _kernel_attributes(kernel: Kernel) -> dict[str, Any]:
    parameters = kernel.keywords if isinstance(kernel, CallableKernel) else kernel.parameters
    shared = {field.name: getattr(kernel, field.name) for field in dataclasses.fields(Kernel)}
    return {"name": kernel.name, "parameters": parameters, **shared}


def _build_kernel(name: str, parameters: dict[str, Any], **shared: Any) -> Kernel:
    if name == CallableKernel.name:
        function: Any = None  # until `load` is given it
        return CallableKernel(**shared, function=function, keywords=parameters)
    require_known({name} - KERNELS.keys(), "The model")
    require_known(parameters.keys() - KERNELS[name].parameter_names(), f"The kernel {name!r}")
    return KERNELS[name](**shared, **parameters)


RECORDS = {
    "scaling": Record(Scaling, {"shift": Field("shift"), "factor": Field("factor")}),
    "kernel": Record(
        Kernel,
        {
            "name": Field("name"),
            "parameters": Field("parameters"),
            "scaling": Field("scaling"),
            "view_name": Field("view_name"),
        },
        _kernel_attributes,
        _build_kernel,
    ),
    "linear_map": Record(
        LinearProjection,
        {"scaling": Field("scaling"), "weights": Field("weights"), "offset": Field("offset")},
    ),
    "kernel_map": Record(
        KernelProjection,
        {
            "kernel": Field("kernel"),
            "reference_rows": Field("reference"),
            "weights": Field("weights"),
            "offset": Field("offset"),
            "accurate_in_float32": Field("float32_kernel"),
        },
    ),
    "graph_map": Record(
        GraphProjection,
        {
            "graph": Field("rule"),
            "reference_rows": Field("reference"),
            "embedding": Field("embedding"),
            "extension": Field("extension"),
            "squared_radii": Field("squared_radii"),
        },
    ),
    "graph": Record(
        GraphRule,
        {
            "method": Field("method"),
            "n_neighbors": Field("n_neighbors"),
            "lle_reg": Field("lle_reg"),
            "manifold_dimension": Field("dimension"),
            "column_factors": Field("factor"),
            "affinity_kernel": Field("kernel"),
            "metric": Field("metric", "euclidean"),
            "squared_tolerance": Field("squared_tolerance", 0.0),
        },
    ),
    "affinity_map": Record(
        AffinityProjection,
        {
            "embedding": Field("embedding"),
            "extension": Field("extension"),
            "in_graph": Field("in_graph"),
            "average": Field("average"),
            "fingerprints": Field("marks"),
            "fingerprinted_rows": Field("marked_rows"),
        },
    ),
    "regression": Record(
        Regression,
        {
            "score_products": Field("score_products"),
            "column_products": Field("column_products"),
            "column_means": Field("means"),
            "score_means": Field("score_means", None),
        },
    ),
    "study_preparation": Record(
        StudyPreparation,
        {
            "regressors": Field("regressors"),
            "allows_missing": Field("allows_missing"),
            "views": Field("columns"),
            "most_gaps": Field("most_gaps"),
            "score_effects": Field("score_effects"),
        },
    ),
    "view_preparation": Record(
        ColumnPreparation,
        {
            "mean": Field("mean"),
            "effects": Field("effects"),
            "subtracts": Field("subtracts"),
            "explained": Field("explained"),
            "precision_factors": Field("mix"),
            "unique_variances": Field("unique"),
            "lowest_fill": Field("lowest"),
        },
    ),
    "regressors": Record(
        Regressors,
        {
            "confounds": Field("terms"),
            "mean": Field("mean"),
            "whitener": Field("whitener"),
        },
    ),
    "confound": Record(
        Terms,
        {
            "name": Field("name"),
            "levels": Field("levels"),
            "span": Field("span"),
            "knots": Field("knots"),
        },
    ),
    "grid": Record(
        Grid,
        {
            "dimensions": Field("dimensions"),
            "shape": Field("shape"),
            "coordinates": Field("coordinates"),
            "points": Field("points"),
            "row_dimension": Field("row_dimension"),
            "row_axis": Field("row_axis"),
        },
    ),
    "voters": Record(
        Voters,
        {
            "map": Field("projection"),
            "embedding": Field("points"),
            "class_numbers": Field("labels"),
            "n_classes": Field("n_classes"),
            "cleaner": Field("cleaner", None),
            "weights": Field("weights", None),
        },
    ),
    "cleaner": Record(
        Cleaner,
        {
            "bounds": Field("bounds"),
            "tail_units": Field("tail_units"),
            "medians": Field("medians"),
            "fills_gaps": Field("fills_gaps"),
            "units": Field("units", None),
            "precision": Field("precision", None),
        },
    ),
}

_EVERY_MODEL = {"solver": Field("solver_"), "view_names": Field("view_names_", UNSET)}
_MULTI_VIEW = _EVERY_MODEL | {
    "maps": Field("projections_"),
    "correlations": Field("correlations_"),
    "regression": Field("regression_"),
    "n_columns": Field("n_columns_"),
    "column_names": Field("column_names_"),
    "c": Field("c_", UNSET),
    "scale": Field("scale_", UNSET),
    "cv_correlations": Field("cv_correlations_", None),
    "preparation": Field("preparation_", None),
    "confound_names": Field("confound_names_in_", None),
    "grids": Field("grids_", None),
}
_KERNEL_MODEL = _MULTI_VIEW | {
    "gamma": Field("gamma_"),
    "kernel_residual": Field("kernel_residual_"),
    "landmarks": Field("landmarks_"),
    "n_passes": Field("n_passes_", UNSET),
}
_KTCCA = _KERNEL_MODEL | {
    "n_iter": Field("n_iter_"),
    "converged": Field("converged_"),
    "cp_fit": Field("cp_fit_"),
}
_MANIFOLD = _MULTI_VIEW | {
    "embedding": Field("embedding_"),
    "eigenvalues": Field("eigenvalues_"),
    "row_sizes": Field("row_sizes_", None),
}
_NCA = _EVERY_MODEL | {
    "components": Field("components_"),
    "n_iter": Field("n_iter_"),
    "objective_curve": Field("objective_curve_"),
    "effective_n_neighbors": Field("effective_n_neighbors_"),
    "n_features_in": Field("n_features_in_"),
    "feature_names_in": Field("feature_names_in_", UNSET),
    "feature_importances": Field("feature_importances_", UNSET),
    "alpha": Field("alpha_", UNSET),
    "bounds": Field("bounds_", UNSET),
    "cleaner": Field("cleaner_", None),
}
_NCA_CLASSIFIER = _NCA | {
    "classes": Field("classes_"),
    "voters": Field("voters_"),
    "vote": Field("vote_", "soft"),
}

# Each estimator's fitted attributes. Its parameters are all stored, under their public names.
ESTIMATORS: dict[str, tuple[type, Fields]] = {
    "KCCA": (KCCA, _KERNEL_MODEL),
    "KGCCA": (KGCCA, _KERNEL_MODEL),
    "KTCCA": (KTCCA, _KTCCA),
    "ManifoldCCA": (ManifoldCCA, _MANIFOLD),
    "NeighborhoodComponentsAnalysis": (NeighborhoodComponentsAnalysis, _NCA),
    "NCAClassifier": (NCAClassifier, _NCA_CLASSIFIER),
}
