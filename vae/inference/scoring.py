"""Per-item and mean ELBO scores. The noise has a fixed seed, so the same weights always give the same result."""

from typing import NamedTuple

import torch
from torch import Tensor

from vae.config.likelihoods import LIKELIHOODS
from vae.data.sparse import Items
from vae.inference.batches import as_floats, iter_chunks, iter_model_inputs
from vae.model.autoencoder import Autoencoder
from vae.model.posterior import ACTIVE_VARIANCE_THRESHOLD, Posterior
from vae.support.precision import full_precision

_ANTITHETIC_PAIR_COUNT = 2


class ItemScores(NamedTuple):
    """The scores that `Vae.scores` returns. Each field has shape (N,), and a higher value means a less likely item."""

    neg_elbo: Tensor
    """The negative ELBO, `recon + kl`, in nats."""
    recon: Tensor
    """The reconstruction NLL, E_q[-log p(x | z)], in nats."""
    kl: Tensor
    """KL(q(z | x) || p(z)), in nats."""
    percentile: Tensor
    """The percentage of validation items with a lower -ELBO. NaN if the model has no validation scores."""


class MeanElboTerms(NamedTuple):
    """The terms of the -ELBO, in nats per item."""

    recon: float
    kl_by_latent: list[float]
    is_active: Tensor
    """(z_dim,): whether each latent's posterior mean varies between the items."""


@torch.inference_mode()
def compute_mean_elbo_terms(module: Autoencoder, items: Items | Tensor) -> MeanElboTerms:
    """Average the terms of the -ELBO over stored `items`, in float32 and with one sample per item."""
    noise = torch.randn(len(items), module.settings.z_dim, generator=torch.Generator().manual_seed(0))
    noise = noise.to(module.device)
    totals = torch.zeros(1 + module.settings.z_dim, dtype=torch.float64, device=module.device)
    means = []
    with full_precision(module.device):
        for x, chunk_noise in zip(iter_model_inputs(module, items), noise.split(module.eval_batch_size), strict=True):
            recon, kl, mu = module(x, chunk_noise)
            totals += torch.cat([recon[None], kl]) * len(x)
            means.append(mu)
    recon, *kl_by_latent = (totals / len(items)).tolist()
    return MeanElboTerms(recon, kl_by_latent, torch.cat(means).var(dim=0, correction=0) > ACTIVE_VARIANCE_THRESHOLD)


def score_stored_items(module: Autoencoder, items: Items | Tensor) -> Tensor:
    """Return the -ELBO of each stored item, on the CPU."""
    chunks = (as_floats(chunk, module.transform) for chunk in iter_chunks(items, module.eval_batch_size))
    return torch.cat([score_items(module, x).neg_elbo for x in chunks]).cpu()


def score_items(module: Autoencoder, x: Tensor, calibration_scores: Tensor | None = None) -> ItemScores:
    """Score each item. All items get the same noise, so no score depends on the rest of the batch.

    Args:
        module: The autoencoder. It is in evaluation mode during the call.
        x: The items, on any device.
        calibration_scores: The sorted -ELBOs that define the percentiles.

    Returns:
        The scores, on the device of `x`.
    """
    generator = torch.Generator().manual_seed(0)
    training_submodules = [submodule for submodule in module.modules() if submodule.training]
    # Variance reduction: antithetic pairs make the noise's odd moments exactly 0, and scaling makes its variance 1.
    noise = torch.randn(_ANTITHETIC_PAIR_COUNT, module.settings.z_dim, generator=generator)
    noise = (torch.cat([noise, -noise]) / noise.square().mean(0).sqrt()).to(module.device)
    thresholds = torch.rand(module.shape, generator=generator).to(module.device)
    module.eval()
    try:
        with torch.inference_mode(), full_precision(module.device):
            terms = [
                _compute_item_terms(module, batch.to(noise), noise, thresholds)
                for batch in x.split(max(1, module.eval_batch_size // 2))
            ]
    finally:
        for submodule in training_submodules:
            submodule.training = True
    recon, kl = (torch.cat(chunks).to(x.device) for chunks in zip(*terms, strict=True))
    return ItemScores(recon + kl, recon, kl, _compute_percentiles(recon + kl, calibration_scores))


def _compute_item_terms(module: Autoencoder, x: Tensor, noise: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor]:
    """Return each item's reconstruction NLL and KL, averaged over `noise` (K, z_dim). `thresholds` binarize `x`."""
    if not len(x):
        return x.new_empty(0), x.new_empty(0)
    if module.settings.binarise:
        x = (x > thresholds).to(x)
    elif LIKELIHOODS[module.settings.likelihood].is_binary:
        x = x.clamp(0, 1)  # outside [0, 1], cross-entropy has no lower bound, so an outlier could score best
    mu, logvar = module.encode(x)
    z = Posterior(mu[:, None], logvar[:, None]).draw(noise)  # (N, K, z_dim)
    repeated = Posterior(mu.repeat_interleave(len(noise), 0), logvar.repeat_interleave(len(noise), 0))
    reconstruction_nll = module.compute_reconstruction_nll(x, z)
    kl = module.prior.kl(repeated, z.flatten(0, 1)).view(z.shape).sum(2)
    return reconstruction_nll.mean(1), kl.mean(1)


def _compute_percentiles(scores: Tensor, calibration_scores: Tensor | None) -> Tensor:
    if calibration_scores is None:
        return torch.full_like(scores, torch.nan)
    ranks = torch.searchsorted(calibration_scores.to(scores), scores)
    return (ranks * (100 / len(calibration_scores))).where(~scores.isnan(), torch.nan)
