"""`vae.train`, which trains a single VAE in one call."""

import warnings
from typing import Any

from vae.config.settings import Settings
from vae.config.user_functions import UserFunction
from vae.data.dataset import Data
from vae.data.prepare import load_data
from vae.errors import InputError, VaeError
from vae.inference.trained_model import Vae
from vae.training import hardware
from vae.training.sampler_steps import MAX_Z_DIM_WITHOUT_LEARNED_SAMPLER, compute_default_sampler_steps
from vae.training.sampler_training import train_sampler
from vae.training.trainer import Trainer


def train(
    data: Any,
    epochs: int = 27,
    *,
    network: UserFunction | None = None,
    loss: UserFunction | None = None,
    seed: int = 0,
    device: str | None = None,
    **settings: Any,
) -> Vae:
    """Train a single VAE, and fit its latent sampler.

    Args:
        data: A `Data`, or any source that `load_data` accepts.
        epochs: The number of epochs.
        network: A built-in network's name, or a custom network's function or `module:function`.
        loss: A built-in loss's name, or a custom loss's function or `module:function`.
        seed: The random seed.
        device: The torch device. Defaults to a GPU if one is usable, and otherwise to the CPU.
        **settings: Any setting of a spec's `space`, such as `beta=4`, and a custom network's keyword arguments.

    Returns:
        The model after the last epoch, on the CPU and in evaluation mode.

    Raises:
        InputError: If an argument or the data is invalid.
        VaeError: If training diverges.
    """
    if epochs < 1:
        raise InputError(f"epochs must be at least 1, got {epochs}")
    data = data if isinstance(data, Data) else load_data(data)
    device = device or hardware.select_device(on_fallback=lambda message: warnings.warn(message, stacklevel=4))
    references = {"network": _get_reference(network or "auto")} | ({"loss": _get_reference(loss)} if loss else {})
    trainer = Trainer(Settings(**references, **settings), data, seed, device, network, loss)
    for epoch in range(1, epochs + 1):
        if trainer.has_diverged(trainer.run_epoch().metrics):
            raise VaeError(f"training diverged in epoch {epoch} with lr={trainer.settings.lr}; try a lower lr")
    model = trainer.model
    if trainer.settings.z_dim > MAX_Z_DIM_WITHOUT_LEARNED_SAMPLER:
        sampler_steps = compute_default_sampler_steps(len(data.train), epochs)
        model = train_sampler(model, data, sampler_steps, seed=seed).model
    return model.fit_post_hoc_estimators(data).cpu()


def _get_reference(function: UserFunction) -> str:
    """Return the string that identifies `function` in `Settings`: a built-in name or `module:function`."""
    if isinstance(function, str):
        return function
    function_name = getattr(function, "__name__", "build").strip("<>")  # "<lambda>" is not a valid identifier
    return f"{function.__module__}:{function_name}"
