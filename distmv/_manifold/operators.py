"""Sparse operators whose lowest eigenvectors are the smooth functions on a neighbour graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._linalg.sparse import listed_matrix
from distmv._utils.arrays import Array


@dataclass(frozen=True)
class GraphOperator:
    """A semidefinite M, given whole or as `factorᵀ factor`, with M √degrees = 0."""

    matrix: Any
    is_factor: bool
    degrees: Array

    def whole(self) -> Any:
        return (self.matrix.T @ self.matrix).tocsr() if self.is_factor else self.matrix


def barycentric_weights(grams: Array, regularisation: float) -> Array:
    """The weights, summing to 1, that best rebuild each row from its neighbours."""
    traces = np.einsum("nkk->n", grams)
    scaled = grams / np.where(traces > 0, traces, 1)[:, None, None]
    scaled += regularisation * np.eye(grams.shape[1])
    weights = np.linalg.solve(scaled, np.ones((*grams.shape[:2], 1)))[..., 0]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def tangent_coordinates(grams: Array, dimension: int) -> Array:
    """Each neighbourhood's leading principal coordinates, orthonormal: (n, k, dimension)."""
    centred = grams - grams.mean(axis=1, keepdims=True)
    centred -= centred.mean(axis=2, keepdims=True)
    # Pushing the constant vector below zero keeps it out where a neighbourhood is too flat.
    centred -= np.einsum("nkk->n", centred)[:, None, None]
    return np.asarray(np.linalg.eigh(centred)[1][:, :, -dimension:])


def laplacian(neighbors: Array) -> GraphOperator:
    """An edge weighs 1 if both its ends chose it, else 1/2."""
    chosen = listed_matrix(neighbors, 0.5)
    return normalised_laplacian(chosen + chosen.T)


def normalised_laplacian(affinity: Any) -> GraphOperator:
    """I - D^(-1/2) W D^(-1/2), for a symmetric W with an empty diagonal."""
    degrees = affinity.sum(axis=1)
    inverse_root = sp.diags_array(degrees**-0.5)
    matrix = sp.eye_array(len(degrees)) - inverse_root @ affinity @ inverse_root
    return GraphOperator(matrix.tocsr(), False, degrees)


def reconstruction(neighbors: Array, weights: Array) -> GraphOperator:
    """LLE's (I - W)ᵀ(I - W)."""
    factor = sp.eye_array(len(neighbors), format="csr") - listed_matrix(neighbors, weights)
    return GraphOperator(factor, True, np.ones(len(neighbors)))


def alignment(neighbors: Array, weights: Array, tangents: Array) -> GraphOperator:
    """The sum over neighbourhoods of the projection off the functions that are affine on them."""
    n_rows, count = neighbors.shape
    affine = np.concatenate([np.full((n_rows, count, 1), count**-0.5), tangents], axis=2)
    rows = np.repeat(neighbors, affine.shape[2], axis=0)
    bases = listed_matrix(rows, affine.transpose(0, 2, 1).reshape(-1, count), n_rows)
    memberships = np.bincount(neighbors.ravel(), minlength=n_rows).astype(np.float64)
    # A row in no neighbourhood would be free to take any value, so it is tied to its own.
    ties = reconstruction(neighbors, weights).matrix[memberships == 0]
    matrix = sp.diags_array(memberships) - bases.T @ bases + ties.T @ ties
    return GraphOperator(matrix.tocsr(), False, np.ones(n_rows))
