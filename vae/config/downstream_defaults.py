"""Defaults for a sweep with a downstream objective, whose best settings are outside the search space for the ELBO."""

import math
from typing import Any

from vae.config.defaults import Defaults, resolve_settings
from vae.config.settings import Settings
from vae.config.statistics import DatasetStatistics

_DISENTANGLEMENT_Z_DIM = 10
_MAX_ANNEALING_EPOCHS = 9
_MAX_VALUES_FOR_DENSE_LAYERS = 3 * 64 * 64
_FRACTIONS_OF_COLLAPSE_BETA = {"beta": (0.001, 0.02), "tc_weight": (0.004, 0.08), "extra_beta": (0.3, 0.85)}


def adapt_to_linear_probe(defaults: Defaults) -> Defaults:
    """Return `defaults` with a beta range far below 1, since a probe benefits from all information in the latents."""
    low_beta = {"beta": {"low": 0.005, "high": 1, "log": True}}
    return defaults.model_copy(
        update={"space": defaults.space | low_beta, "fallback_space": defaults.fallback_space | low_beta}
    )


def adapt_to_disentanglement(defaults: Defaults, statistics: DatasetStatistics, collapse_beta: float) -> Defaults:
    """Return `defaults` with a search space for the total correlation loss and an annealed beta.

    Args:
        defaults: The defaults for the ELBO.
        statistics: The summary of the data set.
        collapse_beta: The beta at which the posterior collapses. The ranges are fractions of it.

    Returns:
        The defaults for the objectives `mig`, `dci` and `udr`.
    """
    ranges = {
        name: {"low": float(f"{low * collapse_beta:.2g}"), "high": float(f"{high * collapse_beta:.2g}"), "log": True}
        for name, (low, high) in _FRACTIONS_OF_COLLAPSE_BETA.items()
    }
    space = {"loss": "tc", "z_dim": _DISENTANGLEMENT_Z_DIM, "double_batch_after": 0} | ranges
    updates: dict[str, Any] = {"z_dim": _DISENTANGLEMENT_Z_DIM}
    if math.prod(statistics.shape) <= _MAX_VALUES_FOR_DENSE_LAYERS:
        updates["settings"] = defaults.settings | {"network": "resmlp"}
        updates["reasons"] = defaults.reasons | {"network": "it disentangles small images most reliably"}
    defaults = defaults.model_copy(update=updates)
    resolved = resolve_settings(Settings(), defaults, statistics.train_count)
    steps_per_epoch = math.ceil(statistics.train_count / int(resolved.batch_size))
    space["extra_beta_steps"] = min(resolved.extra_beta_steps, _MAX_ANNEALING_EPOCHS * steps_per_epoch)
    return defaults.model_copy(update={"space": space | {"hidden": 128}, "fallback_space": space})
