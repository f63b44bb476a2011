import math
from dataclasses import replace

import pytest
import torch
from models import create_model
from torch import nn
from torch.distributions import MultivariateNormal, Normal
from torch.nn import functional as F
from torchmetrics.image.fid import FrechetInceptionDistance

import vae
from vae import Settings
from vae.data.image.transform import PixelTransform
from vae.evaluation.nll import compute_importance_weighted_bound
from vae.evaluation.sample_distance import SampleDistance
from vae.evaluation.validation import evaluate_elbo
from vae.model.likelihoods.bernoulli import BernoulliLikelihood
from vae.model.likelihoods.gaussian import MIN_STD, GaussianLikelihood
from vae.samplers.gaussian_mixture import GaussianMixtureSampler
from vae.training.feature_extractor import ensure_feature_extractor


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def create_gaussian_likelihood(std, is_eight_bit):
    likelihood = GaussianLikelihood((1, 1, 1), PixelTransform.create(is_eight_bit)).eval().requires_grad_(False)
    likelihood.spread.fill_(math.log((std - MIN_STD) / likelihood._INITIAL_STD) / likelihood._LR_MULTIPLIER)
    return likelihood


def test_importance_weighted_bound_converges_to_nll_of_linear_gaussian_model():
    weights, std = torch.randn(6, 2) * 0.03, 0.02
    marginal = MultivariateNormal(torch.full((6,), 0.5), weights @ weights.T + std**2 * torch.eye(6))
    covariance = torch.linalg.inv(torch.eye(2) + weights.T @ weights / std**2)

    class Encoder(nn.Module):
        def forward(self, x):  # wider than the true posterior and biased, so that the ELBO is loose
            mu = (x.flatten(1) - 0.5) @ weights @ covariance / std**2
            return mu + 0.3, (4 * covariance.diag()).log().expand_as(mu)

    class Decoder(nn.Module):
        def forward(self, z):
            return (0.5 + z @ weights.T).logit().view(-1, 1, 2, 3)

    model = create_model(
        Settings(z_dim=2, network="linear:build"), (1, 2, 3), network=lambda shape, z_dim: (Encoder(), Decoder())
    )
    model.module.likelihood = create_gaussian_likelihood(std, is_eight_bit=False)
    x = marginal.sample([300])
    exact_nll, images = -float(marginal.log_prob(x).mean()), x.view(-1, 1, 2, 3)
    bounds = {count: compute_importance_weighted_bound(model.eval(), images, count) for count in (1, 5, 2000)}
    assert bounds[2000] == pytest.approx(exact_nll, abs=0.01)
    assert bounds[1] > bounds[5] + 1 > bounds[2000] + 1
    assert evaluate_elbo(model, images).metrics["val_neg_elbo"] == pytest.approx(bounds[1], abs=0.3)


@pytest.mark.parametrize("std", [0.003, 0.05, 0.6])
@pytest.mark.parametrize("logit", [-9.0, 0.3, 4.0])
def test_gaussian_bin_masses_sum_to_one_and_match_cdf(std, logit):
    levels = torch.arange(256) / 255
    likelihood = create_gaussian_likelihood(std, is_eight_bit=True)
    nll = likelihood.compute_nll(torch.full((256, 1, 1, 1, 1), logit), levels.view(-1, 1, 1, 1))[:, 0]
    cdf_at_edges = Normal(torch.tensor(logit).double().sigmoid(), std).cdf(levels[1:].double() - 0.5 / 255)
    expected_masses = F.pad(F.pad(cdf_at_edges, (1, 0)), (0, 1), value=1).diff()
    assert nll.isfinite().all() and float((-nll).exp().sum()) == pytest.approx(1, abs=1e-4)
    has_mass = expected_masses > 1e-9
    torch.testing.assert_close(nll[has_mass].double(), -expected_masses[has_mass].log(), atol=2e-3, rtol=1e-4)


