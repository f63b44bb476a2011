"""The learned Gaussian mixture prior."""

from contextlib import nullcontext
from typing import override

import torch
from torch import Tensor, nn

from vae.model.posterior import LOG_SQRT_TWO_PI, Posterior
from vae.model.priors.base import Prior

_COMPONENT_COUNT = 100


class GaussianMixturePrior(Prior):
    """A mixture of K diagonal Gaussians, trained with the model."""

    def __init__(self, z_dim: int) -> None:
        super().__init__(z_dim)
        # The parameters are flat, so that SOAP does not treat them as weight matrices.
        self.means = nn.Parameter(torch.randn(_COMPONENT_COUNT * z_dim) / z_dim**0.5)
        self.logvars = nn.Parameter(torch.zeros(_COMPONENT_COUNT * z_dim))
        self.logits = nn.Parameter(torch.zeros(_COMPONENT_COUNT))

    @override
    def log_prob(self, z: Tensor) -> Tensor:
        return self._compute_log_joint(z, *self._compute_quadratic_coefficients()).logsumexp(-1)

    @override
    def kl(self, posterior: Posterior, z: Tensor) -> Tensor:
        """Estimate -H[q(z | x)] - log p(z), with log p(z) split by latent through the responsibilities r = p(k | z).

        log p(z) = sum_j E_r[log p(z_j | k)] - KL(r || p(k)). The last term is divided equally among the latents.
        """
        # Under the autocast of a custom network, the large terms below would not cancel.
        device_type = z.device.type
        has_autocast = torch.amp.is_autocast_available(device_type)
        with torch.autocast(device_type, enabled=False) if has_autocast else nullcontext():
            a, b, c = self._compute_quadratic_coefficients()
            # The responsibilities maximize the sum above, so detaching them does not change the gradient of log p(z).
            log_responsibilities = self._compute_log_joint(z, a, b, c).detach().log_softmax(1)  # (N, K)
            responsibilities = log_responsibilities.exp()
            log_prior = (responsibilities @ a * z + responsibilities @ b) * z + responsibilities @ c  # (N, z_dim)
            component_kl = (responsibilities * (log_responsibilities - self._compute_log_weights())).sum(
                1, keepdim=True
            )
        entropy = (posterior.logvar + 1) / 2 + LOG_SQRT_TWO_PI
        return component_kl / self.z_dim - log_prior - entropy

    @override
    def sample(self, noise: Tensor, generator: torch.Generator | None) -> Tensor:
        weights = self._compute_log_weights().exp()
        means, logvars = self._get_components()
        weights = weights.cpu() if generator else weights
        components = torch.multinomial(weights, len(noise), replacement=True, generator=generator).to(noise.device)
        return Posterior(means[components], logvars[components]).draw(noise)

    @override
    def unstandardize(self, standardized: Tensor) -> Tensor:
        weights = self._compute_log_weights().exp()
        means, logvars = self._get_components()
        mean = weights @ means
        variance = weights @ ((means - mean).square() + logvars.exp())
        return mean.to(standardized) + variance.sqrt().to(standardized) * standardized

    def _get_components(self) -> tuple[Tensor, Tensor]:
        """Return the means and log variances, each (K, z_dim)."""
        return self.means.float().view(-1, self.z_dim), self.logvars.float().view(-1, self.z_dim)

    def _compute_log_weights(self) -> Tensor:
        return self.logits.float().log_softmax(0)

    def _compute_quadratic_coefficients(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return a, b and c, each (K, z_dim), such that log p(z_j | k) = a z_j^2 + b z_j + c.

        In this form, sums over latents or components are matrix products.
        """
        means, logvars = self._get_components()
        precisions = (-logvars).exp()
        return -precisions / 2, means * precisions, -(means.square() * precisions + logvars) / 2 - LOG_SQRT_TWO_PI

    def _compute_log_joint(self, z: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        """Return log p(z, k), of shape (..., K)."""
        return z.square() @ a.T + z @ b.T + (c.sum(1) + self._compute_log_weights())
