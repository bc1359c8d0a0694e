"""Two rolled-up sheets share one coordinate. Graphs find it, and so does a geodesic kernel."""

import warnings

import dask
from scipy.stats import spearmanr

from distmv.datasets import make_swiss_rolls
from distmv.kernels import geodesic_kernel
from distmv.nonparametric import KCCA, ManifoldCCA

views, position = dask.compute(*make_swiss_rolls(1500))
train, test = [view[:1000] for view in views], [view[1000:] for view in views]


def report(name: str, scores: list) -> None:
    found = abs(spearmanr(scores[0][:, 0], position[1000:]).statistic)
    print(f"{name}: held-out rank correlation with the shared coordinate {found:.3f}")


report("ManifoldCCA", ManifoldCCA().fit(train).transform(test))

# Isomap-style KCCA. Geodesic kernels are always a little indefinite, and KCCA says so.
warnings.filterwarnings("ignore", ".* is indefinite")
model = KCCA(kernel="precomputed", c=0.99999).fit([geodesic_kernel(view) for view in train])
kernels = [geodesic_kernel(own, queries=new) for own, new in zip(train, test, strict=True)]
report("Geodesic KCCA", dask.compute(*model.transform(kernels)))
