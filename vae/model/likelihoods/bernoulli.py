"""The Bernoulli likelihood, and a fast binary cross-entropy."""

import math
from typing import Any, override

import torch
from torch import Tensor

from vae.data.modality import Shape
from vae.data.transform import FeatureTransform
from vae.model.likelihoods.base import SigmoidMeanLikelihood


class BernoulliLikelihood(SigmoidMeanLikelihood):
    """An independent Bernoulli distribution for each pixel. The decoder outputs the logits."""

    def __init__(self, shape: Shape, transform: FeatureTransform) -> None:
        super().__init__(shape, transform)
        self.output_shape = shape
        self.max_bits_per_dim = 2

    @override
    def sample(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        return self.mean(params).bernoulli(generator=generator)

    @override
    def compute_mean_nll(self, params: Tensor, x: Tensor) -> Tensor:
        return compute_binary_cross_entropy(params, x)

    @override
    def compute_nll(self, params: Tensor, x: Tensor) -> Tensor:
        logits = params.flatten(2)  # (N, K, D)
        abs_logits = logits.abs()
        # softplus(logit) - logit * pixel, rearranged to avoid log1p, which is slow on a CPU
        linear_term = (logits @ (0.5 - x).flatten(1)[..., None])[..., 0] + abs_logits.sum(2) / 2
        return linear_term - abs_logits.sigmoid_().log().sum(2)


def compute_binary_cross_entropy(logits: Tensor, pixels: Tensor) -> Tensor:
    """Return the cross-entropy of `pixels` in [0, 1], summed per item and averaged. Only `logits` gets a gradient."""
    loss: Tensor = _BinaryCrossEntropy.apply(logits, pixels)
    return loss


class _BinaryCrossEntropy(torch.autograd.Function):
    """Binary cross-entropy with one sigmoid for both the value and the gradient.

    `F.binary_cross_entropy_with_logits` is ten times slower on a CPU, because it calls log1p.
    """

    @staticmethod
    @override
    def forward(ctx: Any, logits: Tensor, pixels: Tensor) -> Tensor:
        ctx.shape = logits.shape
        logits, pixels = logits.flatten(), pixels.flatten()
        probability = logits.sigmoid()
        # The loss of a pixel is relu(logit) - logit * pixel - log(max(p, 1 - p)). The maximum is at least 1/2, so a
        # product of 64 of them does not underflow, and needs only one logarithm.
        buffer = 1 - probability
        torch.maximum(buffer, probability, out=buffer)
        log_term = buffer.view(math.gcd(len(buffer), 64), -1).prod(0).log().sum()
        linear_term = torch.clamp(logits, min=0, out=buffer).addcmul_(logits, pixels, value=-1).sum()
        ctx.save_for_backward(probability.sub_(pixels))
        return (linear_term - log_term) / ctx.shape[0]  # type: ignore[no-any-return]

    @staticmethod
    @override
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        (residual,) = ctx.saved_tensors
        return residual.view(ctx.shape) * (grad_output / ctx.shape[0]), None
