import copy
import subprocess
import sys

import pytest
import torch
from models import create_model
from torch import nn

import vae
from vae import Settings, Trainer
from vae.custom_network import Named


@pytest.mark.parametrize("name", ["sampler", "class_samplers", "calibration_scores", "schema", "encoder"])
def test_attributes_are_read_only(name):
    with pytest.raises(AttributeError, match=f"{name} is read-only"):
        setattr(create_model(Settings(hidden=8), (1, 4, 4)), name, nn.Identity())


@pytest.mark.parametrize("is_nested", [False, True])
def test_state_dict_round_trips_without_module_prefix(is_nested):
    source, target = (create_model(Settings(hidden=8), (1, 4, 4), seed=seed) for seed in (0, 1))
    assert list(source.state_dict()) == list(source.module.state_dict())
    if is_nested:
        source, target = (nn.ModuleDict({"vae": model, "head": nn.Linear(2, 2)}) for model in (source, target))
    target = copy.deepcopy(target)
    state_dict = source.state_dict()
    target.load_state_dict(state_dict)
    torch.testing.assert_close(target.state_dict(), state_dict, rtol=0, atol=0)


def test_run_epoch_discards_post_hoc_estimators(small_digits):
    trainer = Trainer(Settings(hidden=32), small_digits)
    trainer.run_epoch()
    model = trainer.fitted_model()
    assert model is trainer.model and model.calibration_scores is not None
    trainer.run_epoch()
    assert model.sampler is None and model.calibration_scores is None


def test_aliases_for_stored_mlflow_models_exist(tmp_path):
    vae.save(create_model(Settings(hidden=8), (1, 4, 4)), tmp_path / "model")
    model = vae.load(tmp_path / "model", Named("mlp", tmp_path))
    assert (model.kind.name, model.units, model.chunk, model.shape) == ("image", None, 256, (1, 4, 4))
    assert model.scores(torch.rand(2, 1, 4, 4))._fields == ("neg_elbo", "recon", "kl", "percentile")


def test_loading_image_model_does_not_import_pandas(tmp_path):
    vae.save(create_model(Settings(hidden=8), (1, 4, 4)), tmp_path / "model")
    code = "import sys, vae; vae.load('model').sample(1); print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "False\n"


def test_load_state_dict_accepts_keys_of_named_parameters():
    source, target = (create_model(Settings(hidden=8), (1, 4, 4), seed=seed) for seed in (0, 1))
    target.load_state_dict(dict(source.named_parameters()), strict=False)
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