def test_gaussian_training_nll_matches_evaluation_and_std_has_minimum():
    likelihood, logits = create_gaussian_likelihood(0.1, is_eight_bit=True), torch.randn(9, 1, 4, 4) / 2
    x = (logits.sigmoid() + 0.03 * torch.randn_like(logits)).mul(255).round() / 255
    evaluation_nll = float(likelihood.compute_mean_nll(logits, x))
    assert evaluation_nll == pytest.approx(float(likelihood.train().compute_mean_nll(logits, x)), abs=0.01)
    likelihood.spread.fill_(-1e3)
    assert float(likelihood.compute_std()) == pytest.approx(MIN_STD)


def test_bernoulli_nll_matches_pytorch():
    logits, x = torch.randn(3, 4, 1, 5, 5) * 30, torch.rand(3, 1, 5, 5)
    expected = F.binary_cross_entropy_with_logits(logits, x[:, None].expand_as(logits), reduction="none")
    likelihood = BernoulliLikelihood((1, 5, 5), PixelTransform.create(True))
    torch.testing.assert_close(likelihood.compute_nll(logits, x), expected.sum((2, 3, 4)))


def test_mixture_sampler_fits_clusters_and_keeps_prior_for_inactive_latents():
    centers = torch.where(torch.rand(3000) < 0.25, -2.0, 2.0)
    mu = torch.stack([torch.zeros(3000), centers + 0.2 * torch.randn(3000)], dim=1)
    noise = torch.randn(5000, 2)
    z = GaussianMixtureSampler.fit(mu, torch.tensor([0, -8.0]).expand(3000, 2)).sample_latents(noise, noise, None)
    assert float((z[:, 1] < 0).float().mean()) == pytest.approx(0.25, abs=0.03)
    assert (z[:, 1].abs() > 1).all() and float(z[:, 0].std()) == pytest.approx(1, abs=0.05)
    assert GaussianMixtureSampler.fit(mu * 0, mu * 0) is None


@pytest.fixture(scope="module")
def trained_model(digits):
    return vae.train(digits, 12, beta=0.5)


@pytest.fixture(scope="module")
def underfit_model(digits):
    return vae.train(digits, 1, z_dim=2, hidden=16)


@pytest.mark.parametrize("has_labels", [True, False])
def test_sample_distance_ranks_real_items_then_better_samples(
    has_labels, digits, trained_model, underfit_model, tmp_path
):
    data = replace(digits, folder=tmp_path) if has_labels else replace(digits, folder=tmp_path, labels={}, classes=[])
    extractor_path = ensure_feature_extractor(data)
    modified_at = extractor_path.stat().st_mtime_ns
    distance = SampleDistance(ensure_feature_extractor(data), data, data.validation)
    assert (
        distance.floor
        < distance.evaluate_model(trained_model)
        < distance.evaluate_model(trained_model, temperature=1)
        < distance.evaluate_model(underfit_model)
    )
    assert extractor_path.stat().st_mtime_ns == modified_at


def test_sample_distance_matches_torchmetrics(digits, trained_model):
    distance = SampleDistance(ensure_feature_extractor(digits), digits, digits.validation)
    distance.extractor.num_features = 64
    fid = FrechetInceptionDistance(distance.extractor, normalize=True)
    fid.update(torch.tensor(digits.validation) / 255, real=True)
    fid.update(trained_model.sample(4000, seed=0), real=False)
    assert distance.evaluate_model(trained_model) == pytest.approx(float(fid.compute()), rel=1e-3)


def test_loaded_model_uses_mixture_sampler_unless_temperature_is_set(trained_model, tmp_path):
    vae.save(trained_model, tmp_path / "model")
    model = vae.load(tmp_path / "model")
    assert torch.equal(model.sample(300, 1), trained_model.sample(300, 1))
    torch.testing.assert_close(model.sample(300, 1)[:3], model.sample(3, 1))
    assert not torch.allclose(model.sample(3, 1), model.sample(3, 1, temperature=1))
    torch.testing.assert_close(model.sample(2, temperature=0), model.decode(torch.zeros(2, 16)))
