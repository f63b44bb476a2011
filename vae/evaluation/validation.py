"""ELBO evaluation for validation and test sets. The noise is fixed, so the same weights always get the same score."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from vae.data.dataset import Data
from vae.data.sparse import Items
from vae.evaluation.metrics import ACTIVE_UNITS, BITS_PER_DIM, KL, NEG_ELBO, RECON, EvaluationContext
from vae.inference.batches import as_floats, iter_chunks, subsample_evenly
from vae.inference.scoring import compute_mean_elbo_terms
from vae.inference.trained_model import Vae
from vae.model.likelihoods.factory import create_likelihood


class ValidationResult(NamedTuple):
    """The result of `evaluate_elbo`."""

    metrics: dict[str, float]
    """The values of `VALIDATION_METRICS` by name. Bits per dimension requires a discretized likelihood."""
    kl_by_latent: list[float]
    """The mean KL of each latent, in nats."""


def evaluate_elbo(model: Vae, items: Items | Tensor) -> ValidationResult:
    """Compute the -ELBO, its two terms and the number of active latents of a float32 model on stored items."""
    reconstruction_nll, kl_by_latent, is_active = compute_mean_elbo_terms(model.module, items)
    kl = sum(kl_by_latent)
    neg_elbo = reconstruction_nll + kl
    metrics = {
        NEG_ELBO.name: neg_elbo,
        RECON.name: reconstruction_nll,
        KL.name: kl,
        ACTIVE_UNITS.name: int(is_active.sum()),
    }
    if model.likelihood.is_discretized:
        metrics[BITS_PER_DIM.name] = to_bits_per_dim(neg_elbo, model)
    return ValidationResult(metrics, [round(latent_kl, 3) for latent_kl in kl_by_latent])


@torch.inference_mode()
def compute_baseline_nll(model: Vae, data: Data, items: Items, max_count: int = 256) -> float:
    """Return the mean NLL of up to `max_count` of `items` under a baseline without latents.

    The baseline is an untrained likelihood with the training mean of each value, or the marginal of each table column.
    """
    likelihood = create_likelihood(model.settings.likelihood, model.schema).eval()
    params = likelihood.compute_initial_bias(torch.from_numpy(data.mean_item))
    chunks = iter_chunks(subsample_evenly(items, max_count), model.eval_batch_size)
    batches = (as_floats(chunk, model.schema.transform) for chunk in chunks)
    nll = torch.cat([likelihood.compute_nll(params.expand(len(x), 1, *params.shape), x) for x in batches])
    return float(nll.mean())


def to_bits_per_dim(nll: float, model: Vae) -> float:
    """Convert an NLL in nats per item to bits per dimension."""
    return nll / (math.prod(model.shape) * math.log(2))


def evaluate_beta_loss(context: EvaluationContext) -> float:
    """Return the validation reconstruction loss + beta x KL, with the model's own beta."""
    metrics = context.validation_metrics
    return metrics[RECON.name] + context.model.settings.beta * metrics[KL.name]
