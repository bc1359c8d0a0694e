"""The formulas as they are written, on whole matrices."""

import numpy as np
import scipy.linalg
from sklearn.metrics import pairwise_kernels
from sklearn.preprocessing import KernelCenterer


def centred_kernels(train, test, metric="rbf", center=True, **params):
    """Each view's training kernel and test kernel, centred in feature space."""
    kernels = []
    for own, new in zip(train, test, strict=True):
        mean = own.mean(axis=0) if center else 0
        gram = pairwise_kernels(own - mean, metric=metric, **params)
        centerer = KernelCenterer().fit(gram)
        cross = pairwise_kernels(new - mean, own - mean, metric=metric, **params)
        kernels.append((centerer.transform(gram), centerer.transform(cross)))
    return kernels


def ranges(kernels):
    """The positive part of each kernel as eigenvalues and eigenvectors."""
    spectra = [np.linalg.eigh(gram) for gram, _ in kernels]
    return [(w[w > 1e-11 * w.max()], u[:, w > 1e-11 * w.max()]) for w, u in spectra]


def scores_of(kernels, duals):
    pairs = zip(kernels, duals, strict=True)
    return [cross @ dual / (gram @ dual).std(axis=0) for (gram, cross), dual in pairs]


def kcca(kernels, c, count):
    """A α = ρ B α, within each kernel's range, where B is definite."""
    spectra = ranges(kernels)
    cs = np.broadcast_to(c, len(kernels))
    roots = [u * np.sqrt(w) for w, u in spectra]  # K α, for α = U w^(-1/2) x
    between = np.block([[(a.T @ b) * (a is not b) for b in roots] for a in roots])
    within = np.concatenate([c + (1 - c) * w for c, (w, _) in zip(cs, spectra, strict=True)])
    vectors = scipy.linalg.eigh(between, np.diag(within))[1][:, ::-1][:, :count]
    parts = np.split(vectors, np.cumsum([len(w) for w, _ in spectra])[:-1])
    duals = [(u / np.sqrt(w)) @ x for (w, u), x in zip(spectra, parts, strict=True)]
    return scores_of(kernels, duals)


def smoothers(kernels, c):
    """K B⁻¹ K and B⁻¹ K for each view."""
    return [
        ((u * w / (c + (1 - c) * w)) @ u.T, (u / (c + (1 - c) * w)) @ u.T)
        for w, u in ranges(kernels)
    ]


def kgcca(kernels, c, count, view_weights):
    pairs = smoothers(kernels, c)
    q = sum(mu * smoother for mu, (smoother, _) in zip(view_weights, pairs, strict=True))
    shared = np.linalg.eigh(q)[1][:, ::-1][:, :count]
    return scores_of(kernels, [inverse @ shared for _, inverse in pairs])


def ktcca(kernels, c, count, starts=8):
    """The best of some random starts of ALS on the whole three-way tensor: fit, and scores."""
    spectra = ranges(kernels)
    whitened = [u * np.sqrt(w / (c + (1 - c) * w)) for w, u in spectra]
    tensor = np.einsum("ni,nj,nk->ijk", *whitened)
    rng, results = np.random.default_rng(0), []
    for _ in range(starts):
        factors = [rng.normal(size=(size, count)) for size in tensor.shape]
        for step in range(900):
            mode = step % 3
            a, b = factors[:mode] + factors[mode + 1 :]
            design = scipy.linalg.khatri_rao(a, b)
            unfolded = np.moveaxis(tensor, mode, 0).reshape(len(factors[mode]), -1)
            factors[mode] = np.linalg.lstsq(design, unfolded.T)[0].T
        error = tensor - np.einsum("ir,jr,kr->ijk", *factors)
        results.append(((tensor**2).sum() - (error**2).sum(), factors))
    fit, factors = max(results, key=lambda result: result[0])
    order = np.argsort(-np.prod([np.linalg.norm(f, axis=0) for f in factors], axis=0))
    duals = [
        (u / np.sqrt(w * (c + (1 - c) * w))) @ factor[:, order]
        for (w, u), factor in zip(spectra, factors, strict=True)
    ]
    return fit, scores_of(kernels, duals)


def cohort_scores(train, test, kernel, c, weights, sites, new_sites, generalised):
    """Explicit features, residuals by least squares, and one generalised eigenproblem."""
    present = np.array([~np.isnan(view[:, 0]) for view in train])
    design, new_design = (1.0 * (own[:, None] == np.unique(sites)) for own in (sites, new_sites))
    features, new_features, totals = [], [], []
    for rows, new, has_view in zip(train, test, present, strict=True):
        rows, root = np.nan_to_num(rows), np.sqrt(weights * has_view)[:, None]
        fit = np.linalg.lstsq(root * design, root * rows)[0]
        both = np.vstack([rows - design @ fit, new - new_design @ fit])
        options = {"gamma": 0.3} if kernel == "rbf" else {}
        values, vectors = np.linalg.eigh(pairwise_kernels(both, metric=kernel, **options))
        own, new = np.split(vectors * np.sqrt(values.clip(0)), [len(rows)])
        root = root * (present.sum(axis=0) > 1)[:, None]
        fit = np.linalg.lstsq(root * design, root * own)[0]
        features.append(root * (own - design @ fit))
        new_features.append(new - new_design @ fit)
        totals.append((root**2).sum())
    joint = np.hstack(features).T @ np.hstack(features)
    within = scipy.linalg.block_diag(*[own.T @ own for own in features])
    left = joint if generalised else joint - within
    vectors = scipy.linalg.eigh(left, (1 - c) * within + c * np.eye(len(joint)))[1][:, :-3:-1]
    parts = zip(np.split(vectors, len(train)), features, new_features, totals, strict=True)
    return [new @ w * np.sqrt(n) / np.linalg.norm(own @ w, axis=0) for w, own, new, n in parts]
