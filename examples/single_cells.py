"""Relate the RNA and the surface proteins of single cells, from a MuData.

Pass an .h5mu file with counts in the modalities "rna" and "adt". With no file, generated cells
stand in for it, of which a tenth lack the proteins.
"""

import sys

import mudata
import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from distmv.metrics import loadings
from distmv.model_selection import cross_val_score
from distmv.nonparametric import KCCA


def generated() -> mudata.MuData:
    rng = np.random.default_rng(0)
    states, modalities = rng.normal(size=(1000, 2)), {}
    for name, width, level in (("rna", 300, -1.5), ("adt", 20, 2)):
        rates = np.exp(level + 0.4 * states @ rng.normal(size=(2, width)))
        modalities[name] = own = AnnData(sp.csr_matrix(rng.poisson(rates), dtype=np.float32))
        own.obs_names = [f"cell{i}" for i in range(len(states))]
        own.var_names = [f"{name}{i}" for i in range(width)]
    modalities["adt"] = modalities["adt"][rng.permutation(1000)[:900]].copy()
    return mudata.MuData(modalities)


cells = mudata.read_h5mu(sys.argv[1]) if len(sys.argv) > 1 else generated()
for modality in cells.mod.values():
    modality.X = np.log1p(modality.X)

model = KCCA(2, missing="allow")
print(f"Held-out correlation: {cross_val_score(model, cells).mean():.2f}")

scores = model.fit_transform(cells)  # a frame for each modality, with the cells' IDs
cells.obsm["X_cca"] = scores["rna"]

proteins = {"adt": cells["adt"]}
first = loadings(proteins, model.transform(proteins))["adt"][0]
print(f"The first component follows {first.abs().idxmax()} most, at {first.abs().max():.2f}")

estimated = model.predict(cells)["adt"].drop(cells["adt"].obs_names)
print(f"Estimated {estimated.shape[1]} proteins for {len(estimated)} cells that lack them")
