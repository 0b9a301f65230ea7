"""Batched solvers for many small linear systems."""

from collections.abc import Callable

import torch
from torch import Tensor


def solve_conjugate_gradient(
    apply_operator: Callable[[Tensor], Tensor],
    target: Tensor,
    initial: Tensor,
    preconditioner: Tensor,
    step_count: int,
    dim: int,
) -> Tensor:
    """Approximate the x with `apply_operator(x) = target`.

    Args:
        apply_operator: A symmetric positive definite operator.
        target: The right-hand sides; each slice along `dim` is a separate system.
        initial: The first iterate, of the same shape.
        preconditioner: The operator's diagonal.
        step_count: The number of iterations.
        dim: The axis of each system's unknowns.
    """

    def compute_inner_products(left: Tensor, right: Tensor) -> Tensor:
        products: Tensor = torch.linalg.vecdot(left, right, dim=dim)
        return products.unsqueeze(dim).clamp_(1e-30)

    solution = initial.clone()
    residual = target - apply_operator(initial)
    direction = residual / preconditioner
    residual_norm = compute_inner_products(residual, direction)
    for remaining_count in reversed(range(step_count)):
        image = apply_operator(direction)
        step_size = residual_norm / compute_inner_products(direction, image)
        solution.addcmul_(direction, step_size)
        if remaining_count:
            scaled = residual.addcmul_(image, step_size, value=-1) / preconditioner
            previous_norm = residual_norm
            residual_norm = compute_inner_products(residual, scaled)
            direction = scaled.addcmul_(direction, residual_norm / previous_norm)
    return solution


def split_packed_triangles(triangles: Tensor, width: int) -> tuple[Tensor, ...]:
    """Return views of the matrix rows; each row of `triangles` packs one upper triangle."""
    return torch.split(triangles, list(range(width, 0, -1)), dim=1)


def sample_gaussians(
    precisions: Tensor, potentials: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """For each row's Gaussian with precision P, return its mean P^-1 h and a sample's deviation.

    With the systems along the last axis, a step of the Cholesky elimination is one vector
    operation over all of them, which is several times faster than a LAPACK call for each.

    Args:
        precisions: (n, width (width + 1) / 2), the packed upper triangle of each P.
        potentials: (n, width), each h.
        noise: (n, width), standard normal.
    """
    width = potentials.shape[1]
    system = potentials.new_zeros(width, width + 1, len(potentials))
    system[:, width] = potentials.T
    for j, entries in enumerate(split_packed_triangles(precisions, width)):
        system[j, j:width] = entries.T
    for j in range(width):
        pivot_row = system[j, j:]
        pivot_row.mul_(pivot_row[0].rsqrt())
        system[j + 1 :, j + 1 :].addcmul_(pivot_row[1:-1, None], pivot_row[1:], value=-1)
    solutions = torch.stack([system[:, width], noise.T], 1)
    for j in reversed(range(width)):
        solutions[:j].addcmul_(system[:j, j, None], solutions[j].div_(system[j, j]), value=-1)
    return solutions[:, 0].T, solutions[:, 1].T
