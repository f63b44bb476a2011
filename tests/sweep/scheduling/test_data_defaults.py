"""Defaults that depend on the data: the network, the likelihood and the search space."""

from pathlib import Path

import numpy as np
import pytest

import sweep
import vae
from sweep.store.workspace import open_stored_sweep
from vae.config import modality_defaults
from vae.errors import InputError

NETWORKS_MODULE = """
import math
from torch import nn

def build(shape, z_dim):
    return build_with_output_shape(shape, z_dim, shape)

def build_with_output_shape(shape, z_dim, output_shape):
    decoder = nn.Sequential(nn.Linear(z_dim, math.prod(output_shape)), nn.Unflatten(1, output_shape))
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 2 * z_dim)), decoder
"""


@pytest.fixture(autouse=True)
def input_files(run_tiny_sweep, patches):
    np.save("color.npy", patches.train[::9])
    np.save("gray.npy", patches.train[::9, 1] // 2 + 64)
    Path("nets.py").write_text(NETWORKS_MODULE)


def format_plan(*overrides, **spec):
    return " ".join(sweep.plan_sweep(spec, *overrides).split())


def test_dry_run_explains_each_default():
    assert "likelihood bernoulli, since 91% of the pixels are nearly black or white" in format_plan(data="mnist-5k")
    assert "likelihood gaussian, since 0% of" in format_plan(data="gray.npy") and "network mlp, since" in format_plan(
        data="gray.npy"
    )
    photo_summary = format_plan(data="photo-patches")
    assert all(
        text in photo_summary for text in ("network resnet, since", "z_dim 64, 128, 256, 512", "augment none, shift")
    )
    assert "likelihood logistic, since" in format_plan(data="color.npy", objective="nll")
    assert "since" not in format_plan(data="color.npy", space={"network": "mlp", "likelihood": "gaussian"})


def test_override_applies_to_data_dependent_space():
    summary = format_plan("space.lr.high=0.02", "space.beta=1", data="color.npy")
    assert "z_dim 16, 32, 64, 128" in summary and "lr 0.002 to 0.02" in summary and "beta 1.0" in summary
    assert "z_dim 2, 4, 8" in format_plan("space.network=conv", data="color.npy")
    assert "16, 32" not in format_plan("space={lr: 0.001}", data="color.npy")


def test_z_dim_depends_on_data_only_if_network_is_auto(patches):
    resolved = [vae.Trainer(vae.Settings(network=name), patches).settings for name in ("auto", "mlp", "resnet")]
    assert [(settings.network, settings.z_dim) for settings in resolved] == [
        ("resnet", 64),
        ("mlp", 16),
        ("resnet", 16),
    ]


def test_default_z_dim_is_part_of_sweep_identity(run_tiny_sweep):
    spec = {"data": "color.npy", "trials": 1, "epochs": 1}
    assert run_tiny_sweep(**spec, space={"hidden": 8}).trials().z_dim.tolist() == [64]
    assert run_tiny_sweep(**spec, space={"hidden": 8, "network": "auto"}).name == "tiny"
    assert run_tiny_sweep(**spec, space={"hidden": 8, "network": "resnet", "z_dim": 64}).name == "tiny"
    assert run_tiny_sweep(**spec, space={"hidden": 8, "z_dim": 16}).name == "tiny-2"


def test_resumed_sweep_keeps_its_default_space(monkeypatch):
    spec = {"data": "color.npy", "trials": 1, "epochs": 1, "resources": {"cpus": 1}}
    first = sweep.run_sweep(spec).trials().iloc[0]
    assert (first.network, first.z_dim, first.hidden, first.beta) == ("resnet", 64, 256, 1)
    monkeypatch.setattr(modality_defaults, "MIN_LATENT_CHANNELS", 8)
    assert "resumed" in format_plan(**spec) and "z_dim 16, 32, 64, 128" in format_plan(**spec)
    assert "z_dim 32, 64, 128, 256" in format_plan(name="other", **spec)


def test_init_writes_spec_equivalent_to_default_space(run_command):
    Path("odd: {name} #1.npy").write_bytes(Path("color.npy").read_bytes())
    run_command("init", "odd: {name} #1.npy")
    assert "network: resnet # since" in Path("odd: {name} #1.yaml").read_text()
    sweep.run_sweep("odd: {name} #1.yaml", "name=custom", "trials=1", "epochs=1")
    run_command("init")
    assert "custom, resumed" in sweep.plan_sweep("sweep.yaml", "name=custom", "data=color.npy")
    run_command("init", "color.npy", "data.size=8")
    assert "z_dim 4, 8, 16, 32" in " ".join(sweep.plan_sweep("color.yaml").split())
    assert "no data named photso" in run_command("init", "photso").stderr
    assert "there is no data at missing.npy" in run_command("init", "missing.npy", exit_code=2).stderr


def test_custom_network_supports_logistic_only_with_output_shape_parameter(run_tiny_sweep):
    assert "likelihood gaussian" in format_plan(data="color.npy", objective="nll", space={"network": "nets:build"})
    with pytest.raises(InputError, match=r"requires decoder outputs of shape \(9, 16, 16\).*output_shape"):
        format_plan(data="color.npy", space={"network": "nets:build", "likelihood": ["gaussian", "logistic"]})
    results = run_tiny_sweep(
        data="color.npy", space={"network": "nets:build_with_output_shape", "likelihood": ["gaussian", "logistic"]}
    )
    assert results.trials().error.isna().all() and results.model(2).sample(1).shape == (1, 3, 16, 16)
    assert open_stored_sweep().spec.space.get_values("z_dim") == {16}


def test_photo_patch_splits_do_not_overlap():
    data = vae.load_data("photo-patches")

    def extract_crops(items):
        crops = (image[:, y : y + 22, x : x + 22] for image in items for y in (0, 5, 10) for x in (0, 5, 10))
        return {crop.tobytes() for crop in crops}

    assert len(extract_crops(data.train)) < 9 * len(data.train)  # patches overlap within a split
    assert not extract_crops(data.train) & (extract_crops(data.validation) | extract_crops(data.test))
