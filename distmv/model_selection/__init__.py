"""Cross-validation, parameter search, significance and stability, for data of any size."""

from distmv.model_selection._bootstrap import BootstrapResult, bootstrap
from distmv.model_selection._permutation import PermutationResult, permutation_test
from distmv.model_selection._search import GridSearchCV, RandomizedSearchCV
from distmv.model_selection._validation import cross_val_score, cross_validate

__all__ = [
    "BootstrapResult",
    "GridSearchCV",
    "PermutationResult",
    "RandomizedSearchCV",
    "bootstrap",
    "cross_val_score",
    "cross_validate",
    "permutation_test",
]
