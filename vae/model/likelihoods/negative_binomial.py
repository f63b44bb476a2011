"""The negative binomial likelihood for count data, as in scVI (Lopez et al. 2018).

The library size of a row is the sum of its counts. A batch is an experimental batch: if the data has batches, the last
value of an item is its batch index, or -1 if that is unknown.
"""

from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from vae.data.counts.transform import CountsTransform
from vae.data.modality import Shape
from vae.model.likelihoods.base import Likelihood

# A step changes a parameter by at most the learning rate, which is too slow for these parameters to track the decoder.
_LR_MULTIPLIER = 8
_INITIAL_LOG_THETA, _MAX_LOG_THETA = 1.0, 7.0
_MIN_MEAN = 1e-8


class NegativeBinomialLikelihood(Likelihood):
    """A negative binomial for each of F features, with the mean `library_size * softmax(params + batch offset)`.

    The offsets explain batch effects at no KL cost, so the latents do not need to encode the batch.

    Attributes:
        log_shapes: The unconstrained parameter (F,) of the inverse dispersion theta. Checkpoints store this name.
        offsets: The logit offset (B * F,) of each of B batches and each feature, or None if the data has no batches.
    """

    log_library_size_quantiles: Tensor  # (B, Q)
    batch_fractions: Tensor  # (B,)
    batch_indices: Tensor  # (B,)

    def __init__(self, shape: Shape, transform: CountsTransform) -> None:
        super().__init__(shape, transform)
        self.feature_count = transform.features
        self.output_shape = (self.feature_count,)
        batch_count = len(transform.batches)
        batch_fractions = np.array(transform.batch_sizes) / sum(transform.batch_sizes)
        log_quantiles = np.array(transform.log_totals)
        self.typical_library_size = float(np.exp(batch_fractions @ np.median(log_quantiles, axis=1)))
        self.register_constants(
            log_library_size_quantiles=torch.tensor(log_quantiles).float(),
            batch_fractions=torch.tensor(batch_fractions).float(),
            batch_indices=torch.arange(batch_count).float(),
        )
        # The parameters are flat, so that SOAP does not treat them as weight matrices.
        self.log_shapes = nn.Parameter(torch.zeros(self.feature_count))
        self.offsets = nn.Parameter(torch.zeros(batch_count * self.feature_count)) if batch_count else None

    @override
    def to_encoder_input(self, x: Tensor) -> Tensor:
        """Return log(1 + counts) after library size normalization, followed by the batch encoding."""
        counts = x[:, : self.feature_count]
        log_counts = (counts * (self.typical_library_size / counts.sum(1, keepdim=True).clamp(min=1)) + 1).log()
        return log_counts if self.offsets is None else torch.cat([log_counts, self._encode_batches(x)], 1)

    @override
    def compute_initial_bias(self, mean_item: Tensor) -> Tensor:
        return (mean_item[: self.feature_count] + 1e-3).log()

    @override
    def mean(self, params: Tensor) -> Tensor:
        """Return the expected counts at the typical library size, for an unknown batch."""
        means = params.softmax(-1) * self.typical_library_size
        return nn.functional.pad(means, (0, self.shape[0] - self.feature_count), value=-1)

    @override
    def sample(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        """Sample a batch and a library size as in the training data, and then gamma-Poisson counts."""
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        fractions = self.batch_fractions.cpu().double().numpy()
        batches = rng.choice(len(fractions), len(params), p=fractions / fractions.sum())
        log_quantiles = self.log_library_size_quantiles.cpu().numpy()
        quantile_levels = np.linspace(0, 1, log_quantiles.shape[1])
        library_sizes = np.exp([np.interp(rng.random(), quantile_levels, log_quantiles[batch]) for batch in batches])
        batch_column = torch.from_numpy(batches).to(params)[:, None]
        logits = self._add_batch_offsets(params[:, None], batch_column)[:, 0]
        means = logits.softmax(1).cpu().numpy() * library_sizes[:, None]
        theta = self._compute_theta().detach().cpu().numpy()
        counts = torch.from_numpy(rng.poisson(rng.gamma(theta, means / theta))).to(params)
        return counts if self.offsets is None else torch.cat([counts, batch_column], 1)

    @override
    def generate(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        return self.sample(params, generator)

    @override
    def compute_nll(self, params: Tensor, x: Tensor) -> Tensor:
        counts, theta = x[:, None, : self.feature_count], self._compute_theta()
        means = self._add_batch_offsets(params, x).softmax(2) * counts.sum(2, keepdim=True) + _MIN_MEAN  # (N, K, F)
        log_denominator = (theta + means).log()
        nll = (theta * (log_denominator - theta.log()) + counts * (log_denominator - means.log())).sum(2)
        nll = nll - ((counts + theta).lgamma() - theta.lgamma()).sum(2)
        return nll + (counts + 1).lgamma().sum(2)

    def _encode_batches(self, x: Tensor) -> Tensor:
        """Return the centered one-hot encoding (N, B). An unknown batch is all zeros, which is the average batch."""
        return (x[:, -1:] == self.batch_indices).float() - self.batch_fractions * (x[:, -1:] >= 0)

    def _add_batch_offsets(self, params: Tensor, x: Tensor) -> Tensor:
        if self.offsets is None:
            return params
        offsets = _LR_MULTIPLIER * self._encode_batches(x) @ self.offsets.float().view(-1, self.feature_count)
        return params + offsets[:, None]

    def _compute_theta(self) -> Tensor:
        log_theta = _INITIAL_LOG_THETA + _LR_MULTIPLIER * self.log_shapes.float()
        return log_theta.clamp(-_MAX_LOG_THETA, _MAX_LOG_THETA).exp()
