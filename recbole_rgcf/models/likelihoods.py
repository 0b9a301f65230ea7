"""The Gibbs sampler's observation models: Gaussian noise, and an ordered probit on top of it."""

import math

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from recbole_rgcf.ops.sparse import SparseMatrix

_MAX_LEVEL_COUNT = 20
_OUTER_BOUND = 30.0  # replaces infinity at both ends of the latent scale
_INVERSE_SQRT_TWO_PI = 0.3989423
_SHAPE_FIT_NODE_COUNT = 2000


def sample_gamma(shape: Tensor, rate: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Draw from Gamma(`shape`, `rate`), elementwise."""
    return torch.distributions.Gamma(shape, rate, validate_args=False).sample(generator=generator)


def add_noise(values: Tensor, stds: Tensor, generator: torch.Generator) -> Tensor:
    """Draw from Normal(`values`, `stds`^2), elementwise; `stds` may broadcast."""
    return torch.addcmul(values, torch.empty_like(values).normal_(generator=generator), stds)


class GaussianNoise:
    """The precision of rating (u, i) is shared_precision * user_scales[u] * item_scales[i].

    Args:
        ratings: (users, items). Values for each rating are in the order of its entries.

    Attributes:
        shared_precision: A point estimate, of at most `max_shared_precision`.
        scales: The (users,) and the (items,) scales, each with a Gamma(s, s) prior.
    """

    def __init__(self, ratings: SparseMatrix) -> None:
        self.shared_precision = 1.0
        self.max_shared_precision = math.inf
        self.scales = [torch.ones(size, device=ratings.values.device) for size in ratings.shape]
        self._endpoints = ratings.rows, ratings.columns
        self._half_degrees = [
            torch.bincount(nodes, minlength=size).float() / 2
            for nodes, size in zip(self._endpoints, ratings.shape, strict=True)
        ]

    def _gather_scales(self, axis: int) -> Tensor:
        return self.scales[axis].index_select(0, self._endpoints[axis])

    def compute_precisions(self) -> Tensor:
        """Return the precision of each rating."""
        return self.shared_precision * self._gather_scales(0) * self._gather_scales(1)

    def update(self, squared_errors: Tensor, samples_scales: bool) -> None:
        """Estimate `shared_precision` from each rating's error, and optionally redraw `scales`."""
        error_sum = float(squared_errors @ self.compute_precisions()) / self.shared_precision
        estimate = (len(squared_errors) + 1) / (error_sum + 1)
        self.shared_precision = min(estimate, self.max_shared_precision)
        if not samples_scales:
            return
        for axis, half_degrees in enumerate(self._half_degrees):
            errors = squared_errors * self._gather_scales(1 - axis) * (self.shared_precision / 2)
            rates = torch.zeros_like(half_degrees).index_add_(0, self._endpoints[axis], errors)
            prior_shape = _fit_prior_shape(half_degrees, rates)
            self.scales[axis] = sample_gamma(prior_shape + half_degrees, prior_shape + rates)


def _fit_prior_shape(half_degrees: Tensor, rates: Tensor) -> Tensor:
    """Return the s on a grid whose Gamma(s, s) prior has the highest marginal likelihood.

    A node's posterior is Gamma(s + half_degree, s + rate). Only a strided subset of nodes is used.
    """
    stride = len(rates) // _SHAPE_FIT_NODE_COUNT + 1
    shapes = torch.logspace(0.2, 2.3, 16, device=rates.device)[:, None]
    posterior_shapes = shapes + half_degrees[::stride]
    log_likelihoods = (
        shapes * shapes.log()
        - shapes.lgamma()
        + posterior_shapes.lgamma()
        - posterior_shapes * (shapes + rates[::stride]).log()
    )
    return shapes[log_likelihoods.sum(1).argmax(), 0]


class OrderedProbit:
    """A rating's level is the interval between thresholds that contains a Gaussian latent score.

    Args:
        ratings: (ratings,). More than 20 distinct values are grouped into levels by quantile.

    Attributes:
        levels: (levels,), the mean rating of each level, ascending.
        thresholds: (levels - 1,), ascending.
    """

    def __init__(self, ratings: Tensor) -> None:
        values, level_indices, counts = ratings.unique(return_inverse=True, return_counts=True)
        if len(values) > _MAX_LEVEL_COUNT:
            ranks = counts.cumsum(0) - counts
            quantiles = ranks * _MAX_LEVEL_COUNT // len(ratings)
            level_indices = quantiles.unique(return_inverse=True)[1][level_indices]
        self._level_indices: Tensor = level_indices
        self._level_counts = torch.bincount(level_indices).float()
        self.levels = (torch.bincount(level_indices, ratings.double()) / self._level_counts).float()
        cumulative_counts = self._level_counts.double().cumsum(0)[:-1]
        self.thresholds: Tensor = ndtri(cumulative_counts / len(ratings)).float()

    def _get_boundaries(self) -> Tensor:
        bound = self.thresholds.new_tensor([_OUTER_BOUND])
        return torch.cat([-bound, self.thresholds, bound])

    def _gather_intervals(self) -> tuple[Tensor, Tensor]:
        """Return the lower and the upper bound of each rating's latent score."""
        boundaries = self._get_boundaries()
        indices = self._level_indices
        return boundaries[:-1].index_select(0, indices), boundaries[1:].index_select(0, indices)

    def update_thresholds(self, means: Tensor, precisions: Tensor) -> None:
        """Take one damped Newton step on the thresholds' log likelihood.

        Args:
            means: (ratings,), the mean of each latent score.
            precisions: (ratings,), its precision.
        """
        inverse_stds = precisions.sqrt()
        lower, upper = ((bounds - means) * inverse_stds for bounds in self._gather_intervals())
        weights = inverse_stds * _INVERSE_SQRT_TWO_PI / (ndtr(upper) - ndtr(lower)).clamp_(1e-7)
        lower_densities, upper_densities = (
            torch.zeros_like(self._level_counts).index_add_(
                0, self._level_indices, (-0.5 * bounds * bounds).exp() * weights
            )
            for bounds in (lower, upper)
        )
        gradients = upper_densities[:-1] - lower_densities[1:]
        widths = self._get_boundaries().diff()
        curvatures = self._level_counts * (widths**-2 + precisions.mean())
        steps = gradients / (curvatures[1:] + curvatures[:-1])
        # A step of at most a third of an interval keeps the thresholds in order.
        self.thresholds = self.thresholds + steps.clamp(-widths[:-1] / 3, widths[1:] / 3)

    def sample_latent_scores(self, means: Tensor, precisions: Tensor) -> Tensor:
        """Draw (ratings,) from the Gaussians of `means` and `precisions`, truncated by level."""
        inverse_stds = precisions.sqrt()
        lower, upper = self._gather_intervals()
        lower_quantiles = ndtr((lower - means) * inverse_stds)
        upper_quantiles = ndtr((upper - means) * inverse_stds)
        quantiles = torch.lerp(lower_quantiles, upper_quantiles, torch.rand_like(means))
        deviates = 2**0.5 * torch.erfinv(2 * quantiles.clamp_(1e-6, 1 - 1e-6) - 1)
        return (means + deviates / inverse_stds).clamp_(lower, upper)
