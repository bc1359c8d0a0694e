"""Tune KCCA on the halves of digits, test its components, and see which pixels they use."""

import numpy as np

from distmv.datasets import load_digit_halves
from distmv.metrics import loadings, retrieval_recall
from distmv.model_selection import GridSearchCV, permutation_test
from distmv.nonparametric import KCCA

views, digits = load_digit_halves()
# The test is valid only on rows that had no part in the tuning.
tuning, fresh = [view[::2] for view in views], [view[1::2] for view in views]

grid = {"c": [0.01, 0.1, 0.5], "gamma": [None, 0.1, 0.3], "scale": [False, True]}
search = GridSearchCV(KCCA(4, kernel="rbf"), grid)
search.fit(tuning)
print(f"Best {search.best_params_}, with a cross-validated score of {search.best_score_:.2f}")

for label, confounds in (("in all", None), ("beyond the digit's class", digits[1::2])):
    test = permutation_test(search.best_estimator_, fresh, confounds=confounds)
    print(f"Shared {label}: correlations {test.correlations.round(2)}, p-values {test.pvalues}")

scores = search.transform(fresh)
print(f"Halves whose partner is among their 10 nearest: {retrieval_recall(scores, 10):.0%}")
strongest = np.abs(loadings(fresh, scores)[0]).argmax(axis=0)
print(
    "Each component's strongest left pixel (row, column):", [divmod(int(p), 4) for p in strongest]
)
