from pathlib import Path
from statistics import mean

import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_images
from torch.nn import functional as F

import vae
from sweep.spec.loader import SpecSource
from vae import Settings, Trainer
from vae.data.dataset import Data
from vae.data.sources.builtin import create_builtin_source
from vae.errors import CheckpointError
from vae.evaluation.validation import evaluate_elbo
from vae.inference.batches import binarize_pixels, iter_model_inputs

SPEC_DIRECTORY = Path(__file__).parents[3] / "search_spaces"


def run_training(settings, data, epochs, seed=0):
    trainer = Trainer(settings, data, seed)
    for _ in range(epochs):
        trainer.run_epoch()
    return trainer


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "float32", "double_batch_after": 60},
        {"precision": "bfloat16"},
        {"optimizer": "adam", "precision": "float32", "average_weights": False},
        {"optimizer": "adam", "precision": "bfloat16"},
        {"network": "conv", "hidden": 16},
        {"binarise": True, "kl_warmup_epochs": 3, "free_bits": 0.2},
        {"likelihood": "gaussian"},
    ],
    ids=str,
)
def test_resumed_training_is_bit_identical_to_uninterrupted_training(settings, small_digits, tmp_path):
    settings = Settings(**{"hidden": 32, "batch_size": 16} | settings)  # the last batch has one image
    uninterrupted = run_training(settings, small_digits, 4)
    run_training(settings, small_digits, 2).save(tmp_path / "state")
    resumed = Trainer.restore(tmp_path / "state", small_digits)
    resumed.run_epoch(), resumed.run_epoch()
    torch.testing.assert_close(resumed.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0)
    assert [epoch.metrics for epoch in resumed.history] == [epoch.metrics for epoch in uninterrupted.history]


def test_training_depends_only_on_seed_and_preserves_global_torch_state(small_digits):
    rng_state = torch.get_rng_state()
    first, repeated, other_seed = (
        run_training(Settings(hidden=16), small_digits, 1, seed).history[0].metrics for seed in (1, 1, 2)
    )
    assert first == repeated != other_seed
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.tensor(1e-30) * 1e-10 > 0  # denormal flushing is off again


@pytest.mark.parametrize("network", ["mlp", "conv"])
def test_validation_metrics_match_saved_model_in_float32(network, small_digits, tmp_path):
    trainer = run_training(Settings(network=network, hidden=32, precision="bfloat16"), small_digits, 2)
    trainer.create_model_checkpoint().write(tmp_path / "model")
    model, images = vae.load(tmp_path / "model"), torch.tensor(small_digits.validation)
    metrics = trainer.history[-1].metrics
    assert evaluate_elbo(model, images).metrics == pytest.approx(
        {key: metrics[key] for key in metrics if not key.startswith("train_")}
    )

    x = images.double() / 255
    mu, logvar = model.double().encode(x)
    z = mu + (logvar / 2).exp() * torch.randn(mu.shape, generator=torch.Generator().manual_seed(0))
    total = F.binary_cross_entropy(model.decode(z), x, reduction="sum") + (mu**2 + logvar.exp() - 1 - logvar).sum() / 2
    assert metrics["val_neg_elbo"] == pytest.approx(float(total) / len(x), abs=0.01)


def test_beta_weights_training_loss_but_not_validation_elbo(small_digits):
    low, high = (run_training(Settings(hidden=64, beta=beta), small_digits, 6).history[-1].metrics for beta in (0.1, 8))
    assert low["val_kl"] > 3 * high["val_kl"]
    assert low["train_loss"] < high["train_loss"]
    assert all(metrics["val_neg_elbo"] == metrics["val_recon"] + metrics["val_kl"] for metrics in (low, high))


def test_kl_warmup_increases_beta_linearly(small_digits, monkeypatch):
    trainer, betas = Trainer(Settings(hidden=8, beta=4, kl_warmup_epochs=2, batch_size=201), small_digits), []
    monkeypatch.setattr(trainer._step, "train_step", lambda batch, beta: betas.append(beta) or torch.zeros(1))
    for _ in range(3):
        trainer.train_epoch()
    assert betas == [1, 2, 3, 4, 4, 4]


def test_free_bits_prevent_posterior_collapse(small_digits):
    settings = {"hidden": 32, "z_dim": 4, "beta": 60, "batch_size": 32, "lr": 0.01}
    baseline, with_free_bits = (
        run_training(Settings(**settings, free_bits=free_bits), small_digits, 8).history[-1] for free_bits in (0, 0.5)
    )
    assert baseline.metrics["val_kl"] < 0.1
    assert all(0.15 < kl < 0.6 for kl in with_free_bits.kl_by_latent)
    assert sum(with_free_bits.kl_by_latent) == pytest.approx(with_free_bits.metrics["val_kl"], abs=0.01)


