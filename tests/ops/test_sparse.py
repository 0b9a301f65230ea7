import pytest
import torch
from torch.testing import assert_close

from recbole_rgcf.ops.sparse import SparseMatrix, compute_edge_dots, propagate_messages
from tests.ops.assertions import assert_close_with_gradients
from tests.synthetic import generate_interactions


@pytest.mark.parametrize(("seed", "width"), list(enumerate([1, 5, 7, 8, 20])))
def test_products_and_gradients_equal_dense_ones(seed, width):
    matrix = generate_interactions(seed).build_normalized_matrix(0.5, 0.3)
    sparse = SparseMatrix.from_scipy(matrix)
    dense = torch.tensor(matrix.toarray())
    left, right = (torch.randn(size, width, requires_grad=True) for size in matrix.shape)
    weights = torch.randn(matrix.nnz, requires_grad=True)
    entries = sparse.rows.long(), sparse.columns.long()

    assert_close_with_gradients(propagate_messages(sparse, right), dense @ right, [right])
    weighted = torch.zeros_like(dense).index_put(entries, weights)
    assert_close_with_gradients(
        propagate_messages(sparse, right, weights), weighted @ right, [right, weights]
    )
    assert_close_with_gradients(
        compute_edge_dots(sparse, left, right), (left @ right.T)[entries], [left, right]
    )


@pytest.mark.parametrize("seed", range(5))
def test_indexing_and_transposition_equal_scipy(seed):
    matrix = generate_interactions(seed).build_normalized_matrix(0.5, 0.3)
    sparse = SparseMatrix.from_scipy(matrix)
    dense = torch.tensor(matrix.toarray())
    rows = torch.tensor([3, 0, 3, 11])

    assert (sparse[rows].to_scipy() != matrix[rows.numpy()]).nnz == 0
    assert (sparse.T.to_scipy() != matrix.T).nnz == 0
    assert_close(sparse.to_dense_transpose(), dense.T)
    assert_close(sparse.sum_rows(), dense.sum(1))
    compact, selector = sparse.compact_factors
    assert (compact.to_scipy() @ selector.to_scipy() != matrix).nnz == 0
    padded = sparse.pad_rows(15).to_scipy()
    assert padded.shape == (15, 9)
    assert (padded[:12] != matrix).nnz == padded[12:].nnz == 0


@pytest.mark.parametrize("scatter_cost", [0, 10**9], ids=["scattered", "dense operand"])
@pytest.mark.parametrize("density", [0, 0.1, 0.5])
def test_sparse_matmul_equals_the_dense_product(monkeypatch, scatter_cost, density):
    monkeypatch.setattr("recbole_rgcf.ops.sparse._SCATTER_COST", scatter_cost)
    left = generate_interactions(0, 12, 9, density, weighted=True).matrix
    right = generate_interactions(1, 9, 14, weighted=True).matrix
    expected = torch.tensor(left.toarray() @ right.toarray())
    operands = SparseMatrix.from_scipy(left), SparseMatrix.from_scipy(right)
    for _ in range(2):  # the first product must not change its operands
        assert_close(operands[0].sparse_matmul(operands[1]), expected)


@pytest.mark.parametrize("density", [0, 0.3, 1])
def test_find_entries_locates_the_dense_values(density):
    matrix = generate_interactions(0, density=density, weighted=True).matrix
    rows = torch.tensor([11, 3, 0, 3])
    sparse = SparseMatrix.from_scipy(matrix)[rows]
    columns = torch.randint(9, (4, 30))
    padded_values = torch.cat([sparse.values, torch.zeros(1)])
    expected = torch.tensor(matrix.toarray())[rows].gather(1, columns)
    assert_close(padded_values[sparse.find_entries(columns)], expected)
