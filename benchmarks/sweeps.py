"""Full sweeps on MNIST, with 24 trials of at most 27 epochs, timed from process start to exit."""

import os
import shutil
import time
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median

from benchmarks.harness import BASELINES_DIRECTORY, Row, iter_json_output, load_or_measure, run_timed_sweep
from sweep.store.disk_usage import compute_disk_usage

SEEDS = (201, 202, 203)  # nothing is tuned on these
TARGET_NEG_ELBO = 100.0


def benchmark_mnist_sweep(output_directory: Path) -> None:
    runs_by_side: dict[str, list[Row]] = {"tuned": [], "vae-sweep": []}
    for seed in SEEDS:
        for side, measure in [
            ("tuned", partial(_measure_stock_sweep, output_directory, seed)),
            ("vae-sweep", partial(_measure_sweep, output_directory, "mnist.yaml", seed)),
        ]:
            runs_by_side[side].append(load_or_measure(output_directory / f"sweep-{side}-{seed}.json", measure))
    medians = {}
    for side, runs in runs_by_side.items():
        figures = {
            "seconds": [run["seconds"] for run in runs],
            "best -ELBO": [run["curve"][-1][1] for run in runs],
            f"seconds to {TARGET_NEG_ELBO}": [_get_seconds_to_target(run) for run in runs],
            "epochs": [run["epochs"] for run in runs],
            "MB on disk": [run["megabytes"] for run in runs],
        }
        medians[side] = {label: median(values) for label, values in figures.items()}
        print(side)
        for label, values in figures.items():
            print(f"  {label}: {median(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})")
    for label in ("seconds", f"seconds to {TARGET_NEG_ELBO}"):
        print(f"{label}, tuned / vae-sweep: {medians['tuned'][label] / medians['vae-sweep'][label]:.1f}x")
    overhead = median(run["overhead"] for run in runs_by_side["vae-sweep"])
    print(f"core time outside training and validation: {overhead:.1%}")
    _plot_curves(runs_by_side, output_directory / "sweeps.png")


def benchmark_small_sweep(output_directory: Path) -> None:
    """Time the sweep of `make run`."""
    for seed in SEEDS:
        measure = partial(_measure_sweep, output_directory, "beta.yaml", seed)
        row = load_or_measure(output_directory / f"small-{seed}.json", measure)
        (first_seconds, _), (_, best) = row["curve"][0], row["curve"][-1]
        print(f"seed {seed}: {best:.2f} in {row['seconds']:.1f} s, first result after {first_seconds:.1f} s")
        print(f"  {row['epochs']} epochs, {row['megabytes']:.0f} MB")


def _measure_stock_sweep(output_directory: Path, seed: int) -> Row:
    directory = output_directory / "stock"
    shutil.rmtree(directory, ignore_errors=True)
    arguments = ("tuned", "--data", os.environ["VAE_DATA_DIR"], "--out", directory, "--seed", seed)
    start = time.time()
    rows = list(iter_json_output(BASELINES_DIRECTORY / "stock_sweep.py", *arguments))
    return {
        "seconds": time.time() - start,
        "curve": [(row["seconds"], row["best"]) for row in rows],
        "epochs": rows[-1]["epochs"],
        "megabytes": compute_disk_usage(directory) / 1e6,
    }


def _measure_sweep(output_directory: Path, spec: str, seed: int) -> Row:
    sweep, start, end = run_timed_sweep(output_directory / "workspace", spec, f"seed={seed}")
    epochs = [pair for trial in sweep.read_trials() for pair in zip(trial.epoch_timestamps, trial.epochs, strict=True)]
    points = sorted((timestamp - start, epoch.metrics["val_neg_elbo"]) for timestamp, epoch in epochs)
    times, scores = zip(*points, strict=True)
    # The span from the start of the first epoch to the last report includes checkpoints, scheduling and idle cores.
    first_report_time = min(timestamp for timestamp, _ in epochs)
    training_start = first_report_time - sum(
        epoch.seconds for timestamp, epoch in epochs if timestamp == first_report_time
    )
    training_core_seconds = sum(epoch.seconds * epoch.threads for _, epoch in epochs)
    available_core_seconds = len(os.sched_getaffinity(0)) * (start + times[-1] - training_start)
    return {
        "seconds": end - start,
        "curve": list(zip(times, accumulate(scores, min), strict=True)),
        "epochs": len(epochs),
        "overhead": 1 - training_core_seconds / available_core_seconds,
        "megabytes": compute_disk_usage(sweep.directory) / 1e6,
    }


def _get_seconds_to_target(run: Row) -> float:
    """A sweep that never reached the target counts with its total time, which is a lower bound."""
    return next((seconds for seconds, best in run["curve"] if best <= TARGET_NEG_ELBO), run["seconds"])


def _plot_curves(runs_by_side: dict[str, list[Row]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), dpi=130, layout="constrained")
    axes = figure.subplots()
    for (side, runs), color in zip(runs_by_side.items(), ("#d9822b", "#1f63b5"), strict=True):
        for index, run in enumerate(runs):
            times, best = zip(*run["curve"], (run["seconds"], run["curve"][-1][1]), strict=True)
            label = None if index else side if side == "vae-sweep" else f"stock Ray sweep, {side} loop"
            axes.step(times, best, where="post", color=color, label=label, marker="o", markevery=[-1], markersize=4)
    axes.set(xscale="log", ylim=(92, 120), xlabel="seconds since the process started", ylabel="best validation -ELBO")
    axes.set_title("24 trials on MNIST, two cores; a line for each seed", loc="left")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(path)
