"""Cross-validation, parameter search and significance, for data of any size."""

from distmv.model_selection._permutation import PermutationResult, permutation_test
from distmv.model_selection._search import GridSearchCV, RandomizedSearchCV, cross_val_score

__all__ = [
    "GridSearchCV",
    "PermutationResult",
    "RandomizedSearchCV",
    "cross_val_score",
    "permutation_test",
]
