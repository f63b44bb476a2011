import math

import numpy as np
import pytest
from models import create_model
from sklearn.decomposition import PCA

import vae
from vae import Settings
from vae.evaluation.baseline_results import BaselineComparison
from vae.evaluation.pca_baseline import compare_with_pca


def test_pca_baseline_matches_scikit_learn(patches):
    train, held_out = (items.reshape(len(items), -1) / 255 for items in (patches.train, patches.validation))
    pca = PCA(24, svd_solver="full").fit(train)
    mean_squared_error = np.mean((pca.inverse_transform(pca.transform(held_out)).clip(0, 1) - held_out) ** 2)
    baseline = compare_with_pca(create_model(Settings(z_dim=24, hidden=8), patches.shape).eval(), patches)
    assert baseline.rank == 24 and baseline.pca_psnr == pytest.approx(-10 * math.log10(mean_squared_error), abs=0.01)
    assert baseline.pca_nats == pytest.approx(-pca.score(held_out) + 768 * math.log(255), rel=1e-3)
    assert baseline.warning == "The best trial does not beat PCA in reconstruction or likelihood."


def test_pca_nll_is_omitted_for_bernoulli_likelihood(digits):
    baseline = compare_with_pca(vae.train(digits, 3, z_dim=2), digits)
    assert baseline.pca_nats is None and baseline.psnr > baseline.pca_psnr and "ELBO" not in str(baseline)


def test_pca_scores_are_finite_if_z_dim_exceeds_input_size(patches):
    data = vae.Data("tiny", patches.train[..., :2, :2], patches.validation[..., :2, :2], allow_overlap=True)
    baseline = compare_with_pca(create_model(Settings(z_dim=64, hidden=8), data.shape).eval(), data)
    assert baseline.rank == 12 and math.isfinite(baseline.pca_nats + baseline.pca_psnr)


def test_pca_nll_is_omitted_for_too_few_training_items(patches):
    data = vae.Data("few", patches.train[::9], patches.validation)
    assert compare_with_pca(create_model(Settings(z_dim=64, hidden=8), data.shape).eval(), data).pca_nats is None


def test_warning_names_only_metrics_worse_than_pca():
    worse, better = (BaselineComparison(8, neg_elbo, psnr=30, pca_psnr=29, pca_nats=90) for neg_elbo in (100, 80))
    assert worse.warning.endswith("PCA in likelihood.") and not better.warning
