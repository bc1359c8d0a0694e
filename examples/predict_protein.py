"""Embed tumours that lack a protein assay, and predict it from their RNA.

The data is `breast.TCGA` of the R package mixOmics, from The Cancer Genome Atlas. Pass an .npz
file with its arrays mrna_train, mirna_train, protein_train, y_train, mrna_test, mirna_test and
y_test. With no file, generated views stand in for it.
"""

import sys

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from distmv.datasets import make_shared_signal
from distmv.nonparametric import KGCCA

ASSAYS = ("mrna", "mirna", "protein")


def generated() -> dict[str, np.ndarray]:
    views, signal = make_shared_signal(220, 100, n_views=3)
    arrays = dict(zip((*ASSAYS, "y"), map(np.asarray, [*views, signal[:, 0] > 0]), strict=True))
    parts = {"train": slice(150), "test": slice(150, None)}
    return {f"{name}_{part}": arrays[name][parts[part]] for name in arrays for part in parts}


data = np.load(sys.argv[1]) if len(sys.argv) > 1 else generated()
train = [data[f"{assay}_train"] for assay in ASSAYS]
test = [data["mrna_test"], data["mirna_test"], None]
model = KGCCA(latent_dimensions=10, kernel="rbf", scale=True)

# The test rows have no protein to compare with, so the prediction is checked on training rows.
model.fit([view[::2] for view in train])
predicted, measured = model.predict([train[0][1::2], train[1][1::2], None])[2], train[2][1::2]
explained = 1 - ((measured - predicted) ** 2).mean() / measured.var(axis=0).mean()
print(f"Protein variance explained on held-out rows: {explained:.2f}")

model.fit(train)
known, new = (np.mean(model.transform(views)[:2], axis=0) for views in (train, test))
accuracy = KNeighborsClassifier().fit(known, data["y_train"]).score(new, data["y_test"])
print(f"Subtype accuracy of the embedded test rows: {accuracy:.2f}")
print("Predicted protein of the test rows has shape", model.predict(test)[2].shape)
