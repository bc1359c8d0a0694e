"""Write the files of a simulated study, for the manual's tutorial and its command-line page.

A hidden process raises the first three genes and the first three proteins, and decides the subtype.
Age and site affect every column. Each subject gave two samples.
"""

import numpy as np
import pandas as pd

N_SAMPLES, N_NEW = 240, 40

rng = np.random.default_rng(0)
ids = pd.Index([f"s{row}" for row in range(N_SAMPLES)], name="sample")
subject = np.arange(N_SAMPLES) // 2
age, site = rng.integers(20, 80, N_SAMPLES)[subject], rng.integers(2, size=N_SAMPLES)[subject]
hidden = 0.8 * rng.normal(size=N_SAMPLES)[subject] + 0.6 * rng.normal(size=N_SAMPLES)


def assay(prefix: str, width: int) -> pd.DataFrame:
    values = rng.normal(size=(N_SAMPLES, width)) + 1.5 * np.outer(hidden, np.arange(width) < 3)
    values += np.outer(age / 15, rng.normal(size=width)) + np.outer(site, rng.normal(size=width))
    return pd.DataFrame(values.round(3), ids).add_prefix(prefix)


rna, protein = assay("gene", 20), assay("protein", 8)
clinic = pd.DataFrame(
    {"subject": subject, "age": age, "site": np.take(["Lund", "Oslo"], site)}, ids
)
clinic["subtype"] = np.where(hidden > 0, "luminal", "basal")

rna[:-N_NEW].T.to_csv("rna.tsv", sep="\t", index_label="gene")
patchy = protein.mask(rng.random(protein.shape) < 0.02)
patchy[:-N_NEW].sample(frac=0.9, random_state=0).to_csv("protein.csv", na_rep="NA")
clinic.to_csv("clinic.csv")
rna[-N_NEW:].join(clinic[["age", "site"]]).to_csv("new.csv")
