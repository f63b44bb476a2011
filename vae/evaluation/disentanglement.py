"""The disentanglement metrics MIG, DCI and UDR. Latents are (N, D), and ground-truth factors are integers (N, F)."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import entropy, rankdata
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import mutual_info_score

from vae.evaluation.downstream import compute_latents, sample_row_indices
from vae.evaluation.metrics import EvaluationContext
from vae.model.posterior import ACTIVE_VARIANCE_THRESHOLD

Matrix = NDArray[Any]
_MAX_MIG_ITEMS, _MAX_DCI_ITEMS = 10_000, 2000
_MIG_BIN_COUNT = 20


def evaluate_mig(context: EvaluationContext) -> float:
    """Return the mutual information gap on the validation set."""
    return compute_mutual_information_gap(*_sample_latents_and_factors(context, _MAX_MIG_ITEMS))


def evaluate_dci(context: EvaluationContext) -> float:
    """Return the DCI disentanglement score on the validation set."""
    importance = compute_importance_matrix(*_sample_latents_and_factors(context, _MAX_DCI_ITEMS))
    return compute_dci_disentanglement(importance)


def evaluate_udr(context: EvaluationContext) -> float:
    """Return the unsupervised disentanglement ranking score: the median pairwise UDR with the peer seeds."""
    items = context.data.validation[sample_row_indices(context.data.validation)]
    latents = compute_latents(context, items)
    peer_latents = [compute_latents(replace(context, model=peer), items) for peer in context.peers]
    return float(np.median([compute_pairwise_udr(latents, other_latents) for other_latents in peer_latents]))


def _sample_latents_and_factors(context: EvaluationContext, max_count: int) -> tuple[Matrix, Matrix]:
    """Return the latents and factors of a validation subset, without the factors that are constant in it."""
    indices = sample_row_indices(context.data.validation, max_count)
    factors = context.data.factors["validation"][indices]
    return compute_latents(context, context.data.validation[indices]), factors[:, np.ptp(factors, axis=0) > 0]


def compute_mutual_information_gap(latents: Matrix, factors: Matrix) -> float:
    """Compute the MIG (Chen et al. 2018, arXiv:1802.04942).

    A factor's gap is the difference between the two highest mutual informations of a latent with it, divided by the
    factor's entropy. The MIG is the mean gap.
    """
    binned_latents = [np.digitize(latent, np.histogram_bin_edges(latent, _MIG_BIN_COUNT)[:-1]) for latent in latents.T]
    gaps = []
    for factor in factors.T:
        *_, second_highest, highest = sorted([0.0, *(mutual_info_score(factor, latent) for latent in binned_latents)])
        factor_entropy = mutual_info_score(factor, factor)
        gaps.append((highest - second_highest) / factor_entropy)
    return float(np.mean(gaps))


def compute_importance_matrix(latents: Matrix, factors: Matrix) -> Matrix:
    """Return the feature importance (D, F) of each latent in a random forest that predicts each factor.

    With `min_samples_leaf=8`, the result agrees with the standard gradient-boosted trees, which are 50 times slower.
    """
    forest = RandomForestClassifier(8, max_features=None, min_samples_leaf=8, random_state=0)
    return np.stack([forest.fit(latents, factor).feature_importances_ for factor in factors.T], axis=1)


def compute_dci_disentanglement(importance: Matrix) -> float:
    """Compute the DCI disentanglement score (Eastwood and Williams 2018) from an importance matrix (D, F).

    A latent scores 1 minus the entropy of its importances. The scores are averaged, weighted by total importance.
    """
    nonzero_rows = importance[importance.sum(1) > 0]
    if not len(nonzero_rows):
        return 0.0
    latent_scores = 1 - entropy(nonzero_rows, base=importance.shape[1], axis=1)
    return float(np.average(latent_scores, weights=nonzero_rows.sum(1)))


def compute_pairwise_udr(first_latents: Matrix, second_latents: Matrix) -> float:
    """Compute the UDR score of two models from Spearman correlations (Duan et al. 2020, arXiv:1905.12614).

    The score is 1 if their active latents match one to one.
    """
    first_ranks, second_ranks = (
        rankdata(latents[:, latents.var(0) > ACTIVE_VARIANCE_THRESHOLD], axis=0)
        for latents in (first_latents, second_latents)
    )
    if not (first_ranks.size and second_ranks.size):
        return 0.0
    first_count = first_ranks.shape[1]
    similarity = np.abs(np.corrcoef(first_ranks.T, second_ranks.T)[:first_count, first_count:])
    relative_strengths = [similarity.max(axis) ** 2 / (similarity.sum(axis) + 1e-12) for axis in (0, 1)]
    return float(np.concatenate(relative_strengths).mean())
