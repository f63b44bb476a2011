"""The sampler for low-dimensional latents: a Gaussian mixture that is fitted to the latents of training items.

The aggregate posterior never matches the prior exactly, and prior samples from its low-density regions decode poorly.
Ex-post density estimation avoids those regions (Ghosh et al. 2020, arXiv:1903.12436).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from vae.model.posterior import ACTIVE_VARIANCE_THRESHOLD

_MAX_COMPONENTS = 10
_MAX_ACTIVE_LATENTS = 128  # the cost of fitting is quadratic in their number
_MIN_POINTS_PER_LATENT = 4  # per component; with fewer, its covariance estimate is too noisy
_KMEANS_ITERATIONS, _EM_ITERATIONS = 5, 8


@dataclass(frozen=True)
class GaussianMixtureSampler:
    """A mixture of K full-covariance Gaussians over the D active latents. Checkpoints store the field names."""

    latents: Tensor  # (D,): the indices of the active latents
    weights: Tensor  # (K,)
    means: Tensor  # (K, D)
    factors: Tensor  # (K, D, D): the Cholesky factors of the covariances

    @staticmethod
    def can_fit(mu_variances: Tensor) -> bool:
        """Return whether few enough latents are active, given the variance of each posterior mean across items."""
        return int((mu_variances > ACTIVE_VARIANCE_THRESHOLD).sum()) <= _MAX_ACTIVE_LATENTS

    @staticmethod
    def fit(mu: Tensor, logvar: Tensor, mu_variances: Tensor | None = None) -> "GaussianMixtureSampler | None":
        """Fit the mixture to posteriors by expectation-maximization, with a k-means initialization.

        Args:
            mu: The posterior means (N, z_dim).
            logvar: The posterior log variances (N, z_dim).
            mu_variances: The variance of each posterior mean across all items, which selects the active latents. Pass
                it if `mu` is from a single class.

        Returns:
            The sampler, or None if no latent is active.
        """
        if mu_variances is None:
            mu_variances = mu.var(0, correction=0)
        sorted_variances, sorted_indices = mu_variances.sort(descending=True)
        active_indices = sorted_indices[sorted_variances > ACTIVE_VARIANCE_THRESHOLD]
        if not len(active_indices):
            return None
        points = mu[:, active_indices]  # (N, D)
        # The mean posterior covariance, plus a regularizer. It is added to the covariance of every component.
        noise_covariance = (logvar[:, active_indices].exp().mean(0) + 1e-3 * sorted_variances[0]).diag()
        component_count = max(1, min(_MAX_COMPONENTS, len(points) // (_MIN_POINTS_PER_LATENT * len(active_indices))))
        assignments = assign_kmeans_clusters(points, component_count)
        responsibilities = torch.nn.functional.one_hot(assignments, component_count).T.float()  # (K, N)
        for _ in range(_EM_ITERATIONS):
            # M step
            soft_counts = responsibilities.sum(1) + 1e-6
            means = responsibilities @ points / soft_counts[:, None]
            offsets = points - means[:, None]  # (K, N, D)
            covariances = (offsets * responsibilities[..., None]).mT @ offsets / soft_counts[:, None, None]
            cholesky_factors = torch.linalg.cholesky(covariances + noise_covariance)
            # E step
            squared_distances = (offsets @ torch.linalg.inv(cholesky_factors).mT).square_().sum(2)
            half_log_determinants = cholesky_factors.diagonal(dim1=1, dim2=2).log().sum(1)
            log_joint = (soft_counts.log() - half_log_determinants)[:, None] - squared_distances / 2
            responsibilities = log_joint.softmax(0).clamp_(min=1e-12)
        weights = soft_counts / soft_counts.sum()
        return GaussianMixtureSampler(active_indices, weights, means, cholesky_factors.contiguous())

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint stores, by name."""
        return vars(self)

    def sample_latents(self, z: Tensor, noise: Tensor, generator: torch.Generator | None) -> Tensor:
        """Replace the active latents of the prior samples `z`. `noise` is standard normal, and at least as long."""
        components = torch.multinomial(self.weights, len(noise), replacement=True, generator=generator)
        samples_by_component = noise[:, self.latents] @ self.factors.mT + self.means[:, None]  # (K, N, D)
        samples = samples_by_component[components, torch.arange(len(noise))]
        return z.cpu().index_copy(1, self.latents, samples[: len(z)])


def assign_kmeans_clusters(points: Tensor, cluster_count: int) -> Tensor:
    """Return the cluster index of each row of `points`, by k-means with evenly spaced rows as the initial centroids."""
    centroids = points[torch.linspace(0, len(points) - 1, cluster_count).long()]
    for _ in range(_KMEANS_ITERATIONS):
        assignments = torch.cdist(points, centroids).argmin(1)
        cluster_sizes = assignments.bincount(minlength=cluster_count)[:, None]
        cluster_sums = torch.zeros_like(centroids).index_add_(0, assignments, points)
        centroids = torch.where(cluster_sizes > 0, cluster_sums / cluster_sizes, centroids)
    return assignments
