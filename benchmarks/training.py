"""The trainer beside the baselines, for one network on one core. Times exclude scoring the test images."""

import json
import os
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.harness import BASELINES_DIRECTORY, ROOT_DIRECTORY, Row, iter_json_output, load_or_measure

TARGET_NEG_ELBO = 101.6  # the test -ELBO of the textbook loop after 60 epochs
TEXTBOOK_SETTINGS = {
    "optimizer": "adam",
    "lr": 1e-3,
    "batch_size": 50,
    "weight_decay": 0,
    "warmup_steps": 0,
    "average_weights": False,
    "centre_inputs": False,
    "start_at_mean": False,
}


def benchmark_epoch(output_directory: Path) -> None:
    """Time an epoch of the 256/16 MLP with the textbook's settings, so that only the implementations differ."""
    no_bfloat16 = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    textbook_seconds = compute_median_epoch_seconds(iter_baseline_epochs("trainers.py", "textbook", 3))
    print(f"one epoch, Adam, batch 50: textbook {textbook_seconds:.2f} s")
    for label, settings, environment in [
        ("precision auto", {}, {}),
        ("float32", {"precision": "float32"}, {}),
        ("precision auto, AVX2 only", {}, no_bfloat16),
        ("float32, AVX2 only", {"precision": "float32"}, no_bfloat16),
    ]:
        seconds = compute_median_epoch_seconds(iter_trainer_epochs(3, TEXTBOOK_SETTINGS | settings, **environment))
        print(f"  {label}: {seconds:.2f} s, {textbook_seconds / seconds:.1f}x")


def benchmark_time_to_target(output_directory: Path) -> None:
    """Time the 256/16 MLP until its test -ELBO reaches `TARGET_NEG_ELBO`."""
    results = {
        name: load_or_measure(
            output_directory / f"quality-{name}.json",
            lambda name=name: train_until_target(iter_baseline_epochs("trainers.py", name, 80)),
        )
        for name in ("textbook", "tuned")
    }
    results["vae-sweep with Adam"] = train_until_target(iter_trainer_epochs(80, {"optimizer": "adam"}))
    results["vae-sweep in float32"] = train_until_target(iter_trainer_epochs(80, {"precision": "float32"}))
    results["vae-sweep"] = default = train_until_target(iter_trainer_epochs(80, {}))
    for name, row in results.items():
        print(
            f"to a test -ELBO of {TARGET_NEG_ELBO}, {name}: {row['test_neg_elbo']:.2f} after {row['epoch']} epochs, "
            f"{row['seconds']:.1f} s, {row['seconds'] / default['seconds']:.1f}x the time of vae-sweep"
        )


def benchmark_conv_network(output_directory: Path) -> None:
    """Time the reference convolutional network until it matches three epochs of the textbook loop."""
    textbook = load_or_measure(
        output_directory / "conv-textbook.json", lambda: list(iter_baseline_epochs("conv.py", "textbook", 3))[-1]
    )
    default = train_until_target(iter_trainer_epochs(3, {"network": "conv", "z_dim": 2}), textbook["test_neg_elbo"])
    speeds = [60_000 * row["epoch"] / row["seconds"] for row in (textbook, default)]
    for name, row, speed in zip(("textbook", "vae-sweep"), (textbook, default), speeds, strict=True):
        print(
            f"conv, {name}: {speed:.0f} images/s, -ELBO {row['test_neg_elbo']:.1f} "
            f"after {row['epoch']} epochs, {row['seconds']:.0f} s"
        )
    print(f"  {speeds[1] / speeds[0]:.1f}x the throughput, {textbook['seconds'] / default['seconds']:.1f}x sooner")


def iter_baseline_epochs(script: str, trainer: str, epoch_count: int) -> Iterator[Row]:
    arguments = (trainer, "--data", os.environ["VAE_DATA_DIR"], "--epochs", epoch_count)
    return iter_json_output(BASELINES_DIRECTORY / script, *arguments, one_core=True)


def iter_trainer_epochs(epoch_count: int, settings: dict[str, object], **environment: str) -> Iterator[Row]:
    script = ROOT_DIRECTORY / "benchmarks" / "train.py"
    return iter_json_output(script, epoch_count, json.dumps(settings), one_core=True, **environment)


def compute_median_epoch_seconds(epochs: Iterable[Row]) -> float:
    return median(end - start for start, end in pairwise([0, *(epoch["seconds"] for epoch in epochs)]))


def train_until_target(epochs: Iterable[Row], target: float = TARGET_NEG_ELBO) -> Row:
    """Return the first epoch whose test -ELBO reaches `target`, or else the last."""
    for epoch in epochs:
        if epoch["test_neg_elbo"] <= target:
            break
    return epoch
