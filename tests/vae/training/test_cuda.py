"""Training on CUDA. These tests are skipped without a GPU."""

from dataclasses import replace
from statistics import mean

import numpy as np
import pytest
import torch
from samples import load_sample_data
from torch import nn

import vae
from vae import Settings, Trainer
from vae.config.likelihoods import LIKELIHOODS
from vae.config.losses import LOSSES
from vae.config.networks import NETWORKS
from vae.config.priors import PRIORS
from vae.data.modality import MODALITIES
from vae.evaluation.nll import compute_importance_weighted_bound
from vae.evaluation.pca_baseline import compare_with_pca
from vae.evaluation.validation import evaluate_elbo
from vae.model.losses.beta import compute_beta_loss
from vae.plotting.model_previews import render_reconstructions, render_samples
from vae.training import cuda_graphs, hardware
from vae.training.sampler_training import train_sampler

pytestmark = pytest.mark.gpu

COMPONENT_SETTINGS = [
    *({"network": name} for name in NETWORKS),
    *({"likelihood": name} for name, entry in LIKELIHOODS.items() if "pixels" in entry.classes),
    *({"loss": name, "prior": prior} for name in LOSSES for prior in PRIORS),
    {"augment": "flip+shift", "binarise": True, "free_bits": 0.1},
    {"conditional": True},
    {"optimizer": "adam", "precision": "float32"},
]


def train_and_score(settings, data, device, seed=0, epochs=8, **functions):
    trainer = Trainer(settings, data, seed, device, **functions)
    return [trainer.run_epoch() for _ in range(epochs)][-1].metrics["val_neg_elbo"]


def uses_cuda_graphs(trainer):
    graphs = trainer._step.cuda_graphs.graphs
    return len(graphs) > 1 and all(graphs.values())


@pytest.fixture
def labeled_digits(small_digits, digits):
    return replace(small_digits, labels={"train": digits.labels["train"][:401]}, classes=digits.classes)


def assert_cuda_training_matches_cpu(settings, data, tmp_path):
    trainer = Trainer(settings, data, device="cuda")
    first, *_, last = (trainer.run_epoch().metrics for _ in range(6))
    assert uses_cuda_graphs(trainer) and last["train_loss"] < first["train_loss"]
    model = trainer.fitted_model()
    trainer.save(tmp_path / "state")
    cpu_model = Trainer.restore(tmp_path / "state", data).model
    assert evaluate_elbo(cpu_model, data.validation).metrics["val_neg_elbo"] == pytest.approx(
        last["val_neg_elbo"], rel=1e-4
    )
    torch.testing.assert_close(
        model.sample(300, seed=0)[:3].cpu(), cpu_model.sample(300, seed=0)[:3], atol=1e-2, rtol=1e-3
    )
    bounds = [compute_importance_weighted_bound(vae_model, data.validation, 5) for vae_model in (model, cpu_model)]
    assert bounds[0] == pytest.approx(bounds[1], rel=0.05) and model.sample(2).is_cuda
    render_samples(model, data.validation), render_reconstructions(model, data.validation)
    assert compare_with_pca(model, data).rank


@pytest.mark.parametrize("z_dim", [2, 3])
@pytest.mark.parametrize("overrides", COMPONENT_SETTINGS, ids=str)
def test_each_component_trains_with_cuda_graphs_and_matches_cpu(overrides, z_dim, labeled_digits, tmp_path):
    assert_cuda_training_matches_cpu(
        Settings(hidden=100, z_dim=z_dim, batch_size=64, **overrides), labeled_digits, tmp_path
    )


@pytest.mark.parametrize("z_dim", [2, 3])
@pytest.mark.parametrize(
    ("modality_name", "network"),
    [
        (name, network)
        for name, modality in MODALITIES.items()
        for network in NETWORKS
        if not (modality.is_flat and NETWORKS[network].is_convolutional)
    ],
)
def test_each_modality_trains_with_cuda_graphs_and_matches_cpu(modality_name, network, z_dim, tmp_path):
    settings = Settings(network=network, hidden=100, z_dim=z_dim, batch_size=32, lr=1e-3)
    assert_cuda_training_matches_cpu(settings, load_sample_data(modality_name), tmp_path)


def build_batch_norm_network(shape, z_dim):
    encoder = nn.Sequential(
        nn.Flatten(), nn.Linear(784, 64), nn.BatchNorm1d(64), nn.Dropout(0.1), nn.Linear(64, 2 * z_dim)
    )
    return encoder, nn.Sequential(nn.Linear(z_dim, 784), nn.Unflatten(1, shape))


