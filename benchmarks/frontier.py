"""The rate-distortion frontier that each kind of sweep finds on mnist-5k, in about the same number of epochs."""

from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.harness import Row, load_or_measure, run_timed_sweep

# Fixed before any run: more KL than beta 0.25 uses, and the reconstruction loss of the mean image.
REFERENCE_RATE, REFERENCE_DISTORTION = 60.0, 206.0
SEEDS = (201,)
SWEEP_ARGUMENTS = {
    "frontier": ("frontier.yaml",),
    "elbo": ("beta.yaml", "space.beta.high=8"),
    "random": ("beta.yaml", "space.beta.high=8", "search=random", "asha=false", "trials=10"),
}


def benchmark_frontier(output_directory: Path) -> None:
    for seed, name in product(SEEDS, SWEEP_ARGUMENTS):
        measure = partial(_measure_sweep, output_directory, name, seed)
        row = load_or_measure(output_directory / f"frontier-{name}-{seed}.json", measure)
        hypervolume = compute_hypervolume(row["points"])
        print(f"{name}, seed {seed}: {hypervolume:,.0f} in {row['epochs']} epochs, {row['seconds']:.0f} s")


def _measure_sweep(output_directory: Path, name: str, seed: int) -> Row:
    """Every stored model counts as a point: each trial's best epoch and its last."""
    sweep, start, end = run_timed_sweep(output_directory / "workspace", *SWEEP_ARGUMENTS[name], f"seed={seed}")
    trials = [trial for trial in sweep.read_trials() if trial.epochs]
    models = [metrics for trial in trials for metrics in (sweep.get_result(trial).metrics, trial.epochs[-1].metrics)]
    return {
        "points": [(metrics["val_kl"], metrics["val_recon"]) for metrics in models],
        "seconds": end - start,
        "epochs": sum(trial.search_epoch_count for trial in trials),
    }


def compute_hypervolume(points: list[tuple[float, float]]) -> float:
    """Return the area that the (rate, distortion) points dominate, up to the reference point."""
    area, min_distortion = 0.0, REFERENCE_DISTORTION
    for rate, distortion in sorted(points):
        if rate < REFERENCE_RATE and distortion < min_distortion:
            area += (REFERENCE_RATE - rate) * (min_distortion - distortion)
            min_distortion = distortion
    return area
