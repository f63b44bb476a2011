"""Hyperparameter sweeps for variational autoencoders, with Optuna, ASHA, Ray Tune and MLflow."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vae  # imported eagerly, since loading a registered model puts its bundled copy first on sys.path

if TYPE_CHECKING:
    from sweep.api import (
        Results,
        compare_sweeps,
        init_spec,
        list_sweeps,
        load_model,
        open_generator,
        open_sweep,
        plan_sweep,
        run_sweep,
        spec_schema,
    )

__all__ = [
    "Results",
    "compare_sweeps",
    "init_spec",
    "list_sweeps",
    "load_model",
    "open_generator",
    "open_sweep",
    "plan_sweep",
    "run_sweep",
    "spec_schema",
]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    # The API is imported lazily, so that `--help` is fast.
    if name not in __all__:
        raise AttributeError(f"module 'sweep' has no attribute {name!r}")
    if not Path(vae.__file__).with_name("inference").is_dir():
        raise ImportError(
            f"{vae.__file__} is the copy of vae that a registered model of an older version bundles. "
            "Import sweep before loading that model."
        )
    from vae.support.randomness import preserve_rng_state

    with preserve_rng_state():  # importing Rich advances the global RNG
        return getattr(import_module("sweep.api"), name)
