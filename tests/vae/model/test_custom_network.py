import sys

import pytest
import torch
from torch import nn

import vae
from vae import Settings, Trainer
from vae.errors import InputError
from vae.evaluation.validation import evaluate_elbo

NETWORK_SOURCE = """
from torch import nn
from blocks import block
open("imported", "w")
def build(shape, z_dim, width=8):
    return block(784, width, 2 * z_dim), nn.Sequential(block(z_dim, width, 784), nn.Unflatten(1, shape))
"""
BLOCK_SOURCE = """
from torch import nn
def block(inputs, width, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))
"""


class Encoder(nn.Module):
    """Has what built-in networks lack: BatchNorm, dropout, and lazy, frozen and unused parameters."""

    def __init__(self, z_dim, dropout):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(1, 4, 4, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(dropout)
        )
        self.frozen, self.unused = nn.Linear(676, 64).requires_grad_(False), nn.Linear(2, 2)
        self.mu, self.logvar = nn.LazyLinear(z_dim), nn.LazyLinear(z_dim)

    def forward(self, x):
        hidden = self.frozen(self.body(x))
        return self.mu(hidden), self.logvar(hidden)


def build_network(shape, z_dim, hidden, dropout=0.0):
    layers = nn.Linear(z_dim, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, 784), nn.Unflatten(1, shape)
    return Encoder(z_dim, dropout), nn.Sequential(*layers)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("average_weights", [True, False])
def test_network_with_batch_norm_and_dropout_trains_resumes_and_loads(
    precision, average_weights, small_digits, tmp_path
):
    settings = Settings(
        network="mine:build",
        hidden=32,
        dropout=0.2,
        batch_size=16,
        lr=0.015,
        precision=precision,
        average_weights=average_weights,
    )
    trainer, rng_state = Trainer(settings, small_digits, network=build_network), torch.get_rng_state()
    frozen_weight = trainer.model.encoder.frozen.weight.clone()
    trainer.run_epoch()
    trainer.run_epoch()
    trainer.save(tmp_path / "state")
    resumed = Trainer.restore(tmp_path / "state", small_digits, network=build_network)
    for _ in range(3):
        assert resumed.run_epoch().metrics == trainer.run_epoch().metrics
    assert trainer.history[-1].metrics["val_neg_elbo"] < 195  # the mean image scores 206
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.equal(trainer.model.encoder.frozen.weight, frozen_weight)
    vae.save(resumed.model, tmp_path / "model")
    loaded = vae.load(tmp_path / "model", network=build_network)
    assert evaluate_elbo(loaded, small_digits.validation).metrics == pytest.approx(
        evaluate_elbo(trainer.model, small_digits.validation).metrics
    )


def test_load_imports_network_code_only_if_caller_passes_it(small_digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_nets.py").write_text(NETWORK_SOURCE)
    (tmp_path / "blocks.py").write_text(BLOCK_SOURCE)
    trainer = Trainer(Settings(network="my_nets:build", width=4), small_digits)
    trainer.save("state")
    (tmp_path / "imported").unlink()
    for load in (vae.load, lambda path: Trainer.restore(path, small_digits)):
        with pytest.raises(InputError, match="--network my_nets:build"):
            load("state")
    assert not (tmp_path / "imported").exists()
    assert torch.equal(vae.load("state", "my_nets:build").sample(2, 0), trainer.model.sample(2, 0))
    assert not {"my_nets", "blocks"} & sys.modules.keys()

    (tmp_path / "blocks.py").write_text(BLOCK_SOURCE.replace("ReLU", "GELU"))
    assert "GELU" in repr(vae.load("state", "my_nets:build"))


def test_load_reproduces_random_tensors_outside_state_dict(small_digits, tmp_path):
    class Shuffle(nn.Module):
        def __init__(self):
            super().__init__()
            self.order = torch.randperm(784)

        def forward(self, x):
            return x[:, self.order]

    def build_shuffled_network(shape, z_dim):
        return create_flat_network(nn.Linear(784, 2 * z_dim)), create_flat_network(
            nn.Linear(z_dim, 784), Shuffle(), nn.Unflatten(1, shape)
        )

    vae.save(model := vae.train(small_digits, 1, network=build_shuffled_network, seed=7), tmp_path / "model")
    assert torch.equal(vae.load(tmp_path / "model", build_shuffled_network).sample(2, 0), model.sample(2, 0))


def create_flat_network(*layers):
    return nn.Sequential(nn.Flatten(), *layers)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        (create_flat_network(), "must return two nn.Module"),
        (
            (create_flat_network(nn.Linear(784, 2)), create_flat_network()),
            r"encoder of .* returned \(2, 2\) .* as one tensor \(2, 4\)",
        ),
        (
            (create_flat_network(nn.Linear(700, 4)), create_flat_network()),
            r"encoder of .* for inputs of shape \(2, 1, 28, 28\), raised RuntimeError",
        ),
        (
            (create_flat_network(nn.Linear(784, 4)), create_flat_network(nn.Linear(2, 784))),
            r"decoder of .* returned \(2, 784\), expected \(2, 1, 28, 28\)",
        ),
        (
            (
                create_flat_network(nn.Linear(784, 4)),
                create_flat_network(nn.Linear(2, 784), nn.Sigmoid(), nn.Unflatten(1, (1, 28, 28))),
            ),
            "final sigmoid",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_network_is_rejected(modules, message, small_digits):
    with pytest.raises(InputError, match=message):
        vae.train(small_digits, 1, network=lambda shape, z_dim: modules, z_dim=2)


def test_builtin_network_rejects_unknown_kwargs():
    with pytest.raises(InputError, match="built-in network has no setting dropout"):
        Settings(dropout=0.1)
