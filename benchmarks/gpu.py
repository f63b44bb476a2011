"""The trainer and a sweep beside the baselines, on one GPU. The variable CIFAR is described in photos.py."""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch

import vae
from benchmarks import gpu_sharing
from benchmarks.harness import (
    BASELINES_DIRECTORY,
    Row,
    get_best_result,
    iter_json_output,
    load_or_measure,
    run_timed_sweep,
)
from benchmarks.training import (
    TARGET_NEG_ELBO,
    TEXTBOOK_SETTINGS,
    compute_median_epoch_seconds,
    iter_baseline_epochs,
    iter_trainer_epochs,
    train_until_target,
)
from vae.model.autoencoder import Autoencoder

TRIAL_COUNT = 200
_TEXTBOOK_EPOCHS_TO_TARGET = 46  # measured on a CPU
_TRIALS_PER_GPU = (4, 2, 8)


def benchmark_gpu(output_directory: Path) -> None:
    if not torch.cuda.is_available():
        print("gpu: skipped, because CUDA is not available")
        return
    print(torch.cuda.get_device_name())
    (output_directory := output_directory / "gpu").mkdir(exist_ok=True)
    _benchmark_mlp(output_directory)
    _benchmark_resnet()
    _benchmark_sweeps(output_directory, stock_trials_per_gpu=_benchmark_sharing(output_directory))


def _benchmark_sharing(output_directory: Path) -> int:
    """Return the number of concurrent tuned loops that has the highest throughput."""
    for side in ("vae-sweep", "tuned"):
        measure = partial(gpu_sharing.measure_process_throughput, side)
        rates = load_or_measure(output_directory / f"sharing-{side}.json", measure)
        print(f"epochs per second, {side}: " + ", ".join(f"{rate:.1f} at {count}" for count, rate in rates.items()))
    step_rates = load_or_measure(
        output_directory / "batched.json",
        lambda: {count: gpu_sharing.measure_batched_throughput(count) for count in gpu_sharing.TRIAL_COUNTS},
    )
    print("trial steps per second, batched: " + ", ".join(f"{rate:,.0f} at {n}" for n, rate in step_rates.items()))
    return int(max(rates, key=rates.get))


def _benchmark_sweeps(output_directory: Path, stock_trials_per_gpu: int) -> None:
    cases = [("vae-sweep", _measure_sweep, count) for count in _TRIALS_PER_GPU]
    cases.insert(1, ("tuned", _measure_stock_sweep, stock_trials_per_gpu))
    for side, measure, count in cases:
        cache_path = output_directory / f"sweep-{side}-{count}.json"
        row = load_or_measure(cache_path, partial(measure, output_directory, 1 / count))
        print(f"{side}, {count} per GPU: {row['seconds']:.0f} s, {row['epochs']} epochs, best -ELBO {row['best']:.2f}")


def _benchmark_mlp(output_directory: Path) -> None:
    textbook_seconds = load_or_measure(
        output_directory / "textbook.json",
        lambda: compute_median_epoch_seconds(iter_baseline_epochs("trainers.py", "textbook", 3)),
    )
    seconds = compute_median_epoch_seconds(iter_trainer_epochs(5, TEXTBOOK_SETTINGS))
    print(
        f"one epoch, Adam, batch 50: textbook {textbook_seconds:.2f} s, vae-sweep {seconds:.3f} s, "
        f"{textbook_seconds / seconds:.1f}x"
    )
    tuned = load_or_measure(
        output_directory / "tuned.json", lambda: train_until_target(iter_baseline_epochs("trainers.py", "tuned", 80))
    )
    default = train_until_target(iter_trainer_epochs(80, {}))
    print(f"to a test -ELBO of {TARGET_NEG_ELBO}")
    estimate = {"epoch": _TEXTBOOK_EPOCHS_TO_TARGET, "seconds": _TEXTBOOK_EPOCHS_TO_TARGET * textbook_seconds}
    for side, row in {"textbook, extrapolated": estimate, "tuned": tuned, "vae-sweep": default}.items():
        print(f"  {side}: {row['epoch']} epochs, {row['seconds']:.2f} s, {row['seconds'] / default['seconds']:.1f}x")


def _benchmark_resnet() -> None:
    data = vae.load_data(os.environ.get("CIFAR", "cifar10"))
    trainer = vae.Trainer(vae.Settings(), data, device="cuda")
    model = Autoencoder(trainer.settings, data.schema).cuda()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    images = torch.tensor(data.train).cuda() / 255

    def train_eager_epoch() -> None:
        for rows in torch.randperm(len(images), device="cuda").split(trainer.settings.batch_size):
            with torch.autocast("cuda", torch.bfloat16):
                recon, kl, _ = model(images[rows], torch.randn(len(rows), model.settings.z_dim, device="cuda"))
            optimizer.zero_grad()
            (recon + kl.sum()).backward()
            optimizer.step()

    eager_rate, trainer_rate = (
        len(images) / median(_time_on_gpu(train_epoch) for _ in range(5))
        for train_epoch in (train_eager_epoch, trainer.train_epoch)
    )
    print(
        f"resnet, images per second: eager {eager_rate:,.0f}, vae-sweep {trainer_rate:,.0f}, "
        f"{trainer_rate / eager_rate:.1f}x"
    )


def _time_on_gpu(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _measure_stock_sweep(output_directory: Path, gpu_fraction: float) -> Row:
    shutil.rmtree(output_directory / "stock", ignore_errors=True)
    paths = "--data", os.environ["VAE_DATA_DIR"], "--out", output_directory / "stock"
    options, start = ("--trials", TRIAL_COUNT, "--gpus-per-trial", gpu_fraction), time.time()
    *_, last_row = iter_json_output(BASELINES_DIRECTORY / "stock_sweep.py", "tuned", *paths, *options)
    return last_row | {"seconds": time.time() - start}


def _measure_sweep(output_directory: Path, gpu_fraction: float) -> Row:
    overrides = f"trials={TRIAL_COUNT}", f"resources.gpus={gpu_fraction}"
    sweep, start, end = run_timed_sweep(output_directory / "workspace", "mnist.yaml", *overrides)
    epoch_count = sum(len(trial.epochs) for trial in sweep.read_trials())
    return {"seconds": end - start, "epochs": epoch_count, "best": get_best_result(sweep).metrics["val_neg_elbo"]}
