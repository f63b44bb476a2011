"""The Gaussian likelihood for pixels."""

import math
from typing import override

import torch
from torch import Tensor, nn

from vae.data.modality import Shape
from vae.data.transform import FeatureTransform
from vae.model.likelihoods.base import BIN_WIDTH, SigmoidMeanLikelihood
from vae.model.posterior import LOG_SQRT_TWO_PI

# Without a minimum, an exactly reconstructed constant region would drive the loss to minus infinity.
MIN_STD = BIN_WIDTH / 2


class GaussianLikelihood(SigmoidMeanLikelihood):
    """A Gaussian for each pixel, with one learned standard deviation per channel.

    8-bit values get the probability mass of their bin, and floats get the density.

    Attributes:
        spread: The unconstrained parameter of `compute_std`. Checkpoints store this name.
    """

    _INITIAL_STD = 0.25
    # A step changes a parameter by at most the learning rate, which is too slow for the std to track the decoder.
    _LR_MULTIPLIER = 8

    def __init__(self, shape: Shape, transform: FeatureTransform) -> None:
        super().__init__(shape, transform)
        self.output_shape = shape
        self.max_bits_per_dim = 9
        self.is_discretized = self.is_eight_bit
        channel_count, *sides = shape
        self.spread = nn.Parameter(torch.zeros(channel_count, *[1] * len(sides)))

    @override
    def sample(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        values = self.mean(params) + self.compute_std() * torch.empty_like(params).normal_(generator=generator)
        return (values.clamp(0, 1) / BIN_WIDTH).round() * BIN_WIDTH if self.is_eight_bit else values

    def compute_std(self) -> Tensor:
        """Return the standard deviation of each channel, in a shape that broadcasts with an item."""
        return MIN_STD + self._INITIAL_STD * (self._LR_MULTIPLIER * self.spread.float()).exp()

    @override
    def compute_mean_nll(self, params: Tensor, x: Tensor) -> Tensor:
        if not self.training:
            return super().compute_mean_nll(params, x)
        # Training approximates a bin's mass by its width times the density at its center. That is several times faster.
        std = self.compute_std().flatten()  # (C,)
        mean_squared_error = (self.mean(params) - x).square().mean((0, *range(2, x.dim())))  # (C,)
        return (mean_squared_error / (2 * std**2) + self._compute_log_normalizer(std)).sum() * x[0, 0].numel()

    @override
    def compute_nll(self, params: Tensor, x: Tensor) -> Tensor:
        x, std = x[:, None], self.compute_std()
        erf_scale = 1 / (std * math.sqrt(2))
        distance = (self.mean(params) - x).abs_().mul_(erf_scale)  # (N, K, *shape)
        half_bin = erf_scale * BIN_WIDTH / 2
        nll = distance.square().add_(self._compute_log_normalizer(std))
        if self.is_eight_bit and not self.training:
            # The bins of 0 and 1 extend to infinity, so that the 256 masses sum to 1.
            outer_tail = (distance + half_bin).erfc_().mul_((x > 0) & (x < 1))
            bin_nll = distance.sub_(half_bin).erfc_().sub_(outer_tail).div_(2).clamp_(min=0).log_().neg_()
            # erfc underflows in the far tail. The mean of -log density over the bin is a finite upper bound.
            nll = torch.minimum(bin_nll, nll.add_(half_bin**2 / 3))
        return nll.sum(tuple(range(2, nll.dim())))

    def _compute_log_normalizer(self, std: Tensor) -> Tensor:
        return (std / (BIN_WIDTH if self.is_eight_bit else 1)).log() + LOG_SQRT_TWO_PI
