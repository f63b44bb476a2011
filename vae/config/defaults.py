"""The defaults of a data set, and the function that applies them to settings."""

from typing import Any

from pydantic import ConfigDict, Field

from vae.config.modality_defaults import BASE_SPACE, MODALITY_DEFAULTS
from vae.config.networks import CUSTOM_NETWORK, NETWORKS
from vae.config.optimizer_defaults import OptimizerDefaults
from vae.config.settings import Settings
from vae.config.statistics import DatasetStatistics
from vae.support.fields import FrozenConfig, Scalar

_CUSTOM_NETWORK_KEY = "custom"


class Defaults(FrozenConfig):
    """The values of unset and `auto` settings.

    They are serializable, so that a sweep can store the defaults that it started with. The aliases are the stored keys.
    """

    model_config = ConfigDict(validate_by_name=True)

    settings: dict[str, Scalar]
    """The default of each setting, by name."""
    optimizer_defaults: dict[str, OptimizerDefaults] = Field(validation_alias="recipes", serialization_alias="recipes")
    """Keyed by network and optimizer, such as `mlp soap`."""
    z_dim: int
    """The default `z_dim` if `network` is `auto`."""
    likelihood: str
    """The value of `likelihood: auto` for a built-in network."""
    custom_likelihood: str
    """The value of `likelihood: auto` for a custom network, whose decoder has one output per input value."""
    space: dict[str, Any]
    """The search space of a sweep that has no `space`."""
    fallback_space: dict[str, Any] = Field(validation_alias="other_space", serialization_alias="other_space")
    """Replaces `space` if an override names a network other than the default."""
    can_train_flow_sampler: bool = Field(validation_alias="learns_samplers", serialization_alias="learns_samplers")
    """Whether `sampler_steps: auto` can train a flow sampler."""
    reasons: dict[str, str]
    """Why the network and the likelihood were selected, by setting name."""
    forwarded_settings: tuple[str, ...] | None = Field(default=None, exclude_if=lambda names: names is None)
    """The default of `Settings.forwarded_settings`."""

    def get_settings(self, network_is_auto: bool) -> dict[str, Scalar]:
        """Return the default of each setting. `z_dim` depends on the data only if the network does."""
        return self.settings | ({"z_dim": self.z_dim} if network_is_auto else {})

    def get_optimizer_defaults(self, network: str, optimizer: str) -> OptimizerDefaults:
        """Return the values of `auto` for a built-in or custom `network` that is trained with `optimizer`."""
        return self.optimizer_defaults[f"{network if network in NETWORKS else _CUSTOM_NETWORK_KEY} {optimizer}"]

    def is_space_applicable(self, networks: set[str]) -> bool:
        """Return whether `space` applies to all of `networks`."""
        return networks <= {"auto", self.settings["network"]}

    def get_space(self, networks: set[str]) -> dict[str, Any]:
        """Return the default search space of a sweep over `networks`."""
        return self.space if self.is_space_applicable(networks) else self.fallback_space


def create_defaults(statistics: DatasetStatistics, optimizes_likelihood: bool = False) -> Defaults:
    """Create the current version's defaults for a data set.

    Args:
        statistics: The summary of the data set.
        optimizes_likelihood: Whether the objective is the NLL. If so, the likelihood with the lowest NLL is selected.

    Returns:
        The defaults, for `resolve_settings`.
    """
    optimizer_defaults: dict[str, OptimizerDefaults] = {}
    for name, network in (NETWORKS | {_CUSTOM_NETWORK_KEY: CUSTOM_NETWORK}).items():
        optimizer_defaults |= {f"{name} soap": network.soap, f"{name} adam": network.adam}
    data_defaults = MODALITY_DEFAULTS[statistics.modality](statistics)
    return Defaults(
        settings=Settings(network=data_defaults.network, **data_defaults.settings).to_params(),
        optimizer_defaults=optimizer_defaults,
        z_dim=data_defaults.z_dim,
        likelihood=data_defaults.nll_likelihood if optimizes_likelihood else data_defaults.likelihood,
        custom_likelihood=data_defaults.likelihood,
        space=data_defaults.space,
        fallback_space=BASE_SPACE,
        can_train_flow_sampler=True,
        reasons=data_defaults.reasons,
    )


def resolve_settings(settings: Settings, defaults: Defaults, train_count: int) -> Settings:
    """Apply the default of every unset setting, and replace `auto` values.

    `precision` depends on the device and `latents` on the network, so both can stay `auto`. The function is idempotent:
    resolved settings do not change under any defaults.

    Args:
        settings: The settings as the user or the search provided them.
        defaults: The defaults of the data set, or those that a sweep stored.
        train_count: The number of training items, which limits the batch size.

    Returns:
        Settings from which a model can be built and trained.
    """
    network_is_auto = settings.network == "auto"
    explicit_names = settings.model_fields_set - ({"network"} if network_is_auto else set())
    default_values = defaults.get_settings(network_is_auto) | {"forwarded_settings": defaults.forwarded_settings}
    unset_values = {name: value for name, value in default_values.items() if name not in explicit_names}
    settings = settings.model_copy(update=unset_values)

    likelihood = defaults.custom_likelihood if settings.has_custom_network else defaults.likelihood
    tuned = defaults.get_optimizer_defaults(settings.network, settings.optimizer)
    max_batch_size = max(tuned.min_batch_size, train_count // tuned.min_steps_per_epoch)
    auto_values = {
        "likelihood": "bernoulli" if settings.binarise else likelihood,
        "lr": tuned.lr,
        "batch_size": min(tuned.batch_size, max_batch_size),
        "warmup_steps": tuned.warmup_steps,
        "double_batch_after": tuned.double_batch_after,
    }
    if settings.batch_size != "auto":
        auto_values["lr"] = tuned.lr * min(1, 2 * settings.batch_size / tuned.min_batch_size)
        auto_values["double_batch_after"] = 0
    return settings.model_copy(
        update={name: value for name, value in auto_values.items() if getattr(settings, name) == "auto"}
    )
