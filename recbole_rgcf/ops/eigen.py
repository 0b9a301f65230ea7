"""Leading eigenvectors of a sparse matrix's Gram matrix."""

import torch
from torch import Tensor

from recbole_rgcf.ops.dense import apply_linear
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import check_deadline

OVERSAMPLING = 16
_MIN_RELATIVE_EIGENVALUE = 1e-6  # smaller directions are float32 rounding errors


def _orthonormalize_columns(vectors: Tensor) -> Tensor:
    """Return a basis of the columns' span, by two matrix products, which are faster than QR."""
    eigenvalues, rotation = torch.linalg.eigh((vectors.T @ vectors).double())
    is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    return apply_linear(vectors, (rotation[:, is_kept] * eigenvalues[is_kept].rsqrt()).T.float())


def find_leading_eigenvectors(
    matrix: SparseMatrix, count: int, iteration_count: int
) -> tuple[Tensor, Tensor]:
    """Approximate the leading eigenpairs of matrix' matrix by randomized subspace iteration.

    Args:
        matrix: (rows, columns).
        count: The most eigenpairs; a matrix of lower numerical rank gives fewer.
        iteration_count: The number of products with matrix' matrix.

    Returns:
        The eigenvalues in ascending order, and the orthonormal eigenvectors as columns.
    """
    width = min(count + OVERSAMPLING, matrix.column_count)
    basis = torch.randn(matrix.column_count, width).to(matrix.values.device)
    for _ in range(iteration_count):
        check_deadline()
        basis = _orthonormalize_columns(matrix.T.matmul(matrix.matmul(basis)))
    image = matrix.matmul(basis)
    eigenvalues, rotation = torch.linalg.eigh(image.T @ image)
    return eigenvalues[-count:], apply_linear(basis, rotation[:, -count:].T)
