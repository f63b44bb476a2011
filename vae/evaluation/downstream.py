"""Metrics for two downstream tasks: linear probing of the latents, and anomaly detection."""

import warnings

import numpy as np
import torch
from numpy.typing import NDArray

from vae.data.sparse import Items
from vae.evaluation.metrics import EvaluationContext
from vae.inference.batches import compute_posteriors, iter_flat_inputs
from vae.inference.scoring import score_stored_items
from vae.support.precision import full_precision

_MAX_ITEMS = 5000


def compute_latents(context: EvaluationContext, items: Items) -> NDArray[np.float64]:
    """Return the posterior means of `items`, or their PCA projections if `context.pca` is set."""
    if pca := context.pca:
        projections = [(x - pca.mean) @ pca.axes for x in iter_flat_inputs(context.model.module, items)]
        return torch.cat(projections).double().numpy()
    with full_precision(context.model.device):
        return compute_posteriors(context.model.module, items).mu.double().numpy()


def sample_row_indices(items: Items, max_count: int = _MAX_ITEMS) -> NDArray[np.int64]:
    """Return the sorted indices of a random subset of `items`, with a fixed seed.

    Evenly spaced rows of a factorial data set could all have the same value of a factor.
    """
    return np.sort(np.random.RandomState(0).permutation(len(items))[:max_count])


def evaluate_linear_probe(context: EvaluationContext) -> float:
    """Return the validation accuracy of a logistic regression on the standardized latents of training items."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    data = context.data
    train_indices = sample_row_indices(data.train)
    validation_indices = sample_row_indices(data.validation, 2 * _MAX_ITEMS)
    train_latents = compute_latents(context, data.train[train_indices])
    validation_latents = compute_latents(context, data.validation[validation_indices])
    mean, std = train_latents.mean(0), train_latents.std(0) + 1e-12
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        classifier = LogisticRegression().fit((train_latents - mean) / std, data.labels["train"][train_indices])
    return float(classifier.score((validation_latents - mean) / std, data.labels["validation"][validation_indices]))


def evaluate_anomaly_auroc(context: EvaluationContext) -> float:
    """Return the AUROC: the probability that an anomaly has a higher -ELBO than a normal validation item."""
    from sklearn.metrics import roc_auc_score

    normal_scores, anomaly_scores = (
        _compute_anomaly_scores(context, items[sample_row_indices(items)])
        for items in (context.data.validation, context.data.anomalies["validation"])
    )
    is_anomaly = [False] * len(normal_scores) + [True] * len(anomaly_scores)
    return float(roc_auc_score(is_anomaly, torch.cat([normal_scores, anomaly_scores])))


def _compute_anomaly_scores(context: EvaluationContext, items: Items) -> torch.Tensor:
    if pca := context.pca:
        return torch.cat([pca.compute_nll(x) for x in iter_flat_inputs(context.model.module, items)])
    return score_stored_items(context.model.module, items)
