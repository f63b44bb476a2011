"""A setting's name always means that setting, whatever the signature of a custom network function."""

import zlib
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
from torch import nn

import vae
from vae import Settings, Trainer
from vae.errors import InputError

STORED_WORKSPACE = Path(__file__).parents[2] / "stored/record-2-six-kinds"


def build_networks(shape, z_dim, arguments):
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 2 * z_dim))
    encoder.arguments = arguments
    return encoder, nn.Sequential(nn.Linear(z_dim, 784), nn.Unflatten(1, shape))


def build_with_kwargs(shape, z_dim, **kwargs):
    return build_networks(shape, z_dim, kwargs)


def build_with_settings(shape, z_dim, hidden, beta=1.0, prior=None):
    return build_networks(shape, z_dim, {"hidden": hidden, "beta": beta, "prior": prior})


def build_with_collision(shape, z_dim, prior="relu", widen=False):
    return build_networks(shape, z_dim, {"prior": prior, "widen": widen})


def rewrite_as_format_2(path):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()["facts"]
    tensors, checksum = safetensors.torch.load_file(path), zlib.crc32(metadata.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    safetensors.torch.save_file(tensors, path, {"vae_format": "2", "facts": metadata, "crc32": f"{checksum:08x}"})


def test_kwargs_do_not_capture_settings(small_digits):
    settings = Settings(network="mine:build", z_dim=2, prior="mixture", loss="tc", width=3)
    trainer = Trainer(settings, small_digits, network=build_with_kwargs)
    assert (trainer.model.settings.prior, trainer.model.settings.loss) == ("mixture", "tc")
    assert list(trainer.model.prior.parameters()) and "train_tc" in trainer.run_epoch().metrics
    assert trainer.model.encoder.arguments == {"width": 3}


def test_network_function_receives_declared_settings(small_digits):
    model = vae.train(small_digits, 1, network=build_with_settings, beta=2, prior="mixture")
    assert model.encoder.arguments == {"hidden": 256, "beta": 2, "prior": "mixture"}
    assert model.settings.prior == "mixture"


@pytest.mark.parametrize("settings", [{}, {"prior": "mixture"}, {"prior": "tanh"}], ids=str)
def test_parameter_that_collides_with_setting_is_rejected(settings, small_digits):
    with pytest.raises(InputError, match=r"prior always means the setting; .*:build_with_collision .* rename"):
        vae.train(small_digits, 1, network=build_with_collision, **settings)


def test_prefixed_name_is_network_kwarg_and_round_trips(small_digits):
    model = vae.train(small_digits, 1, network=build_with_collision, network__prior="tanh")
    assert (model.encoder.arguments["prior"], model.settings.prior) == ("tanh", "normal")
    assert Settings(**model.settings.to_params()).model_dump() == model.settings.model_dump()
    assert model.settings.model_dump()["keywords"] == {"prior": "tanh"}


def test_load_passes_stored_kwargs_to_network_function(monkeypatch):
    monkeypatch.chdir(STORED_WORKSPACE)
    model = vae.load("sweeps/keywords/trials/2/epoch-2.safetensors", "my_nets:build")
    assert isinstance(model.encoder[2], nn.Tanh) and model.settings.prior == "normal"


def test_format_2_network_keeps_parameter_defaults_after_resume_and_save(small_digits, tmp_path):
    trainer = Trainer(Settings(network="mine:build", z_dim=2), small_digits, network=build_with_kwargs)
    trainer.run_epoch()
    trainer.save(tmp_path / "state")
    rewrite_as_format_2(tmp_path / "state")
    resumed = Trainer.restore(tmp_path / "state", small_digits, network=build_with_collision)
    assert resumed.run_epoch().metrics == trainer.run_epoch().metrics
    resumed.save(tmp_path / "state")
    model = vae.load(tmp_path / "state", build_with_collision)
    assert model.encoder.arguments == resumed.model.encoder.arguments == {"prior": "relu", "widen": False}
    assert torch.equal(model.sample(2, seed=0), trainer.model.sample(2, seed=0))


def test_out_of_range_numeric_default_is_not_a_collision(small_digits):
    def build(shape, z_dim=0, depth=0):
        return build_networks(shape, z_dim, {"z_dim": z_dim, "depth": depth})

    model = Trainer(Settings(network="mine:build"), small_digits, network=build).model
    assert model.encoder.arguments == {"z_dim": 16, "depth": 2}
