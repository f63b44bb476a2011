"""Comparison of a model with probabilistic PCA, which is equivalent to a linear VAE."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from vae.config.likelihoods import LIKELIHOODS
from vae.data.dataset import ANNOTATION_FIELDS, Data
from vae.evaluation.baseline_results import BaselineComparison
from vae.evaluation.metrics import NEG_ELBO, EvaluationContext, Metric
from vae.evaluation.validation import compute_baseline_nll, evaluate_elbo
from vae.inference.batches import iter_flat_inputs, iter_reconstructions, subsample_evenly
from vae.inference.trained_model import Vae
from vae.model.likelihoods.gaussian import MIN_STD
from vae.samplers.ppca import ProbabilisticPca
from vae.support.precision import full_precision

_MIN_FIT_ITEMS, _FIT_ITEMS_PER_COMPONENT = 10_000, 100
_MAX_FIT_VALUES = 150_000_000  # 600 MB, and the decomposition can need three times as much
_MIN_ITEMS_PER_COMPONENT_FOR_NLL = 10  # with fewer, PCA underestimates the noise so much that any model beats it


@torch.inference_mode()
def compare_with_pca(model: Vae, data: Data, objective: Metric = NEG_ELBO) -> BaselineComparison:
    """Fit probabilistic PCA with `z_dim` components to training items, and score it and `model` on the validation set.

    Both are also scored by `objective` if that is maximized and requires annotations.
    """
    values_per_item, z_dim = math.prod(data.schema.input_shape), model.settings.z_dim
    max_fit_count = min(max(_MIN_FIT_ITEMS, _FIT_ITEMS_PER_COMPONENT * z_dim), _MAX_FIT_VALUES // values_per_item)
    train = subsample_evenly(data.train, max_fit_count)
    points, offset = torch.empty(len(train), values_per_item), 0
    for x in iter_flat_inputs(model.module, train):
        points[offset : offset + len(x)] = x
        offset += len(x)

    with full_precision(torch.device("cpu")):
        pca = ProbabilisticPca.fit(points, z_dim, MIN_STD**2)
        neg_elbo = evaluate_elbo(model, data.validation).metrics[NEG_ELBO.name]
        comparison = BaselineComparison(len(pca.variances), nats=neg_elbo)
        if data.schema.transform.is_discrete:  # a Gaussian density is not comparable with a probability mass
            independent_nll = compute_baseline_nll(model, data, data.validation, len(data.validation))
            comparison = replace(comparison, blind_nats=independent_nll, aims_at_nats=objective.is_in_nats)
        else:
            comparison = replace(comparison, pca_nats=_compute_pca_nll(pca, model, data, len(train)))
        if not data.schema.modality.is_flat:  # PCA reconstructs a row exactly if z_dim reaches its length
            psnr, pca_psnr = _compute_model_and_pca_psnr(pca, model, data)
            comparison = replace(comparison, psnr=psnr, pca_psnr=pca_psnr)

    if objective.requirement not in ANNOTATION_FIELDS or objective.goal != "max":
        return comparison
    score = objective.evaluate(EvaluationContext(model, data, {}))[objective.name]
    pca_score = objective.evaluate(EvaluationContext(model, data, {}, pca=pca))[objective.name]
    return replace(comparison, purpose=objective.label, score=score, pca_score=pca_score)


def _compute_pca_nll(pca: ProbabilisticPca, model: Vae, data: Data, fit_count: int) -> float | None:
    """Return PCA's mean validation NLL, or None if it is not comparable with the model's -ELBO."""
    has_too_few_items = fit_count < _MIN_ITEMS_PER_COMPONENT_FOR_NLL * len(pca.variances)
    if has_too_few_items or LIKELIHOODS[model.settings.likelihood].is_binary:
        return None
    # The probability of an 8-bit value is approximated by the density times the bin width.
    discretization_nll = len(pca.mean) * math.log(data.scale) if model.likelihood.is_discretized else 0
    nll = torch.cat([pca.compute_nll(x) for x in iter_flat_inputs(model.module, data.validation)])
    return float(nll.mean()) + discretization_nll


def _compute_model_and_pca_psnr(pca: ProbabilisticPca, model: Vae, data: Data) -> tuple[float, float]:
    """Compute both on encoder inputs, where the peak of 1 is white or one standard deviation of continuous data."""
    to_input, value_range = model.likelihood.to_encoder_input, data.schema.transform.value_range
    model_pairs = (
        (to_input(x), to_input(reconstruction))
        for x, reconstruction in iter_reconstructions(model.module, data.validation)
    )
    pca_pairs = ((x, pca.reconstruct(x).clamp(*value_range)) for x in iter_flat_inputs(model.module, data.validation))
    return compute_psnr(model_pairs), compute_psnr(pca_pairs)


def compute_psnr(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Return the PSNR in dB, at most 100, of the mean squared error over batches of (items, reconstructions)."""
    squared_errors = torch.cat([(x - reconstruction).square().flatten(1).mean(1) for x, reconstruction in pairs])
    return float(-10 * squared_errors.mean().clamp(min=1e-10).log10())
