"""NCA's accuracy on clean and untidy tables, on images, and among many small classes."""

import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.data import Inputs
from benchmarks.harness import Result, benchmark, measure, run
from benchmarks.suites.nca.common import LIBRARIES, accuracy, estimator, fit_and_classify, split


def tables(inputs: Inputs) -> dict:
    names = ("letter", "satellite", "vehicle", "ionosphere", "skin")
    found = {name: (inputs.load(name)["X"], inputs.load(name)["y"]) for name in names}
    mfeat, tumours = inputs.load("mfeat"), inputs.load("breast_tcga")
    found |= {f"mfeat {view}": (mfeat[view], mfeat["y"]) for view in ("fou", "kar", "zer", "mor")}
    return found | {"breast_tcga mrna": (tumours["mrna_train"], tumours["y_train"])}


def show_by_table(inputs: Inputs, titles: list[str], accuracies) -> None:
    """The mean of `accuracies(splitter, rng)` over 3 splits of each table, and over the tables."""
    print(" " * 18 + "".join(f"{title:>14}" for title in titles))
    rows, seeds = [], range(inputs.size(3, least=1))
    for name, (X, y) in tables(inputs).items():
        n_train = min(2 * len(X) // 3, inputs.size(1500, least=40))
        with warnings.catch_warnings(action="ignore"):
            found = [accuracies(partial(split, X, y, n_train, seed), seed) for seed in seeds]
        rows.append(100 * np.mean(found, axis=0))
        print(f"{name:<18}" + "".join(f"{value:14.2f}" for value in rows[-1]), flush=True)
    print(f"{'mean':<18}" + "".join(f"{value:14.2f}" for value in np.mean(rows, axis=0)))


def of_clean(parts, seed: int) -> list[float]:
    cases = zip((*LIBRARIES, LIBRARIES[1]), (parts(), parts(), parts(True)), strict=True)
    return [accuracy(estimator(name).fit(*case[0]), *case, 3) for name, case in cases]


@benchmark
def nca_accuracy(inputs: Inputs) -> None:
    """held-out 3-NN accuracy, over 3 splits that train on two thirds, at most 1,500 rows"""
    show_by_table(inputs, ["distmv, raw", "sklearn, raw", "standardised"], of_clean)


def with_outliers(X, rng):
    """One cell in a hundred is moved by 30 to 1,000 of its column's deviations."""
    moves = rng.choice([-1, 1], X.shape) * 10 ** rng.uniform(1.5, 3, X.shape) * X.std(axis=0)
    return X + moves * (rng.random(X.shape) < 0.01)


SPOILERS = {
    "clean": lambda X, rng: X,
    "skewed": lambda X, rng: np.c_[X, rng.lognormal(0, 2, (len(X), 10))],
    "200 of noise": lambda X, rng: np.c_[X, rng.normal(size=(len(X), 200))],
    "outliers": with_outliers,
}


def of_untidy(parts, seed: int) -> list[float]:
    from distmv.neighbors import NCAClassifier

    ((X, y), (new, truth)), rng = parts(), np.random.default_rng([seed, 1])
    return [
        NCAClassifier().fit(spoil(X, rng), y).score(spoil(new, rng), truth)
        for spoil in SPOILERS.values()
    ]


@benchmark
def nca_untidy(inputs: Inputs) -> None:
    """a default classifier on the same splits, whose training and test rows are both spoilt"""
    show_by_table(inputs, list(SPOILERS), of_untidy)


def of_wrong_labels(parts, seed: int) -> list[float]:
    from distmv.neighbors import NCAClassifier

    ((X, y), test), (scaled, scaled_test) = parts(), parts(True)
    rng, (classes, numbers) = np.random.default_rng([seed, 1]), np.unique(y, return_inverse=True)
    moves = rng.integers(1, len(classes), len(y)) * (rng.random(len(y)) < 0.3)
    train = scaled[0], (wrong := classes[(numbers + moves) % len(classes)])
    peer = partial(accuracy, estimator("scikit-learn").fit(*train), train, scaled_test)
    return [NCAClassifier().fit(X, wrong).score(*test), peer(5), peer(15)]


@benchmark
def nca_wrong_labels(inputs: Inputs) -> None:
    """30% of training labels are another class's; the peer's NCA has standardised columns"""
    show_by_table(inputs, ["distmv", "sklearn, 5", "sklearn, 15"], of_wrong_labels)


def on_mnist(inputs: Inputs, library: str, n_rows: int) -> Result:
    from distmv.neighbors import NCAClassifier

    mnist = inputs.load("mnist")
    order = np.argsort(mnist["y_train"][:n_rows], kind="stable")
    train, test = ((mnist[f"X_{part}"] / 255, mnist[f"y_{part}"]) for part in ("train", "test"))
    model = NCAClassifier(32) if library == "distmv" else estimator(library, 32)
    result = fit_and_classify(model, (train[0][order], train[1][order]), test, 5)
    own = {"own_vote": model.score(*test)} if library == "distmv" else {}
    return result.scored(accuracy=accuracy(model, train, test, 5), **own)


@benchmark
def nca_mnist(inputs: Inputs) -> None:
    """784 → 32, rows sorted by class; 5-NN test accuracy among all training rows"""
    sizes = inputs.size(60_000), inputs.size(5000)
    for name, size in zip(LIBRARIES, sizes, strict=True):
        run(f"{name}, {size} rows", on_mnist, inputs, name, size)


def embeddings(kind: str, n_classes: int, seed: int):
    """Five rows for each class, of 256 columns. Classes differ in 32 hidden directions."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])
    rotation, y = np.linalg.qr(fixed.normal(size=(256, 256)))[0], np.arange(5 * n_classes) // 5
    centres = np.zeros((n_classes, 256))
    centres[:, :32] = rng.normal(size=(n_classes, 32))
    if kind == "in families":  # which lie far apart in 24 others, as breeds do within species
        centres[:, 32:56] = fixed.normal(0, 5, (20, 24))[rng.integers(20, size=n_classes)]
    X = centres[y] + rng.normal(size=(len(y), 256)) * np.repeat([0.7, 2], [32, 224])
    return (X @ rotation).astype(np.float32), y


def learner(name: str):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    if name == "distmv":
        return estimator(name, 32)
    if name == "LDA":
        return LinearDiscriminantAnalysis(n_components=32)
    import metric_learn

    return getattr(metric_learn, name)(n_components=32)


def retrieval(inputs: Inputs, kind: str, name: str) -> Result:
    from sklearn.neighbors import NearestNeighbors

    model = learner(name)
    X, y = embeddings(kind, inputs.size(10_000, least=60), 0)
    result = measure(partial(model.fit, X, y), most=1)
    new, truth = embeddings(kind, inputs.size(2000, least=60), 1)
    nearest = NearestNeighbors(n_neighbors=1).fit(np.real(model.transform(new))).kneighbors()[1]
    return result.scored(recall=np.mean(truth[nearest[:, 0]] == truth))


def show_retrieval(inputs: Inputs, names: tuple[str, ...]) -> None:
    for kind in ("Gaussian", "in families"):
        for name in names:
            run(f"{kind}, {name}", retrieval, inputs, kind, name)


@benchmark
def nca_retrieval(inputs: Inputs) -> None:
    """10,000 classes, 256 → 32; among 2,000 new ones, how often the nearest row is a classmate"""
    show_retrieval(inputs, ("distmv", "LDA"))


@benchmark
def metric_learn_retrieval(inputs: Inputs) -> None:
    """the same by metric-learn 0.7, which needs an environment with scikit-learn 1.7"""
    if find_spec("metric_learn") is None:
        print("skipped: metric-learn is not installed")
    else:
        show_retrieval(inputs, ("LFDA", "RCA"))
