import pytest
import torch
from torch.testing import assert_close

from recbole_rgcf.ops.solvers import sample_gaussians, solve_conjugate_gradient


def generate_precisions(count, width):
    design = torch.randn(count, 2 * width, width, dtype=torch.float64)
    return design.mT @ design + torch.eye(width)


@pytest.mark.parametrize("width", [1, 2, 9, 33])
def test_gaussian_samples_equal_lapack(width):
    precisions = generate_precisions(7, width)
    potentials, noise = torch.randn(2, 7, width, dtype=torch.float64)
    cholesky_factors = torch.linalg.cholesky(precisions, upper=True)
    means = torch.linalg.solve(precisions, potentials)
    expected = means, torch.linalg.solve(cholesky_factors, noise)
    rows, columns = torch.triu_indices(width, width)
    assert_close(sample_gaussians(precisions[:, rows, columns], potentials, noise), expected)


def test_conjugate_gradient_is_exact_after_one_step_per_unknown():
    matrices = generate_precisions(7, 5)
    targets, initial = torch.randn(2, 7, 5, dtype=torch.float64)
    solution = solve_conjugate_gradient(
        lambda vectors: (matrices @ vectors[:, :, None])[:, :, 0],
        targets,
        initial,
        preconditioner=matrices.diagonal(dim1=1, dim2=2),
        step_count=5,
        dim=1,
    )
    assert_close(solution, torch.linalg.solve(matrices, targets))
