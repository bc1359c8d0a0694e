"""Classification by stochastic neighbours."""

import re
from collections.abc import Callable
from operator import add
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from distmv._blocks.runner import map_rows, reduce_rows
from distmv._data.study import Study
from distmv._estimators.docstrings import fill_docstring
from distmv._nca.ascent import AscentState
from distmv._nca.fit import NCAFit
from distmv._utils.arrays import Array
from distmv._utils.limits import MOST_NEIGHBORS, within_limit
from distmv._utils.parameters import choice, integer
from distmv.neighbors._docstrings import NCA_ATTRIBUTES, NCA_PARAMETERS, NCA_REFERENCES, TABLE
from distmv.neighbors._nca import NeighborhoodComponentsAnalysis


@fill_docstring(parameters=NCA_PARAMETERS, attributes=NCA_ATTRIBUTES, references=NCA_REFERENCES)
class NCAClassifier(ClassifierMixin, NeighborhoodComponentsAnalysis):  # type: ignore[misc]
    """A nearest-neighbour classifier that learns its own distance.

    The fit is neighbourhood components analysis (NCA) [1]_. It learns a linear map `A` under which
    a row's nearest neighbours tend to share its class. The training rows that are near a new row
    under that map then vote on its class. The columns need no scaling, and held-out rows choose
    the penalty, the columns and the number of voters.

    Call `fit` with a table and its labels, then `predict`, `predict_proba` or `score` on new rows.
    `transform` gives the mapped rows. The data may be larger than memory if it is a Dask or Zarr
    array. The model keeps the mapped training rows, and finds the nearest through an index.

    Parameters
    ----------
    $parameters
    vote : int, "soft" or "auto", default="auto"
        Which training rows vote. A number is that many nearest rows. "soft" is all of them, each
        with the weight `exp(-‖A x - A xⱼ‖²)`, which takes time in proportion to their number.
        "auto" is chosen by held-out rows, and is never "soft" for more than 20,000 rows.

    Attributes
    ----------
    $attributes
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted. The columns of `predict_proba` are in this order.
    vote_ : int or "soft"
        The vote that `predict` uses.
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
    0.96
    >>> model.predict(X[[1, 101, 171]]), y[[1, 101, 171]]
    (array([0, 1, 2]), array([0, 1, 2]))
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: str | Array = "auto",
        warm_start: bool = False,
        max_iter: int = 50,
        tol: float = 1e-5,
        callback: Callable[[Array, int], Any] | None = None,
        verbose: int = 0,
        random_state: Any = 0,
        objective: str = "l1",
        optimizer: str = "lbfgs",
        solver: str = "auto",
        n_neighbors: int | str = "auto",
        alpha: float | str = "auto",
        select: bool | str = "auto",
        class_weight: Any = None,
        missing: str = "error",
        vote: int | str = "auto",
    ) -> None:
        super().__init__(
            n_components=n_components,
            init=init,
            warm_start=warm_start,
            max_iter=max_iter,
            tol=tol,
            callback=callback,
            verbose=verbose,
            random_state=random_state,
            objective=objective,
            optimizer=optimizer,
            solver=solver,
            n_neighbors=n_neighbors,
            alpha=alpha,
            select=select,
            class_weight=class_weight,
            missing=missing,
        )
        self.vote = vote

    def _options(self) -> dict[str, Any]:
        if isinstance(self.vote, str):
            choice("vote", self.vote, ("auto", "soft"))
        else:
            within_limit("vote", integer("vote", self.vote), MOST_NEIGHBORS)
        return super()._options()

    def _keep_rows(self, fit: NCAFit, ascent: AscentState) -> None:
        self.classes_ = fit.table.classes
        self.voters_ = fit.voters(ascent)
        self._detach()  # before the voters are asked, so that lazy rows are mapped only once
        vote = (
            self.vote if isinstance(self.vote, str) else min(int(self.vote), fit.table.view.n_rows)
        )
        self.vote_ = fit.best_vote(self.voters_, ascent) if vote == "auto" else vote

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
        return view.with_ids(self.voters_.probabilities(view, self.vote_))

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
        winners, classes = self.voters_.winners(view, self.vote_), self.classes_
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
