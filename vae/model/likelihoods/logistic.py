"""The discretized logistic likelihood of PixelCNN++, with one component (Salimans et al. 2017)."""

from itertools import combinations
from typing import Any, override

import torch
from torch import Tensor

from vae.data.modality import Shape
from vae.data.transform import FeatureTransform
from vae.model.likelihoods.base import BIN_WIDTH, Likelihood

_LOCATION_SCALE = 0.25  # the change in a location per unit of the decoder's output
_INITIAL_LOG_SCALE, _MIN_LOG_SCALE = -2.0, -8.0


class LogisticLikelihood(Likelihood):
    """A logistic distribution for each value, whose location is linear in the residuals of the preceding channels.

    For each pixel the decoder outputs C locations, C log scales, and one coefficient per pair of channels. 8-bit values
    get the probability mass of their bin, and floats get the density.
    """

    def __init__(self, shape: Shape, transform: FeatureTransform) -> None:
        super().__init__(shape, transform)
        self.channel_count = shape[0]
        self.channel_pairs = list(combinations(range(self.channel_count), 2))
        self.output_shape = (2 * self.channel_count + len(self.channel_pairs), *shape[1:])
        self.max_bits_per_dim = 9
        self.is_discretized = self.is_eight_bit
        self._channel_axis = -len(shape)

    @override
    def compute_initial_bias(self, mean_item: Tensor) -> Tensor:
        other_biases = mean_item.new_zeros(self.output_shape[0] - self.channel_count, *self.shape[1:])
        return torch.cat([(mean_item - 0.5) / _LOCATION_SCALE, other_biases])

    @override
    def mean(self, params: Tensor) -> Tensor:
        return self._split_params(params)[0].clamp(0, 1)

    @override
    def sample(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        locations, log_scales, coefficients = self._split_params(params)
        logistic_noise = torch.empty_like(locations).uniform_(generator=generator).logit(1e-7)
        values = locations + log_scales.exp() * logistic_noise
        for channel in range(self.channel_count):
            for coefficient, (source, target) in zip(coefficients, self.channel_pairs, strict=True):
                if target == channel:
                    values[:, target] += coefficient * (values - locations)[:, source]
            if self.is_eight_bit:
                values[:, channel] = (values[:, channel].clamp(0, 1) / BIN_WIDTH).round() * BIN_WIDTH
        return values

    @override
    def compute_mean_nll(self, params: Tensor, x: Tensor) -> Tensor:
        return self._compute_elementwise_nll(params, x).sum() / len(x)

    @override
    def compute_nll(self, params: Tensor, x: Tensor) -> Tensor:
        return self._compute_elementwise_nll(params, x[:, None]).flatten(2).sum(2)

    def _split_params(self, params: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
        """Return the locations, the log scales, and the coefficients of each of `channel_pairs`."""
        sizes = [self.channel_count, self.channel_count, len(self.channel_pairs)]
        locations, log_scales, coefficients = params.contiguous().split(sizes, self._channel_axis)
        log_scales = (log_scales + _INITIAL_LOG_SCALE).clamp(min=_MIN_LOG_SCALE)
        return 0.5 + _LOCATION_SCALE * locations, log_scales, coefficients.unbind(self._channel_axis)

    def _compute_elementwise_nll(self, params: Tensor, x: Tensor) -> Tensor:
        locations, log_scales, coefficients = self._split_params(params)
        residuals = (x - locations).unbind(self._channel_axis)
        conditional_residuals = list(residuals)
        for coefficient, (source, target) in zip(coefficients, self.channel_pairs, strict=True):
            conditional_residuals[target] = conditional_residuals[target].addcmul(
                coefficient, residuals[source], value=-1
            )
        inverse_scales = (-log_scales).exp()
        standardized = torch.stack(conditional_residuals, self._channel_axis) * inverse_scales
        if not self.is_eight_bit:
            return _softplus(standardized) * 2 - standardized + log_scales
        # With d = standardized and h = half_bin, the mass of a bin is
        #   sigmoid(d + h) - sigmoid(d - h) = sigmoid(d + h) sigmoid(h - d) (1 - exp(-2h)).
        # The product does not underflow in the tails. The bins of 0 and 1 extend to infinity, and have only one factor.
        half_bin = inverse_scales * (BIN_WIDTH / 2)
        has_lower_edge, has_upper_edge = (x > 0).float(), (x < 1).float()
        log_width_factor = (1 - (-2 * half_bin).exp()).clamp(min=1e-7).log()  # expm1 would slow a CPU step by 7%
        lower_edge_nll, upper_edge_nll = _softplus(standardized - half_bin), _softplus(-standardized - half_bin)
        edge_nll = (lower_edge_nll * has_lower_edge).addcmul(upper_edge_nll, has_upper_edge)
        return edge_nll.addcmul(log_width_factor, has_lower_edge * has_upper_edge, value=-1)


def _softplus(x: Tensor) -> Tensor:
    result: Tensor = _Softplus.apply(x)
    return result


class _Softplus(torch.autograd.Function):
    """Softplus without log1p, which is slow on a CPU."""

    @staticmethod
    @override
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.clamp(min=0).sub_(x.abs().sigmoid_().log_())

    @staticmethod
    @override
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return ctx.saved_tensors[0].sigmoid().mul_(grad_output)  # type: ignore[no-any-return]
