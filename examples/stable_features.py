"""From a cohort's files to a table of the features that its assays share.

Age and site affect both assays, a quarter of the subjects lack the protein assay, and some cells
are empty. The files are generated, and only genes 0 to 4 and proteins 0 to 2 carry a shared signal.
"""

import numpy as np
import pandas as pd

import distmv
from distmv.model_selection import bootstrap, permutation_test
from distmv.nonparametric import KCCA
from distmv.plotting import plot_intervals


def write_files(n_subjects: int = 400) -> None:
    rng, ids = np.random.default_rng(0), pd.Index([f"s{i}" for i in range(n_subjects)], name="id")
    age, site = rng.uniform(20, 80, n_subjects), rng.integers(3, size=n_subjects)
    pd.DataFrame({"age": age, "site": np.take(["Lund", "Oslo", "Turku"], site)}, ids).to_csv(
        "clinic.csv"
    )
    signal = rng.normal(size=(n_subjects, 1))
    for name, width, n_carriers, share in (("gene", 30, 5, 1), ("protein", 12, 3, 0.75)):
        values = rng.normal(size=(n_subjects, width)) + signal * (np.arange(width) < n_carriers)
        values += np.outer(age / 20, rng.normal(size=width)) + rng.normal(size=(3, width))[site]
        values[rng.random(values.shape) < 0.03] = np.nan
        table = pd.DataFrame(values, ids).add_prefix(name)
        table.sample(frac=share, random_state=0).to_csv(f"{name}.csv")


write_files()
stores, options = ["gene.zarr", "protein.zarr"], {"missing": "allow", "overwrite": True}
distmv.import_files(
    stores[0], {"gene": "gene.csv"}, id_column="id", metadata="clinic.csv", **options
)
distmv.import_files(stores[1], {"protein": "protein.csv"}, id_column="id", **options)
views = dict(zip(["gene", "protein"], distmv.open_views(stores, join="outer"), strict=True))
clinic = distmv.open_metadata(stores, ["age", "site"], join="outer")

model = KCCA(latent_dimensions=2, missing="allow")
test = permutation_test(model, views, confounds=clinic)
print("Held-out correlations:", test.correlations.round(2), "p-values:", test.pvalues)

# Each interval is for one feature, so among 42 features a 95% level would flag two by chance.
result = bootstrap(model, views, confounds=clinic, confidence=0.99)
parts = {"loading": result.loadings, "low": result.low, "high": result.high}
table = pd.concat({name: pd.concat(part).stack() for name, part in parts.items()}, axis=1)
table = table.rename_axis(["view", "feature", "component"]).reset_index()
# Loadings mean nothing in a component that is no more than chance.
is_real = test.pvalues[table["component"]] <= 0.05
stable = table[is_real & ((table["low"] > 0) | (table["high"] < 0))]
stable.to_csv("stable_features.csv", index=False)
print(stable.round(2).to_string(index=False))
plot_intervals(result, "gene", top=12).figure.savefig("stable_features.png")
