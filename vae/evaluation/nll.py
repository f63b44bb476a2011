"""The importance-weighted estimate of -log p(x) (Burda et al. 2016, arXiv:1509.00519)."""

import math

import torch
from torch import Tensor

from vae.data.sparse import Items
from vae.evaluation.importance_samples import DEFAULT_IMPORTANCE_SAMPLE_COUNT
from vae.evaluation.metrics import EvaluationContext
from vae.inference.batches import iter_model_inputs
from vae.inference.trained_model import Vae
from vae.model.posterior import Posterior
from vae.support.precision import full_precision

_MAX_VALIDATION_ITEMS = 2000


def evaluate_nll(context: EvaluationContext) -> float:
    """Return the importance-weighted bound on the first `_MAX_VALIDATION_ITEMS` validation items."""
    return compute_importance_weighted_bound(context.model, context.data.validation[:_MAX_VALIDATION_ITEMS])


@torch.inference_mode()
def compute_importance_weighted_bound(
    model: Vae, items: Items | Tensor, sample_count: int = DEFAULT_IMPORTANCE_SAMPLE_COUNT
) -> float:
    """Return an upper bound on the mean NLL of `items` in nats, from `sample_count` latent samples per item.

    Items and samples are both processed in batches, so memory use is bounded.
    """
    generator, log_likelihood_sum = torch.Generator().manual_seed(0), 0.0
    batch_size = model.eval_batch_size
    items_per_batch = max(1, 2 * batch_size // sample_count)
    batch_sample_counts = [min(batch_size, sample_count - start) for start in range(0, sample_count, batch_size)]
    with full_precision(model.device):
        for x in iter_model_inputs(model.module, items):
            mu, logvar = model.encode(x)
            for start in range(0, len(x), items_per_batch):
                rows = slice(start, start + items_per_batch)
                posterior = Posterior(mu[rows], logvar[rows])
                log_weights = [
                    _sample_log_weights(model, x[rows], posterior, count, generator) for count in batch_sample_counts
                ]
                log_likelihood_sum += float(torch.cat(log_weights, dim=1).logsumexp(1).sum())
    return math.log(sample_count) - log_likelihood_sum / len(items)


def _sample_log_weights(
    model: Vae, x: Tensor, posterior: Posterior, sample_count: int, generator: torch.Generator
) -> Tensor:
    """Return log p(x, z) - log q(z | x), of shape (N, sample_count)."""
    noise = torch.randn(len(x), sample_count, model.settings.z_dim, generator=generator).to(posterior.mu)
    reconstruction_nll, log_density_ratio = model.module.compute_log_weight_terms(x, posterior, noise)
    return -log_density_ratio - reconstruction_nll
