"""A setting's name always means that setting, whatever the signature of a custom network function."""

from pathlib import Path

import pytest

import sweep
import vae
from sweep.ray_tune.capacity import Capacity
from vae.errors import InputError

NETWORKS_MODULE = """
from torch import nn

def _build_modules(shape, z_dim, received):
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(81, 2 * z_dim))
    encoder.received = received
    return encoder, nn.Sequential(nn.Linear(z_dim, 81), nn.Unflatten(1, shape))

def collides(shape, z_dim, loss="l2", prior=0.5):
    return _build_modules(shape, z_dim, (loss, prior))

def declares_prior(shape, z_dim, prior):
    return _build_modules(shape, z_dim, prior)

def declares_none(shape, z_dim):
    return _build_modules(shape, z_dim, ())

def takes_kwargs(shape, z_dim, **kwargs):
    return _build_modules(shape, z_dim, kwargs)
"""


@pytest.fixture(autouse=True)
def networks_file(run_tiny_sweep):
    Path("nets.py").write_text(NETWORKS_MODULE)


def test_var_kwargs_network_receives_only_non_setting_names(run_tiny_sweep):
    results = run_tiny_sweep(space={"network": "nets:takes_kwargs", "prior": "mixture", "loss": "tc", "width": 3})
    results.resume(1)
    model = results.model()
    assert (model.settings.prior, model.settings.loss) == ("mixture", "tc") and list(model.prior.parameters())
    assert model.encoder.received == {"width": 3}


def test_network_that_declares_setting_receives_its_value(run_tiny_sweep):
    model = run_tiny_sweep(space={"network": "nets:declares_prior", "prior": "mixture"}).model()
    assert model.encoder.received == model.settings.prior == "mixture"


def test_setting_is_normalized_and_validated_with_custom_network(run_tiny_sweep):
    assert run_tiny_sweep(space={"network": "nets:declares_none", "loss": "Beta"}).model().settings.loss == "beta"
    with pytest.raises(InputError, match=r"space\.loss = 'l1': should be beta, "):
        run_tiny_sweep(space={"network": "nets:declares_none", "loss": ["beta", "l1"]})


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"network": "nets:collides"}, r"nets:collides declares (loss='l2'|prior=0\.5).*rename its parameter"),
        (
            {"network": "nets:collides", "prior": "mixture", "loss": "tc"},
            "nets:collides declares .*rename its parameter",
        ),
        ({"network": "nets:takes_kwargs", "prior": "tanh"}, r"space\.prior = 'tanh': .*rename its parameter"),
    ],
)
def test_name_collision_is_rejected_before_ray_starts(run_tiny_sweep, monkeypatch, space, message):
    monkeypatch.setattr(Capacity, "run_trials", lambda *_: pytest.fail("Ray would have started"))
    with pytest.raises(InputError, match=message):
        run_tiny_sweep(space=space)
    assert not Path("sweeps/tiny").exists()


def test_prefixed_name_is_passed_to_network_and_setting_keeps_default(run_tiny_sweep):
    results = run_tiny_sweep(space={"network": "nets:collides", "network__loss": ["l1", "huber"], "network__prior": 2})
    for trial in results.status()["trials"]:
        model = results.model(trial["id"])
        assert model.encoder.received == (trial["params"]["network__loss"], 2) and model.settings.loss == "beta"
        trainer = vae.Trainer(vae.Settings(**trial["params"]), vae.load_data("digits.npz"))
        assert trainer.model.encoder.received == model.encoder.received
    assert sweep.run_sweep("sweeps/tiny/best.yaml").model().encoder.received == results.model().encoder.received


def test_prefixed_name_changes_sweep_identity_but_explicit_default_does_not(run_tiny_sweep):
    run_tiny_sweep(space={"network": "nets:takes_kwargs"})
    assert run_tiny_sweep(space={"network": "nets:takes_kwargs", "loss": "beta"}).name == "tiny"
    assert run_tiny_sweep(space={"network": "nets:takes_kwargs", "network__loss": "beta"}).name == "tiny-2"


def test_out_of_range_setting_gets_no_collision_hint(run_tiny_sweep):
    with pytest.raises(InputError, match=r"space\.beta") as error:
        run_tiny_sweep(space={"network": "nets:takes_kwargs", "beta": -1})
    assert "rename" not in str(error.value)


def test_integer_bounds_are_rejected_for_prefixed_float_parameter(run_tiny_sweep):
    with pytest.raises(InputError, match=r"space\.network__prior: integer bounds"):
        run_tiny_sweep(
            space={"network": "nets:collides", "network__loss": "l1", "network__prior": {"low": 1, "high": 9}}
        )
