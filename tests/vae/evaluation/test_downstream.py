from dataclasses import replace

import numpy as np
import pytest
import torch

import vae
from vae.evaluation.downstream import evaluate_anomaly_auroc, evaluate_linear_probe
from vae.evaluation.metrics import METRICS, EvaluationContext
from vae.evaluation.pca_baseline import compare_with_pca
from vae.inference.batches import compute_posteriors


@pytest.fixture(scope="module")
def model(digits):
    return vae.train(digits, 2, hidden=64, z_dim=8)


def test_linear_probe_predicts_linear_labels_but_not_shuffled_labels(model, digits):
    def compute_accuracy(labels):
        return evaluate_linear_probe(EvaluationContext(model, replace(digits, labels=labels), {}))

    splits = {"train": digits.train, "validation": digits.validation}
    latent_sums = {split: compute_posteriors(model.module, items).mu.sum(1).numpy() for split, items in splits.items()}
    labels = {split: (sums > np.median(latent_sums["train"])).astype(int) for split, sums in latent_sums.items()}
    assert compute_accuracy(labels) > 0.98
    labels["validation"] = np.random.default_rng(0).permutation(labels["validation"])
    assert compute_accuracy(labels) == pytest.approx(0.5, abs=0.06)


def test_anomaly_auroc_is_fraction_of_correctly_ordered_pairs(model, digits):
    def compute_auroc(anomalies):
        data = replace(digits, anomalies={"validation": anomalies})
        return evaluate_anomaly_auroc(EvaluationContext(model, data, {}))

    assert compute_auroc(255 - digits.validation[:9]) == 1
    assert compute_auroc(digits.validation) == 0.5
    transposed = digits.validation[:50].swapaxes(2, 3).copy()
    normal_scores, anomaly_scores = (model.score(torch.tensor(x) / 255) for x in (digits.validation, transposed))
    assert compute_auroc(transposed) == pytest.approx(float((anomaly_scores[:, None] > normal_scores).float().mean()))


def test_pca_baseline_is_scored_by_downstream_objective(model, digits):
    baseline = compare_with_pca(model, digits, METRICS["probe"])
    assert baseline.score == evaluate_linear_probe(EvaluationContext(model, digits, {}))
    assert baseline.score != baseline.pca_score == pytest.approx(0.77, abs=0.04)
    assert ("does not beat PCA in probe" in str(baseline)) == (baseline.score <= baseline.pca_score)
