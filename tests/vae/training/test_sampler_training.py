import math

import pytest
import torch

import vae
from vae import Data, Settings, Trainer
from vae.model.posterior import Posterior
from vae.samplers.flow import FlowSampler
from vae.samplers.flow_correction import create_flow_correction
from vae.training import sampler_training
from vae.training.auxiliary import iter_learning_rates, minimize_loss


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def fit_gaussian_sampler(latents):
    return FlowSampler.fit(Posterior(latents, torch.full_like(latents, -30)))


def sample_latents(flow, count):
    noise = torch.randn(count, len(flow.gaussian.mean))
    with torch.no_grad():
        return flow.sample_latents(noise, noise, None)


def test_gaussian_sampler_matches_latent_mean_and_covariance():
    latents = torch.randn(4000, 200) @ torch.randn(200, 200) / 14 + 3
    samples = sample_latents(fit_gaussian_sampler(latents), 40_000)
    torch.testing.assert_close(samples.mean(0), latents.mean(0), atol=0.03, rtol=0)
    torch.testing.assert_close(samples.T.cov(), latents.T.cov(), atol=0.05, rtol=0)


@pytest.mark.parametrize("grid", [(1, 1), (2, 2)])
def test_trained_flow_separates_two_clusters_that_a_gaussian_merges(grid):
    latents = torch.randint(2, (4000, 1)) * 2.0 - 1 + 0.1 * torch.randn(4000, 7)
    gaussian = fit_gaussian_sampler(latents)
    flow = FlowSampler(gaussian.gaussian, create_flow_correction(7, grid, {}))

    def compute_batch_loss():
        return flow.compute_loss(latents[torch.randint(4000, [64])], torch.randn(64, 7), torch.rand(64, 1))

    minimize_loss(compute_batch_loss, flow.correction, iter_learning_rates(3e-3, 10, 120), "soap")
    gaussian_gap_fraction, flow_gap_fraction = (
        float((sample_latents(sampler, 1000).mean(1).abs() < 0.5).float().mean()) for sampler in (gaussian, flow)
    )
    assert gaussian_gap_fraction > 0.3 and flow_gap_fraction < 0.1


@pytest.fixture
def grid_model(patches):
    trainer = Trainer(Settings(network="resnet", z_dim=192, hidden=96, depth=1), patches)
    trainer.train_epoch()
    return trainer.fitted_model()


def test_gaussian_and_trained_flow_samplers_round_trip_through_checkpoint(grid_model, patches, tmp_path):
    samples = []
    for steps in (0, 80):
        if steps:
            grid_model = sampler_training.train_sampler(grid_model, patches, steps).model
        vae.save(grid_model, tmp_path / "model")
        loaded = vae.load(tmp_path / "model")
        assert bool(loaded.sampler.correction) == bool(steps)
        samples.append(loaded.sample(5, seed=0))
        torch.testing.assert_close(samples[-1], grid_model.sample(300, seed=0)[:5], atol=1e-4, rtol=0)
    assert not samples[0].allclose(samples[1])


def test_train_sampler_discards_diverged_weights(grid_model, patches, monkeypatch):
    monkeypatch.setattr(sampler_training, "_LR", math.inf)
    assert sampler_training.train_sampler(grid_model, patches, 2) == (grid_model, {}, 2)
    assert grid_model.sampler.correction is None and grid_model.sample(2).isfinite().all()
    monkeypatch.undo()
    trained_weights = sampler_training.train_sampler(grid_model, patches, 80).weights
    monkeypatch.setattr(sampler_training, "_LR", 1.0)
    torch.testing.assert_close(
        sampler_training.train_sampler(grid_model, patches, 5, trained_weights).weights, trained_weights
    )


def test_train_adds_flow_sampler_only_above_z_dim_threshold(patches):
    at_threshold, above_threshold = (vae.train(patches, 3, z_dim=z_dim, hidden=32, depth=1) for z_dim in (64, 65))
    assert not isinstance(at_threshold.sampler, FlowSampler) and above_threshold.sampler.correction


def test_train_handles_fewer_items_than_latent_dimensions(patches):
    model = vae.train(Data("ten", patches.train[::200], patches.validation[::30]), 1, z_dim=200, hidden=8)
    assert model.sample(2).isfinite().all()
