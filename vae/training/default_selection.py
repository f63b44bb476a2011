"""Selection of the default settings for a dataset and an objective. This module does not import torch."""

import math

import numpy as np

from vae.config.defaults import Defaults, create_defaults
from vae.config.downstream_defaults import adapt_to_disentanglement, adapt_to_linear_probe
from vae.config.likelihoods import LIKELIHOODS
from vae.config.statistics import DatasetStatistics
from vae.data.dataset import Data
from vae.evaluation.metrics import NEG_ELBO, Metric

_MAX_ITEMS, _MAX_VALUES = 1000, 20_000_000


def select_defaults(data: Data, objective: Metric = NEG_ELBO) -> Defaults:
    """Select the current version's default settings and search space.

    Args:
        data: The dataset to train on.
        objective: The metric that ranks the models.

    Returns:
        The defaults, for `resolve_settings`.
    """
    schema = data.schema
    statistics = DatasetStatistics(
        schema.modality.name, schema.shape, schema.transform.name, len(data.train), data.saturated_fraction
    )
    defaults = create_defaults(statistics, optimizes_likelihood=objective.requirement == "a likelihood")
    if objective.is_disentanglement:
        collapse_beta = _estimate_collapse_beta(data, LIKELIHOODS[defaults.likelihood].is_binary)
        return adapt_to_disentanglement(defaults, statistics, collapse_beta)
    return adapt_to_linear_probe(defaults) if objective.requirement == "labels" else defaults


def _estimate_collapse_beta(data: Data, is_binary: bool) -> float:
    """Estimate the beta at which the posterior collapses.

    It is the largest eigenvalue of the covariance of `data.train`, in units of the noise variance.
    """
    item_count = max(2, min(_MAX_ITEMS, _MAX_VALUES // math.prod(data.shape)))
    indices = np.sort(np.random.RandomState(0).permutation(len(data.train))[:item_count])
    flat_items = data.schema.transform.scale_for_display(np.asarray(data.train[indices]) / data.scale).reshape(
        len(indices), -1
    )
    mean = flat_items.mean(0)
    noise_variance = mean * (1 - mean) + 1e-3 if is_binary else flat_items.var(0).mean() + 1e-9
    scaled = (flat_items - mean) / np.sqrt(noise_variance)
    return max(1.0, float(np.linalg.eigvalsh(scaled @ scaled.T)[-1]) / len(indices))