@pytest.mark.parametrize("overrides", [{}, {"loss": "iwae", "extra_beta": 3}, {"network": "mine:build"}], ids=str)
def test_graph_replay_and_resume_are_bit_identical_to_eager_training(overrides, digits, monkeypatch, tmp_path):
    settings = Settings(double_batch_after=40, **overrides)
    trainer = Trainer(settings, digits, 0, "cuda", build_batch_norm_network)
    trainer.run_epoch(), trainer.save(tmp_path / "state")
    resumed = Trainer.restore(tmp_path / "state", digits, "cuda", build_batch_norm_network)
    scores = {[run.run_epoch() for _ in range(4)][-1].metrics["val_neg_elbo"] for run in (trainer, resumed)}
    monkeypatch.setattr(cuda_graphs, "_capture_graph", lambda *_: None)
    assert uses_cuda_graphs(trainer) and scores == {
        train_and_score(settings, digits, "cuda", epochs=5, network=build_batch_norm_network)
    }


def test_interleaved_or_deleted_trainers_do_not_affect_each_other(digits):
    expected_score = train_and_score(Settings(), digits, "cuda", epochs=4)
    first, second = (Trainer(Settings(hidden=hidden), digits, device="cuda") for hidden in (512, 256))
    for trainer in (first, second) * 2:
        trainer.run_epoch()
    del first, trainer
    torch.cuda.empty_cache()
    assert [second.run_epoch() for _ in range(2)][-1].metrics["val_neg_elbo"] == expected_score


class CallCounter(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x


class DataDependentBranch(nn.Module):
    capturable = True  # false: `forward` branches on a tensor value

    def forward(self, x):
        return x if x.sum() > 0 else x + 1e-3 * torch.randn_like(x)


@pytest.mark.parametrize("layer", [CallCounter, DataDependentBranch])
def test_uncapturable_network_trains_eagerly(layer, digits):
    def build(shape, z_dim):
        encoder, decoder = build_batch_norm_network(shape, z_dim)
        return encoder, nn.Sequential(layer(), decoder)

    trainer = Trainer(Settings(network="mine:build"), digits, 0, "cuda", build)
    assert [trainer.run_epoch() for _ in range(8)][-1].metrics["val_neg_elbo"] < 170 and not uses_cuda_graphs(trainer)
    assert layer is DataDependentBranch or trainer._step.training_model.decoder[0].calls >= trainer._step.global_step


def test_custom_loss_is_called_at_every_step(digits):
    calls = []

    def loss(model, x, posterior, noise, beta):
        calls.append(len(x))
        return compute_beta_loss(model, x, posterior, noise, beta).total

    assert vae.train(digits, 2, loss=loss).device.type == "cpu" and sum(calls) == 2 * len(digits.train)


@pytest.mark.parametrize(
    "settings", [{}, {"network": "conv", "hidden": 32}, {"binarise": True}, {"likelihood": "gaussian"}], ids=str
)
def test_gpu_scores_match_cpu_within_seed_variance(settings, digits):
    epochs = 2 if "network" in settings else 8
    gpu_scores, cpu_scores = (
        [train_and_score(Settings(**settings), digits, device, seed, epochs) for seed in range(3)]
        for device in ("cuda", "cpu")
    )
    print(settings, gpu_scores, cpu_scores)
    assert mean(gpu_scores) == pytest.approx(
        mean(cpu_scores), abs=max(np.ptp(cpu_scores), np.ptp(gpu_scores), 0.005 * mean(cpu_scores))
    )


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_checkpoint_resumes_and_samples_on_another_device(first, second, digits, tmp_path):
    trainer = Trainer(Settings(), digits, device=first)
    saved_score = [trainer.run_epoch() for _ in range(3)][-1].metrics["val_neg_elbo"]
    samples = trainer.fitted_model().sample(8, seed=0).cpu()
    trainer.save(tmp_path / "state")
    model = vae.load(tmp_path / "state").to(second)
    torch.testing.assert_close(model.sample(8, seed=0).cpu(), samples, atol=1e-3, rtol=0)
    assert evaluate_elbo(model, digits.validation).metrics["val_neg_elbo"] == pytest.approx(saved_score, abs=0.01)
    assert Trainer.restore(tmp_path / "state", digits, second).run_epoch().metrics["val_neg_elbo"] < saved_score


def test_sampler_trained_on_gpu_gives_same_samples_on_cpu(patches, tmp_path):
    trainer = Trainer(Settings(network="resnet", hidden=100, z_dim=64), patches, device="cuda")
    trainer.run_epoch(), trainer.run_epoch()
    model, weights, _ = train_sampler(trainer.model, patches, 200)
    assert weights
    vae.save(model, tmp_path / "model")
    expected = vae.load(tmp_path / "model").sample(4, seed=0)
    torch.testing.assert_close(model.sample(4, seed=0).cpu(), expected, atol=0.02, rtol=0)


def test_gpu_without_bfloat16_trains_in_float32(digits, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    assert Trainer(Settings(), digits, device="cuda").run_epoch().precision == "float32"
    assert train_and_score(Settings(), digits, "cuda") < 120


def test_items_in_host_memory_give_the_same_score(digits, monkeypatch):
    expected_score = train_and_score(Settings(), digits, "cuda", epochs=2)
    monkeypatch.setattr(hardware, "fits_in_gpu_memory", lambda byte_count, device: False)
    assert train_and_score(Settings(), digits, "cuda", epochs=2) == expected_score
