"""The standard normal prior."""

from typing import override

import torch
from torch import Tensor

from vae.model.posterior import LOG_SQRT_TWO_PI, Posterior
from vae.model.priors.base import Prior


class StandardNormalPrior(Prior):
    """p(z) = N(0, I), for which the KL has a closed form."""

    @override
    def log_prob(self, z: Tensor) -> Tensor:
        return -(z * z / 2 + LOG_SQRT_TWO_PI).sum(-1)

    @override
    def kl(self, posterior: Posterior, z: Tensor) -> Tensor:
        mu, logvar = posterior
        return (mu * mu + logvar.exp() - logvar - 1) / 2

    @override
    def sample(self, noise: Tensor, generator: torch.Generator | None) -> Tensor:
        return noise

    @override
    def unstandardize(self, standardized: Tensor) -> Tensor:
        return standardized
