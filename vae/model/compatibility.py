"""Validation of settings against a data schema. This module does not import torch."""

from vae.config.likelihoods import LIKELIHOODS
from vae.config.networks import get_network
from vae.config.settings import Settings
from vae.data.schema import DataSchema
from vae.errors import InputError


def validate_settings_for_data(settings: Settings, schema: DataSchema) -> None:
    """Check that `binarise`, `likelihood`, `augment` and `network` support the data.

    Args:
        settings: The settings, resolved or not.
        schema: The schema of the data.

    Raises:
        InputError: If one of those settings does not support the modality or the feature transform.
    """
    modality, transform = schema.modality, schema.transform
    if settings.binarise and not transform.is_normalized:
        raise InputError(f"binarise=True requires pixels, but the data has {transform.name}. Use binarise=False.")
    if settings.likelihood != "auto" and transform.name not in LIKELIHOODS[settings.likelihood].classes:
        supported = " or ".join(repr(name) for name, entry in LIKELIHOODS.items() if transform.name in entry.classes)
        raise InputError(
            f"likelihood={settings.likelihood!r} cannot model {transform.name}. Use likelihood={supported}."
        )
    if settings.augment != "none" and not modality.supports_augmentation:
        raise InputError(
            f"augment={settings.augment!r} requires images, but data.kind={modality.name!r}. Use augment='none'."
        )
    if get_network(settings).is_convolutional and modality.is_flat:
        raise InputError(
            f"network={settings.network!r} requires spatial dimensions, but data.kind={modality.name!r} has shape "
            f"{schema.shape}. Use network='resmlp' or 'mlp'."
        )
