import subprocess
import sys

import pytest

from vae import Settings
from vae.config.defaults import Defaults, create_defaults, resolve_settings
from vae.config.modality_defaults import MODALITY_DEFAULTS
from vae.config.statistics import DatasetStatistics
from vae.data.modality import MODALITIES

PHOTO_DEFAULTS = create_defaults(DatasetStatistics("image", (3, 32, 32), "pixels", train_count=50_000))
TABLE_DEFAULTS = create_defaults(DatasetStatistics("table", (8,), "cells", train_count=300))


def test_every_modality_has_defaults():
    assert MODALITY_DEFAULTS.keys() == MODALITIES.keys()


def test_default_z_dim_depends_on_data_only_if_network_is_auto():
    automatic, explicit = (
        resolve_settings(Settings(network=name), PHOTO_DEFAULTS, 50_000) for name in ("auto", "resnet")
    )
    assert (automatic.network, automatic.z_dim, explicit.z_dim) == ("resnet", 256, 16)


@pytest.mark.parametrize("values", [{}, {"batch_size": 8, "binarise": True}, {"network": "my:net", "width": 3}])
def test_resolve_settings_is_idempotent_under_other_defaults(values):
    resolved = resolve_settings(Settings(**values), PHOTO_DEFAULTS, 50_000)
    assert {name for name, value in resolved.to_params().items() if value == "auto"} == {"latents", "precision"}
    for settings in (resolved, Settings(**resolved.to_params()), Settings(**resolved.model_dump())):
        assert resolve_settings(settings, TABLE_DEFAULTS, 300).model_dump() == resolved.model_dump()


def test_defaults_serialize_with_stored_keys():
    stored = TABLE_DEFAULTS.model_dump(mode="json")
    expected = "settings recipes z_dim likelihood custom_likelihood space other_space learns_samplers reasons"
    assert list(stored) == expected.split() and Defaults(**stored) == TABLE_DEFAULTS
    optimizer_keys = "lr batch_size warmup_steps double_batch_after smallest_batch fewest_steps"
    assert list(stored["recipes"]["mlp soap"]) == optimizer_keys.split()


def test_resolving_defaults_does_not_import_torch():
    code = "import sys, vae.training.default_selection, vae.model.compatibility; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
