"""The tasks that the search is measured on. Each is small, so that over a hundred of its curves can be recorded."""

from pathlib import Path
from typing import Any

import numpy as np

import vae
from sweep.spec.loader import SpecSource
from vae.config.modality_defaults import BASE_SPACE
from vae.data.cache import get_download_directory


def _create_log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


TASKS: dict[str, dict[str, Any]] = {
    "digits": {"data": "mnist-5k", "space": BASE_SPACE},
    "faces": {
        "data": "frey.npy",
        "space": BASE_SPACE | {"depth": [1, 2, 3], "weight_decay": _create_log_range(1e-3, 0.3)},
    },
    "custom network": {
        "data": "omniglot.npy",
        "code": str(Path(__file__).parent),
        "space": {
            "network": "custom_network:build",
            "optimizer": "adam",
            "beta": _create_log_range(0.1, 4),
            "z_dim": [2, 4, 8, 16, 32, 64],
            "lr": _create_log_range(1e-4, 3e-2),
            "batch_size": [32, 64, 128, 256],
            "width": [32, 64, 128, 256],
            "activation": ["Sigmoid", "Tanh", "ReLU", "SiLU"],
            "dropout": {"low": 0.0, "high": 0.5},
            "gain": _create_log_range(0.1, 4.0),
        },
    },
    "noisy probe": {
        "data": {"source": "fashion.npz", "labels": "label"},
        "objective": "probe",
        "space": BASE_SPACE | {"beta": _create_log_range(0.003, 2), "hidden": [64, 128, 256], "depth": [1, 2, 3]},
    },
    "photographs": {
        "data": "cifar.npy",
        "space": {
            "beta": _create_log_range(0.25, 4),
            "z_dim": [16, 32, 64, 128],
            "hidden": [32, 64, 128],
            "lr": _create_log_range(1e-3, 1.5e-2),
            "augment": ["none", "flip", "shift"],
        },
    },
    "table": {
        "data": "adult.csv",
        "space": {
            "beta": _create_log_range(0.25, 2),
            "z_dim": [4, 8, 16, 32],
            "hidden": [32, 64, 128],
            "lr": _create_log_range(1e-3, 3e-2),
            "depth": [1, 2, 3],
            "batch_size": [125, 250, 500],
            "weight_decay": _create_log_range(1e-3, 0.3),
        },
    },
}
HELD_OUT_TASKS = ("photographs", "table")
# For the peers, which do not stop by themselves. None is shorter than the simulated search of vae-sweep.
TIME_LIMIT_SECONDS = {
    "digits": 73,
    "faces": 53,
    "custom network": 25,
    "noisy probe": 37,
    "photographs": 59,
    "table": 46,
}


def create_spec_source(task: str, directory: Path, **spec_keys: Any) -> SpecSource:
    if not (directory / "adult.csv").exists():
        _write_data(directory)
    return SpecSource.from_dict(
        {"name": task.replace(" ", "-"), "sampler_steps": 0} | TASKS[task] | spec_keys, directory=directory
    )


def _write_data(directory: Path) -> None:
    root = get_download_directory()
    directory.mkdir(parents=True, exist_ok=True)

    def load_subset(source: Path | str, count: int, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        data = vae.load_data(source, **options)
        rows = np.random.RandomState(0).permutation(len(data.train))[:count]
        return data.train[rows], data.labels["train"][rows] if data.labels else rows

    np.save(directory / "frey.npy", load_subset(root / "frey.npz", 2000)[0])
    np.save(directory / "omniglot.npy", 255 - load_subset(root / "omniglot", 2000, size=28, splits="none")[0])
    np.save(directory / "cifar.npy", load_subset(root / "cifar" / "test", 800, size=16)[0])
    images, labels = load_subset("fashion-mnist", 3000)
    np.savez(directory / "fashion.npz", images=images, label=labels)
    rows = (root / "tables" / "adult-train.csv").read_text().splitlines(keepends=True)
    (directory / "adult.csv").write_text("".join(rows[:2500]))