def test_binarization_is_unbiased_resampled_in_training_and_fixed_in_validation(small_digits, monkeypatch):
    probabilities = torch.tensor([0, 0.1, 0.5, 0.9, 1]).expand(20_001, 5)
    means = binarize_pixels(probabilities, torch.Generator().manual_seed(0)).mean(0)
    assert means.tolist() == pytest.approx(probabilities[0].tolist(), abs=0.01) and means[[0, 4]].tolist() == [0, 1]

    trainer, batches = Trainer(Settings(hidden=8, binarise=True, batch_size=401), small_digits), []
    monkeypatch.setattr(
        trainer._step, "train_step", lambda batch, beta: batches.append(batch.x.clone()) or torch.zeros(1)
    )
    trainer.train_epoch(), trainer.train_epoch()
    assert batches[0].unique().tolist() == [0, 1] and not torch.equal(batches[0].sum(0), batches[1].sum(0))
    first, repeated = (next(iter_model_inputs(trainer.model.module, small_digits.validation)) for _ in range(2))
    assert first.unique().tolist() == [0, 1] and torch.equal(first, repeated)


@pytest.mark.parametrize("count", [30, 200])
def test_defaults_beat_mean_image_on_tiny_dataset(count, digits):
    data = Data("tiny", digits.train[:count], digits.validation)
    initial_score = evaluate_elbo(Trainer(Settings(), data).model, data.validation).metrics["val_neg_elbo"]
    assert (
        min(epoch.metrics["val_neg_elbo"] for epoch in run_training(Settings(), data, 27).history) < initial_score - 5
    )


def test_defaults_reconstruct_color_photographs():
    photos, rng = load_sample_images().images, np.random.default_rng(0)
    corners = zip(rng.integers(360, size=1200), rng.integers(570, size=1200), strict=True)
    patches = np.stack([photos[y % 2][y : y + 64 : 4, x : x + 64 : 4] for y, x in corners]).transpose(0, 3, 1, 2)
    data = Data("patches", patches[:1000], patches[1000:])
    model, x = vae.train(data, 12), torch.tensor(data.validation) / 255
    assert (model.reconstruct(x) - x).square().mean() < 0.15 * (x - x.mean(0)).square().mean()
    assert model.settings.likelihood == "gaussian" and 0.05 < model.likelihood.compute_std().mean() < 0.15
    assert 5 < evaluate_elbo(model, data.validation).metrics["val_bits_per_dim"] < 7


@pytest.mark.parametrize("network", ["mlp", "conv"])
@pytest.mark.parametrize(("shape", "dtype"), [((3, 64, 78), np.uint8), ((1, 27, 27), np.float32)])
def test_arbitrary_image_shape_trains_with_last_batch_of_one(network, shape, dtype):
    images = (np.random.default_rng(0).random((12, *shape)) * (255 if dtype == np.uint8 else 1)).astype(dtype)
    model = vae.train(Data("noise", images[:9], images[9:]), 2, network=network, hidden=8, z_dim=2, batch_size=4)
    assert model.sample(3).shape == (3, *shape) and model.sample(3).isfinite().all()


def test_soap_beats_adam_at_equal_epochs(digits):
    soap, adam = (run_training(Settings(optimizer=name), digits, 8).history[-1].metrics for name in ("soap", "adam"))
    assert soap["val_neg_elbo"] < min(120, adam["val_neg_elbo"] - 5)


def test_conv_defaults_avoid_posterior_collapse(digits):
    data = Data("subset", digits.train[:2000], digits.validation[:200])
    metrics = run_training(Settings(network="conv"), data, 3).history[-1].metrics
    assert metrics["val_neg_elbo"] < 160
    assert metrics["active_units"] >= 4


def test_has_diverged_detects_excessive_lr(small_digits):
    trainer = run_training(Settings(hidden=32, lr=1e4), small_digits, 1)
    assert trainer.has_diverged(trainer.history[-1].metrics)


def test_reference_spec_matches_known_initial_loss(digits):
    """MNIST's first epoch is 1,200 steps with a mean loss of 158.8. 15 epochs of 4,000 digits are equivalent."""
    settings = SpecSource.from_file(SPEC_DIRECTORY / "reference_mlp.yaml").parse().space.create_settings({})
    trainer = Trainer(settings, Data("4,000", digits.train[:4000], digits.validation))
    assert mean(trainer.train_epoch() for _ in range(15)) == pytest.approx(158.8, abs=3)


def test_reference_spec_matches_known_mnist_loss_curve():
    if not create_builtin_source("mnist").list_files():  # not a skipif: a fixture sets the cache directory
        pytest.skip("VAE_DATA_DIR does not have MNIST")
    trainer = Trainer(
        SpecSource.from_file(SPEC_DIRECTORY / "reference_mlp.yaml").parse().space.create_settings({}),
        vae.load_data("mnist", "test"),
    )
    losses = [trainer.train_epoch() for _ in range(10)]
    assert losses[0] == pytest.approx(158.8, abs=3)
    assert losses[9] == pytest.approx(105.3, abs=0.7)


def test_restore_rejects_different_data_and_model_only_checkpoint(small_digits, digits, tmp_path):
    trainer = run_training(Settings(hidden=8), small_digits, 1)
    trainer.save(tmp_path / "state")
    trainer.create_model_checkpoint().write(tmp_path / "model")
    with pytest.raises(CheckpointError, match="trained on different images"):
        Trainer.restore(tmp_path / "state", digits)
    with pytest.raises(CheckpointError, match="only a model, and no training state"):
        Trainer.restore(tmp_path / "model", small_digits)
