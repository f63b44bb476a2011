"""The Gaussian likelihood for continuous data other than pixels."""

from typing import override

import torch
from torch import Tensor, nn

from vae.data.continuous.transform import ContinuousTransform
from vae.data.modality import Shape
from vae.model.likelihoods.base import Likelihood
from vae.model.posterior import LOG_SQRT_TWO_PI

_INITIAL_STD, _MIN_STD = 0.5, 0.01
# A step changes a parameter by at most the learning rate, which is too slow for the std to track the decoder.
_LR_MULTIPLIER = 8
_MAX_ENCODER_INPUT, _MAX_STANDARDIZED_VALUE = 100, 1e9


class StandardizedGaussianLikelihood(Likelihood):
    """A Gaussian for each value, with one learned standard deviation per channel, or per feature of a vector.

    Items are in their original units. The networks and the NLL use standardized values.

    Attributes:
        spread: The unconstrained parameter of the standard deviation. Checkpoints store this name.
    """

    # The per-channel statistics of the transform.
    centers: Tensor
    scales: Tensor
    lows: Tensor
    highs: Tensor

    def __init__(self, shape: Shape, transform: ContinuousTransform) -> None:
        super().__init__(shape, transform)
        self.output_shape = shape
        broadcast_shape = (shape[0], *[1] * (len(shape) - 1))
        statistics = {
            "centers": transform.centres,
            "scales": transform.scales,
            "lows": transform.lows,
            "highs": transform.highs,
        }
        self.register_constants(
            **{name: torch.tensor(values).view(broadcast_shape) for name, values in statistics.items()}
        )
        self.spread = nn.Parameter(torch.zeros(shape[0]))

    @override
    def to_encoder_input(self, x: Tensor) -> Tensor:
        return self.standardize(x).clamp(-_MAX_ENCODER_INPUT, _MAX_ENCODER_INPUT)

    def standardize(self, x: Tensor) -> Tensor:
        """Convert items from their original units to standard scores."""
        return ((x - self.centers) / self.scales).clamp(-_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE)

    @override
    def compute_initial_bias(self, mean_item: Tensor) -> Tensor:
        return self.standardize(mean_item)

    @override
    def mean(self, params: Tensor) -> Tensor:
        return self.centers.addcmul(params, self.scales)

    @override
    def sample(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        return self.mean(params + self._compute_std() * torch.randn(params.shape, generator=generator).to(params))

    @override
    def generate(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        """Return a sample for a vector and the mean for other modalities, clamped to the transform's range."""
        values = self.sample(params, generator) if len(self.shape) == 1 else self.mean(params)
        return values.clamp(self.lows, self.highs)

    @override
    def compute_nll(self, params: Tensor, x: Tensor) -> Tensor:
        std = self._compute_std()
        squared_distances = ((params - self.standardize(x)[:, None]) / std).square().flatten(2).sum(2)  # (N, K)
        return squared_distances / 2 + (std.log() + LOG_SQRT_TWO_PI).sum() * x[0, 0].numel()

    def _compute_std(self) -> Tensor:
        return (_MIN_STD + _INITIAL_STD * (_LR_MULTIPLIER * self.spread.float()).exp()).view_as(self.scales)
