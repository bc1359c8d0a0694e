"""Classification by stochastic neighbours."""

import re
from operator import add
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from distmv._blocks.runner import map_rows, reduce_rows
from distmv._data.study import Study
from distmv._data.views import View
from distmv._estimators.docstrings import fill_docstring
from distmv._linalg.columns import Scaling
from distmv._nca.votes import Voters
from distmv._utils.arrays import Array
from distmv.neighbors._nca import (
    NCA_ATTRIBUTES,
    NCA_PARAMETERS,
    NCA_REFERENCES,
    TABLE,
    NeighborhoodComponentsAnalysis,
)


@fill_docstring(parameters=NCA_PARAMETERS, attributes=NCA_ATTRIBUTES, references=NCA_REFERENCES)
class NCAClassifier(ClassifierMixin, NeighborhoodComponentsAnalysis):  # type: ignore[misc]
    """A nearest-neighbour classifier that learns its own distance.

    The fit is neighbourhood components analysis (NCA) [1]_. It learns a linear map `A` under which
    a row's nearest neighbours tend to share its class. To classify a new row x, every training row
    xⱼ then votes for its own class with weight `exp(-‖A x - A xⱼ‖²)`. There is no number of voters
    to choose, and the columns need no scaling.

    Call `fit` with a table and its labels, then `predict`, `predict_proba` or `score` on new rows.
    `transform` gives the mapped rows. The data may be larger than memory if it is a Dask or Zarr
    array. The model keeps the mapped training rows, and a prediction takes time in proportion to
    their number.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $attributes
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted. The columns of `predict_proba` are in this order.
    voters_ : object
        The mapped training rows and their labels, held lazily if they were given lazily. Its class
        is private.

    See Also
    --------
    NeighborhoodComponentsAnalysis : Learns the map alone, and keeps no rows.

    References
    ----------
    $references

    Examples
    --------
    Train on every other wine, and test on the rest.

    >>> from sklearn.datasets import load_wine
    >>> from distmv.neighbors import NCAClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = NCAClassifier(2).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.97
    >>> model.predict(X[[1, 101, 171]]), y[[1, 101, 171]]
    (array([0, 1, 2]), array([0, 1, 2]))
    """

    def _keep_rows(self, view: View, labels: View, classes: Array, mean: Array) -> None:
        self.classes_ = classes
        centred = self._projection(Scaling(mean, np.ones(len(mean))))
        self.voters_ = Voters.of(self.cleaner_, centred, view, labels, classes)

    @fill_docstring(X=TABLE)
    def predict_proba(self, X: Any) -> Any:
        """Estimate the probability of each class, as its share of the training rows' vote.

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows, n_classes)
            Each row sums to 1, and the columns follow `classes_`. It is lazy if `X` is.
        """
        view = self._new_view(X)
        return view.with_ids(self.voters_.probabilities(view))

    @fill_docstring(X=TABLE)
    def predict(self, X: Any) -> Any:
        """Give each row the class that has the largest share of the vote.

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows,)
            One of `classes_` for each row. It is lazy if `X` is.
        """
        view = self._new_view(X)
        winners, classes = self.voters_.winners(view), self.classes_
        return view.with_ids(
            map_rows(_named, [winners], classes, row_shape=(), dtype=classes.dtype)
        )

    @fill_docstring(X=TABLE)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy of `predict`.

        Parameters
        ----------
        $X
        y : array-like of shape (n_rows,)
            The true class of each row.
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts. None counts them equally.

        Returns
        -------
        float
            The share of rows that are classified correctly, from 0 to 1.
        """
        study = Study.of_labelled(X, y, sample_weight=sample_weight)
        sources = [self.predict(study.views[0]), *study.sources[1:]]
        right, total = reduce_rows(_count_right, add, sources, self.classes_)
        return float(right / total)


def _named(classes: Array, blocks: list[Array], rows: slice) -> Array:
    return np.asarray(classes[blocks[0]])


def _count_right(classes: Array, blocks: list[Array], rows: slice) -> Array:
    predicted, truth, *given = blocks
    if len(truth) and isinstance(truth[0], str) != isinstance(predicted[0], str):
        raise ValueError(
            f"y has labels such as {truth[:1].tolist()[0]!r}, but the classes are such as "
            f"{predicted[:1].tolist()[0]!r}. Both must be text, or both numbers."
        )
    if len(truth) and isinstance(truth[0], str):
        truth = _respelled(truth, classes)
    weights = given[0] if given else np.ones(len(truth))
    return np.array([weights[truth == predicted].sum(), weights.sum()])


def _respelled(labels: Array, classes: Array) -> Array:
    """Text labels, where "1.0" stands for a class "1", or the reverse: tables have both."""

    def plain(label: str) -> str:
        return re.sub(r"^(-?\d+)\.0+$", r"\1", label)

    names = classes.tolist()
    spellings = {plain(name): name for name in names} | {name: name for name in names}
    found, places = np.unique(np.array(labels.tolist()), return_inverse=True)
    known = [spellings.get(label) or spellings.get(plain(label), label) for label in found.tolist()]
    return np.asarray(np.array(known)[places])
