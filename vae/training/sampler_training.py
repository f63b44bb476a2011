"""Training of a latent sampler for a frozen VAE, by flow matching."""

import copy
import math
import time
from typing import NamedTuple

import torch
from torch import Tensor

from vae.data.dataset import Data
from vae.inference.batches import as_tensor, compute_posteriors, subsample_evenly
from vae.inference.trained_model import Vae
from vae.model.posterior import Posterior
from vae.samplers.flow import FlowSampler
from vae.samplers.flow_correction import create_flow_correction
from vae.training import hardware
from vae.training.augmentation import augment_images
from vae.training.auxiliary import iter_learning_rates, minimize_loss

_LR, _WARMUP_STEPS = 5e-3, 30
_GRID_CELLS_PER_BATCH, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 4096, 16, 128
_TIME_EXPONENT = 1.5  # oversamples early flow times, which determine an image's layout
_MAX_LATENT_VALUES = 2**26  # limits the memory of the encoded training items
_MAX_AUGMENTED_COPIES = 8
_GAUSSIAN_ITEM_COUNT, _VALIDATION_ITEM_COUNT = 12_000, 1024


class SamplerResult(NamedTuple):
    """The result of `train_sampler`."""

    model: Vae
    """The model with the selected sampler. It shares its weights with the input model."""
    weights: dict[str, Tensor]
    """The weights of the sampler's network. Empty if training did not improve on a Gaussian."""
    step_count: int
    """The number of optimizer steps that were run."""


def train_sampler(
    model: Vae,
    data: Data,
    max_steps: int,
    initial_weights: dict[str, Tensor] | None = None,
    seed: int = 0,
    max_seconds: float = math.inf,
) -> SamplerResult:
    """Train a flow sampler on a model's latents. The new weights are discarded unless the validation loss improves.

    Args:
        model: The trained model.
        data: The data that it was trained on.
        max_steps: The maximum number of optimizer steps.
        initial_weights: The `weights` of an earlier result, to resume from.
        seed: The random seed.
        max_seconds: The time limit.

    Returns:
        A model with the best sampler, the sampler's weights, and the number of steps that were run.
    """
    deadline = time.monotonic() + max_seconds
    generator, device = torch.Generator().manual_seed(seed), model.device
    batch_size = min(_MAX_BATCH_SIZE, max(_MIN_BATCH_SIZE, _GRID_CELLS_PER_BATCH // math.prod(model.grid)))
    posteriors = _encode_training_items(model, data, max(_GAUSSIAN_ITEM_COUNT, max_steps * batch_size), generator)
    subset = Posterior(*(subsample_evenly(tensor, _GAUSSIAN_ITEM_COUNT) for tensor in posteriors))
    baseline = FlowSampler.fit(subset).to(device)
    correction = create_flow_correction(model.settings.z_dim, model.grid, initial_weights or {}, seed).to(device)
    flow = FlowSampler(baseline.gaussian, correction)
    initial_flow = FlowSampler(baseline.gaussian, copy.deepcopy(correction))

    def compute_batch_loss() -> Tensor:
        indices = torch.randint(len(posteriors.mu), [batch_size], generator=generator)
        return _compute_flow_loss(flow, Posterior(posteriors.mu[indices], posteriors.logvar[indices]), generator)

    hardware.raise_malloc_trim_threshold()
    with hardware.flush_denormals():
        learning_rates = iter_learning_rates(_LR, _WARMUP_STEPS, max_steps, max(1e-9, deadline - time.monotonic()))
        compute_dtype = hardware.select_compute_dtype(model.settings, device)
        step_count = minimize_loss(compute_batch_loss, correction, learning_rates, "soap", compute_dtype)
    validation = compute_posteriors(model.module, subsample_evenly(data.validation, _VALIDATION_ITEM_COUNT))
    # The order matters: `min` keeps the earlier candidate if there is a tie, or if a later loss is NaN.
    best = min([baseline, initial_flow, flow], key=lambda sampler: _compute_validation_loss(sampler, validation))
    if best.correction is None:
        return SamplerResult(model.fit_sampler(data.train), {}, step_count)
    weights = {name: tensor.cpu().contiguous() for name, tensor in best.correction.state_dict().items()}
    return SamplerResult(model.with_sampler(best), weights, step_count)


def _encode_training_items(model: Vae, data: Data, max_count: int, generator: torch.Generator) -> Posterior:
    """Encode up to `max_count` training items, with augmented copies if the model was trained with `augment`."""
    max_count, augment = min(max_count, _MAX_LATENT_VALUES // model.settings.z_dim), model.settings.augment
    indices = subsample_evenly(torch.arange(len(data.train)), max_count)
    copy_count = 1 if augment == "none" else min(_MAX_AUGMENTED_COPIES, max_count // len(indices))
    index_batches = indices.repeat(copy_count).split(model.eval_batch_size)
    batches = (augment_images(as_tensor(data.train[batch.numpy()]), augment, generator) for batch in index_batches)
    means, logvars = zip(*(compute_posteriors(model.module, batch) for batch in batches), strict=True)
    return Posterior(torch.cat(means), torch.cat(logvars))


def _compute_flow_loss(flow: FlowSampler, posterior: Posterior, generator: torch.Generator) -> Tensor:
    posterior_noise, source_noise = torch.randn(2, *posterior.mu.shape, generator=generator)
    times = torch.rand(len(source_noise), 1, generator=generator) ** _TIME_EXPONENT
    z, device = posterior.draw(posterior_noise), flow.gaussian.mean.device
    return flow.compute_loss(z.to(device), source_noise.to(device), times.to(device))


@torch.no_grad()
def _compute_validation_loss(flow: FlowSampler, posterior: Posterior) -> float:
    generator = torch.Generator().manual_seed(0)
    batches = zip(*(tensor.split(_MAX_BATCH_SIZE) for tensor in posterior), strict=True)
    return sum(float(_compute_flow_loss(flow, Posterior(*batch), generator)) for batch in batches)
