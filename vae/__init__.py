"""Variational autoencoders in plain PyTorch: networks, a fast trainer and safe checkpoints."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vae.config.settings import Settings
    from vae.data.dataset import Data
    from vae.data.prepare import load_data
    from vae.inference.checkpoint import load, save
    from vae.inference.export import export
    from vae.inference.trained_model import Vae
    from vae.training.api import train
    from vae.training.trainer import Trainer

__all__ = ["Data", "Settings", "Trainer", "Vae", "export", "load", "load_data", "save", "train"]
_MODULE_BY_NAME = {
    "Data": "data.dataset",
    "load_data": "data.prepare",
    "Settings": "config.settings",
    "Vae": "inference.trained_model",
    "export": "inference.export",
    "load": "inference.checkpoint",
    "save": "inference.checkpoint",
    "Trainer": "training.trainer",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    # Import lazily, so that reading a spec or a leaderboard does not import torch.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'vae' has no attribute {name!r}")
    return getattr(import_module(f"vae.{_MODULE_BY_NAME[name]}"), name)
