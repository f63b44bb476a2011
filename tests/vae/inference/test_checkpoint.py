import os
import re
import resource
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from models import create_model

import vae
from vae import Settings
from vae.errors import CheckpointError, WriteError
from vae.inference.checkpoint import Checkpoint


@pytest.fixture
def checkpoint_path(tmp_path):
    path = tmp_path / "model.safetensors"
    Checkpoint.from_model(create_model(Settings(hidden=8, z_dim=2), (1, 28, 28)), {}).write(path)
    return path


def test_load_restores_settings_shape_and_eval_mode(checkpoint_path):
    model = vae.load(checkpoint_path)
    assert (model.settings.hidden, model.shape, model.training) == (8, (1, 28, 28), False)
    assert model.sample(2).numpy().shape == (2, 1, 28, 28)


def test_checkpoint_has_default_file_permissions(checkpoint_path):
    checkpoint_path.with_name("reference").touch()
    assert checkpoint_path.stat().st_mode == checkpoint_path.with_name("reference").stat().st_mode


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:-100],
        lambda content: content[:-5] + bytes([content[-5] ^ 1]) + content[-4:],
        lambda content: content.replace(b'beta\\": 1.0', b'beta\\": 2.0'),
        lambda content: content.replace(b'"F32"', b'"I32"', 1),
    ],
    ids=["empty", "truncated", "flipped bit", "changed setting", "changed dtype"],
)
def test_load_rejects_corrupt_checkpoint_and_names_the_file(checkpoint_path, corrupt):
    checkpoint_path.write_bytes(corrupt(checkpoint_path.read_bytes()))
    with pytest.raises(CheckpointError, match=re.escape(f"{checkpoint_path} is corrupt")):
        vae.load(checkpoint_path)


def test_load_never_unpickles(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weights": Payload()}, tmp_path / "model.pt")
    with pytest.raises(CheckpointError, match="not a checkpoint"):
        vae.load(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_load_rejects_newer_format(tmp_path):
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "new", {"vae_format": "99"})
    with pytest.raises(CheckpointError, match="format 99"):
        vae.load(tmp_path / "new")


def test_failed_write_keeps_previous_file_and_leaves_no_temporary_file(checkpoint_path):
    large_checkpoint = Checkpoint.from_model(create_model(Settings(hidden=256), (1, 28, 28)), {})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(WriteError, match=re.escape(str(checkpoint_path))):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
        try:
            large_checkpoint.write(checkpoint_path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert vae.load(checkpoint_path).settings.hidden == 8
    assert list(checkpoint_path.parent.iterdir()) == [checkpoint_path]


def test_load_uses_only_safetensors_0_5_api(checkpoint_path, monkeypatch):
    @contextmanager
    def old_safe_open(*args):
        with original_safe_open(*args) as file:
            yield SimpleNamespace(keys=file.keys, metadata=file.metadata, get_tensor=file.get_tensor)

    original_safe_open = safetensors.safe_open
    monkeypatch.setattr(safetensors, "safe_open", old_safe_open)
    assert vae.load(checkpoint_path).settings.hidden == 8
