"""Probabilistic PCA (Tipping and Bishop 1999)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vae.model.posterior import LOG_SQRT_TWO_PI
from vae.support.randomness import temporary_seed


@dataclass(frozen=True)
class ProbabilisticPca:
    """A Gaussian with R principal components and isotropic residual noise. Checkpoints store the field names."""

    mean: Tensor  # (D,)
    axes: Tensor  # (D, R): the orthonormal principal components
    variances: Tensor  # (R,): the variance along each component
    other_variance: Tensor  # (): the variance in every orthogonal direction

    @staticmethod
    def fit(points: Tensor, rank: int, min_variance: float) -> "ProbabilisticPca":
        """Fit at most `rank` components to `points` (N, D) by randomized SVD. `points` is centered in place."""
        point_count, dimension = points.shape
        mean = points.mean(0)
        points -= mean
        rank = min(rank, dimension, point_count)
        oversampled_rank = min(rank * 3 // 2 + 16, dimension, point_count)  # makes the leading components nearly exact
        with temporary_seed(0):
            _, singular_values, axes = torch.svd_lowrank(points, oversampled_rank)
        variances = singular_values[:rank].square() / point_count
        total_variance = torch.linalg.vector_norm(points, dim=1).square().mean()
        noise_variance = ((total_variance - variances.sum()) / max(1, dimension - rank)).clamp(min=min_variance)
        return ProbabilisticPca(mean, axes[:, :rank].contiguous(), variances.clamp(min=noise_variance), noise_variance)

    def scale_by_variance(self, offsets: Tensor, compute_scale: Callable[[Tensor], Tensor]) -> Tensor:
        """Scale `offsets` (N, D) along each eigenvector of the covariance by `compute_scale(eigenvalue)`."""
        noise_scale = compute_scale(self.other_variance)
        return (
            offsets * noise_scale + (offsets @ self.axes * (compute_scale(self.variances) - noise_scale)) @ self.axes.T
        )

    def reconstruct(self, points: Tensor) -> Tensor:
        """Project `points` (N, D) orthogonally onto the principal subspace."""
        return self.mean + (points - self.mean) @ self.axes @ self.axes.T

    def compute_nll(self, points: Tensor) -> Tensor:
        """Return the negative log density (N,) of `points` (N, D)."""
        dimension, rank = self.axes.shape
        log_determinant = self.variances.log().sum() + (dimension - rank) * self.other_variance.log()
        squared_distances = self.scale_by_variance(points - self.mean, torch.rsqrt).square().sum(1)
        return (squared_distances + log_determinant) / 2 + dimension * LOG_SQRT_TWO_PI

    def to(self, device: torch.device) -> "ProbabilisticPca":
        """Return the model with its tensors on `device`."""
        return ProbabilisticPca(**{name: tensor.to(device) for name, tensor in vars(self).items()})
