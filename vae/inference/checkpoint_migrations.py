"""Migration of older checkpoints' metadata to the current format. This module does not import torch."""

from typing import Any

from vae.support.user_code import is_reference

Metadata = dict[str, Any]

FORMAT = 3
# Up to format 2, a custom network received only these settings. Any other name was a custom keyword argument.
FORMAT_2_FORWARDED_SETTINGS = tuple(
    "beta z_dim hidden depth network likelihood binarise kl_warmup_epochs free_bits optimizer lr batch_size "
    "double_batch_after weight_decay warmup_steps average_weights centre_inputs start_at_mean precision".split()
)


def migrate_metadata(metadata: Metadata, version: int) -> Metadata:
    """Return the metadata of a checkpoint of format `version` in the current format."""
    for migrate in (_migrate_1_to_2, _migrate_2_to_3)[version - 1 :]:
        metadata = migrate(metadata)
    return metadata


def _migrate_1_to_2(metadata: Metadata) -> Metadata:
    """Separate the network's keyword arguments from the settings, resolve `likelihood: auto`, and set the modality."""
    stored = {"likelihood": "auto", "binarise": False, "kl_warmup_epochs": 0, "free_bits": 0.0} | metadata["settings"]
    settings = {name: value for name, value in stored.items() if name in FORMAT_2_FORWARDED_SETTINGS}
    network_kwargs = {name: value for name, value in stored.items() if name not in FORMAT_2_FORWARDED_SETTINGS}
    settings |= {"prior": "normal", "loss": "beta", "widen": False, "augment": "none", "keywords": network_kwargs}
    settings |= {"conditional": False, "extra_beta": 0.0}
    if settings["likelihood"] == "auto":
        settings["likelihood"] = "gaussian" if metadata["shape"][0] > 1 and not settings["binarise"] else "bernoulli"
    new_fields: Metadata = {"kind": "image", "conventions": None, "classes": [], "sampled_classes": []}
    return {"eight_bit": True} | metadata | {"settings": settings} | new_fields


def _migrate_2_to_3(metadata: Metadata) -> Metadata:
    """Pin the settings that a custom network receives, so that a parameter such as `prior` keeps its own default."""
    if "settings" not in metadata:  # the file contains only a learned sampler's weights
        return metadata
    migrated: Metadata = {"units": None} | metadata
    if is_reference(metadata["settings"].get("network")):
        migrated["settings"] = metadata["settings"] | {"forwarded_settings": FORMAT_2_FORWARDED_SETTINGS}
    if "other_seeds" in metadata:
        migrated["other_seeds"] = [_migrate_2_to_3(seed_metadata) for seed_metadata in metadata["other_seeds"]]
    return migrated
