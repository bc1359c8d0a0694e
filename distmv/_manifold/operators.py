"""Sparse operators whose lowest eigenvectors are the smooth functions on a neighbour graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._linalg.sparse import listed_matrix
from distmv._utils.arrays import Array
from distmv._utils.jit import compiled


@dataclass(frozen=True)
class GraphOperator:
    """A semidefinite M, given whole or as `factorᵀ factor`, with M √degrees = 0."""

    matrix: Any
    is_factor: bool
    degrees: Array

    def whole(self) -> Any:
        return self.matrix.T.tocsr() @ self.matrix if self.is_factor else self.matrix


def laplacian(neighbors: Array) -> GraphOperator:
    """An edge weighs 1 if both its ends chose it, else 1/2."""
    chosen = listed_matrix(neighbors, 0.5)
    return normalised_laplacian(chosen + chosen.T)


def normalised_laplacian(affinity: Any) -> GraphOperator:
    """I - D^(-1/2) W D^(-1/2), for a symmetric W with an empty diagonal."""
    degrees = affinity.sum(axis=1)
    scaled, inverse_roots = affinity.copy(), degrees**-0.5
    scaled.data *= np.repeat(inverse_roots, np.diff(scaled.indptr)) * inverse_roots[scaled.indices]
    return GraphOperator(sp.eye_array(len(degrees), format="csr") - scaled, False, degrees)


def reconstruction(neighbors: Array, weights: Array) -> GraphOperator:
    """LLE's (I - W)ᵀ(I - W)."""
    factor = sp.eye_array(len(neighbors), format="csr") - listed_matrix(neighbors, weights)
    return GraphOperator(factor, True, np.ones(len(neighbors)))


def alignment(neighbors: Array, weights: Array, tangents: Array) -> GraphOperator:
    """The sum over neighbourhoods of the projection off the functions that are affine on them."""
    n_rows, count = neighbors.shape
    members = listed_matrix(neighbors, np.arange(neighbors.size).reshape(n_rows, count)).tocsc()
    values, columns, pointers = _sum_of_projections(
        neighbors, tangents, members.indptr, members.data
    )
    pointers = pointers.astype(sp.get_index_dtype(maxval=len(values)))
    matrix = sp.csr_array((values, columns, pointers), shape=(n_rows, n_rows))
    # A row in no neighbourhood would be free to take any value, so it is tied to its own.
    if len(free := np.flatnonzero(np.diff(members.indptr) == 0)):
        tied = np.column_stack([free, neighbors[free]])
        ties = listed_matrix(tied, np.column_stack([np.ones(len(free)), -weights[free]]), n_rows)
        matrix = matrix + ties.T.tocsr() @ ties
    return GraphOperator(matrix, False, np.ones(n_rows))


@compiled
def _sum_of_projections(
    neighbors: Array, tangents: Array, starts: Array, memberships: Array
) -> tuple[Array, Array, Array]:
    """The arrays of a CSR matrix. `memberships` has each row's places in the flat `neighbors`."""
    n_rows, count = neighbors.shape
    values, columns = np.empty(4 * neighbors.size), np.empty(4 * neighbors.size, np.int32)
    pointers, end = np.zeros(n_rows + 1, np.int64), np.uint64(0)
    sums, seen = np.zeros(n_rows), np.full(n_rows, -1, np.int32)
    for row in range(n_rows):
        if end + n_rows >= len(values):
            values, columns = np.concatenate((values, values)), np.concatenate((columns, columns))
        for place in range(starts[row], starts[row + 1]):
            i, own = divmod(memberships[place], count)
            for a in range(count):
                entry, column = (a == own) - 1 / count, np.uint64(neighbors[i, a])
                for d in range(tangents.shape[1]):
                    entry -= tangents[i, d, np.uint64(own)] * tangents[i, d, a]
                sums[column] += entry
                columns[end] = column
                end += np.uint64(seen[column] != row)
                seen[column] = row
        for place in range(pointers[row], np.int64(end)):
            values[place], sums[columns[place]] = sums[columns[place]], 0
        pointers[row + 1] = end
    return values[: pointers[-1]], columns[: pointers[-1]], pointers
