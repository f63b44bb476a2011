"""Selection and validation of the settings that a custom network function receives.

A setting's name always means that setting. A function receives the value of each setting that it declares as a
parameter. Its `**kwargs` receive only `Settings.network_kwargs`.
"""

from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from vae.config.settings import SETTING_FIELDS, Settings, format_name_collision_hint, is_name_collision
from vae.errors import InputError


def get_forwarded_settings(settings: Settings, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    """Return the settings that a network function receives.

    Args:
        settings: Settings with a custom network.
        parameters: The signature of the network function.

    Returns:
        The values by name: `z_dim`, and each setting that the function declares and `network_kwargs` does not supply.
    """
    allowed_names = SETTING_FIELDS if settings.forwarded_settings is None else settings.forwarded_settings
    declared_names = {"z_dim", *parameters} - settings.network_kwargs.keys()
    return {name: getattr(settings, name) for name in allowed_names if name in declared_names}


def validate_parameter_names(settings: Settings, parameters: Mapping[str, Parameter]) -> None:
    """Reject a network function that uses a setting's name for something else.

    A parameter collides with a setting if its default is not None and is incompatible with the setting, such as
    `prior="relu"`.

    Args:
        settings: Settings with a custom network. They are not checked if `forwarded_settings` is pinned.
        parameters: The signature of the network function.

    Raises:
        InputError: If a parameter collides with a setting.
    """
    if settings.forwarded_settings is not None:
        return
    for name in get_forwarded_settings(settings, parameters):
        default = parameters[name].default if name in parameters else None
        if default is not None and default is not Parameter.empty and is_name_collision(name, default):
            raise InputError(
                f"{settings.network} declares {name}={default!r}, which is not a valid value of the setting {name}. "
                + format_name_collision_hint(name, settings.network)
            )
