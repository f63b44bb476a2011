"""Each loss is compared with a case that has a closed-form result."""

import math

import pytest
import torch
from models import create_model
from torch import nn
from torch.distributions import Normal

import vae
from vae import Settings, Trainer
from vae.errors import InputError
from vae.model.losses.beta import compute_beta_loss
from vae.model.losses.iwae import compute_iwae_loss
from vae.model.losses.mmd import compute_mmd_loss, estimate_squared_mmd
from vae.model.losses.total_correlation import compute_tc_loss, estimate_total_correlation
from vae.model.posterior import Posterior


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_total_correlation_of_separated_points_is_redundant_entropy():
    def estimate_tc(points):
        mu = torch.tensor(points * 50) * 10.0
        posterior = Posterior(mu, torch.full_like(mu, -2))
        return float(estimate_total_correlation(posterior, posterior.draw(torch.randn_like(mu))))

    assert estimate_tc([[0, 0], [0, 1], [1, 0], [1, 1]] * 16) == pytest.approx(0, abs=1e-5)
    assert estimate_tc([[0, 0], [1, 1]]) == pytest.approx(math.log(2), abs=1e-5)  # both latents encode the same bit
    assert estimate_tc([[0, 0, 0], [1, 1, 1]]) == pytest.approx(2 * math.log(2), abs=1e-5)


def test_total_correlation_matches_closed_form_for_gaussian():
    # With equal means and unit variances, q(z) is a Gaussian with correlation 1/2.
    mu = torch.randn(6400, 1).expand(-1, 2)
    posterior = Posterior(mu, torch.zeros_like(mu))
    tc = estimate_total_correlation(posterior, posterior.draw(torch.randn(6400, 2)))
    assert float(tc) == pytest.approx(-math.log(1 - 0.5**2) / 2, abs=0.02)


def test_squared_mmd_matches_closed_form_for_gaussians():
    def compute_mean_estimate(shift):
        estimates = [estimate_squared_mmd(torch.randn(200, 2) + shift, torch.randn(200, 2)) for _ in range(50)]
        return float(sum(estimates) / len(estimates))

    assert compute_mean_estimate(0) == pytest.approx(0, abs=0.002)
    assert compute_mean_estimate(1) == pytest.approx(2 / 3 * (1 - math.exp(-1 / 3)), abs=0.015)


@pytest.mark.parametrize(("compute_loss", "name"), [(compute_tc_loss, "tc"), (compute_mmd_loss, "mmd")])
@pytest.mark.parametrize("batch_size", [1, 65])
def test_tc_and_mmd_losses_add_weighted_term_to_beta_loss(compute_loss, name, batch_size):
    model = create_model(Settings(hidden=8, z_dim=3, **{f"{name}_weight": 7}), (1, 4, 4))
    x = torch.rand(batch_size, 1, 4, 4)
    args = model, x, model.encode(x), torch.randn(batch_size, 3), torch.tensor(2.0)
    total, terms = compute_loss(*args)
    torch.testing.assert_close(total, compute_beta_loss(*args).total + 7 * terms[name])


@pytest.mark.parametrize("likelihood", ["bernoulli", "gaussian", "logistic"])
def test_iwae_loss_is_neg_elbo_for_one_sample_and_converges_to_nll(likelihood):
    x = torch.rand(1, 1, 2, 2).round()

    def compute_losses(sample_count, batch_size):
        settings = Settings(hidden=8, z_dim=1, likelihood=likelihood, iwae_draws=sample_count)
        model = create_model(settings, (1, 2, 2)).module
        posterior = Posterior(torch.full((batch_size, 1), 0.7), torch.full((batch_size, 1), 0.5))
        args = model, x.expand(batch_size, -1, -1, -1), posterior, torch.randn(batch_size, 1), torch.tensor(1.0)
        return model, compute_iwae_loss(*args).total, compute_beta_loss(*args).total

    model, one_sample_loss, neg_elbo = compute_losses(sample_count=1, batch_size=4000)
    assert one_sample_loss.item() == pytest.approx(neg_elbo.item(), abs=0.05)
    weights = list(model.decoder.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, weights) for loss in (one_sample_loss, neg_elbo)), atol=1e-4, rtol=0
    )
    z = torch.linspace(-8, 8, 1601)  # quadrature with a step of 0.01
    log_joint = Normal(0, 1).log_prob(z) - model.compute_reconstruction_nll(x, z[None, :, None])[0]
    nll = -(log_joint.logsumexp(0) + math.log(0.01)).item()
    _, iwae_loss, _ = compute_losses(sample_count=1000, batch_size=20)
    assert iwae_loss.item() == pytest.approx(nll, abs=0.02)
    assert nll < neg_elbo.item() - 0.2


def test_extra_beta_decays_linearly_to_zero(small_digits, monkeypatch):
    settings = Settings(hidden=8, beta=2, extra_beta=12, extra_beta_steps=3, batch_size=201)
    trainer, betas = Trainer(settings, small_digits), []
    train_step = trainer._step.train_step
    monkeypatch.setattr(trainer._step, "train_step", lambda batch, beta: betas.append(beta) or train_step(batch, beta))
    *_, metrics = [trainer.run_epoch().metrics for _ in range(3)]
    assert betas == pytest.approx([14, 10, 6, 2, 2, 2])
    assert metrics["train_loss"] == pytest.approx(metrics["train_recon"] + 2 * metrics["train_kl"])


def compute_mse_loss(model, x, posterior, noise, beta):
    error = nn.functional.mse_loss(model.decode(posterior.draw(noise)), x)
    return 100 * error, {"error": error}


def test_custom_loss_trains_and_must_be_passed_to_restore(small_digits, tmp_path):
    trainer = Trainer(Settings(hidden=8, loss="missing_module:mse"), small_digits, loss=compute_mse_loss)
    metrics = trainer.run_epoch().metrics
    assert metrics["train_loss"] == pytest.approx(100 * metrics["train_error"])
    trainer.save(tmp_path / "state")
    assert vae.load(tmp_path / "state").sample(1).isfinite().all()
    with pytest.raises(InputError, match="If you trust that code"):
        Trainer.restore(tmp_path / "state", small_digits)
    resumed = Trainer.restore(tmp_path / "state", small_digits, loss=compute_mse_loss)
    assert resumed.train_epoch() == trainer.train_epoch()


def test_custom_loss_with_invalid_signature_or_result_is_rejected(small_digits):
    with pytest.raises(InputError, match=r"must accept the arguments \(model, x, posterior, noise, beta\)"):
        vae.train(small_digits, 1, loss=lambda model, x: 0)
    with pytest.raises(InputError, match="must return a scalar tensor"):
        vae.train(small_digits, 1, loss=lambda model, x, posterior, noise, beta: posterior.mu.sum(1))
