"""Application of a sweep's defaults to its spec."""

from sweep.spec.loader import SpecSource
from sweep.spec.models import Spec
from vae.config.defaults import Defaults
from vae.config.settings import SETTING_FIELDS


def resolve_spec(source: SpecSource, defaults: Defaults) -> Spec:
    """Return the spec that a sweep runs, with the data-dependent defaults filled in.

    Args:
        source: The spec as the user provided it.
        defaults: The sweep's defaults, which supply the space, the network and z_dim.

    Returns:
        The spec. `resolve_settings` resolves the other defaults for each trial, since they depend on its settings.

    Raises:
        InputError: An override is invalid for the default space.
    """
    spec = source.parse()
    if not source.has_space:
        spec = source.parse(defaults.get_space(spec.space.get_values("network")))
    z_dim = {"z_dim": defaults.z_dim} if spec.space.get_values("network") == {"auto"} else {}
    return pin_defaults(spec.with_space_defaults(z_dim | {"network": defaults.settings["network"]}), defaults)


def pin_defaults(spec: Spec, defaults: Defaults) -> Spec:
    """Return `spec` with each default that differs from its `Settings` default fixed in the space."""
    changed_defaults = {
        name: value for name, value in defaults.settings.items() if value != SETTING_FIELDS[name].default
    }
    return spec.with_space_defaults(changed_defaults)
