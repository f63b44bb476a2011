"""How well the ranking after a few epochs predicts the ranking after 27, over 24 random trials."""

from functools import partial
from pathlib import Path

from scipy.stats import spearmanr

from benchmarks.harness import load_or_measure, run_timed_sweep


def benchmark_rank_correlation(output_directory: Path) -> None:
    for data in ("mnist-5k", "mnist"):
        measure = partial(_record_curves, output_directory, data)
        curves = load_or_measure(output_directory / f"rungs-{data}.json", measure)
        final_scores = [min(curve) for curve in curves]
        best_index = final_scores.index(min(final_scores))
        for epoch in (1, 2, 3, 6, 9):
            early_scores = [min(curve[:epoch]) for curve in curves]
            rank = sorted(early_scores).index(early_scores[best_index]) + 1
            correlation = spearmanr(early_scores, final_scores).statistic
            print(f"{data}, epoch {epoch}: Spearman {correlation:.2f}; the best trial has rank {rank}")


def _record_curves(output_directory: Path, data: str) -> list[list[float]]:
    overrides = f"data={data}", "search=random", "asha=false"
    sweep, _, _ = run_timed_sweep(output_directory / "workspace", "beta.yaml", *overrides)
    return [[epoch.metrics["val_neg_elbo"] for epoch in trial.epochs] for trial in sweep.read_trials() if trial.epochs]
