"""Learn a metric in which nearest neighbours classify well, from lazy rows."""

from sklearn.neighbors import KNeighborsClassifier

from distmv.datasets import make_hidden_classes
from distmv.neighbors import NCAClassifier

X, y = make_hidden_classes(8000, noise=0.3)
model = NCAClassifier(n_components=5).fit(X[:6000], y[:6000])

plain = KNeighborsClassifier().fit(X[:6000].compute(), y[:6000].compute())
print(
    f"Accuracy by Euclidean neighbours: {plain.score(X[6000:].compute(), y[6000:].compute()):.2f}"
)
print(f"Accuracy in the learned metric: {model.score(X[6000:], y[6000:]):.2f}")
print(f"Effective neighbours: {model.effective_n_neighbors_:.0f}")
