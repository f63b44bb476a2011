"""The search beside other searchers on recorded learning curves, and on its own with real training.

PEERS_PATH names a directory with syne-tune 0.13 and autograd.
"""

import json
import math
import os
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import ROOT_DIRECTORY, Row, get_best_result, iter_json_output, load_or_measure, run_timed_sweep
from benchmarks.search.run_searcher import PEERS
from benchmarks.search.tasks import HELD_OUT_TASKS, TASKS, TIME_LIMIT_SECONDS, create_spec_source
from sweep.spec.loader import to_yaml

_SEED_COUNT, _MOBSTER_SEED_COUNT = 24, 5
_BUDGET_SECONDS = 60
_LIVE_SEEDS = (101, 102, 103)


def benchmark_simulated_search(output_directory: Path) -> None:
    """Run vae-sweep until it ends, and each peer until the task's time limit."""
    all_fractions: list[float] = []
    for task in TASKS:
        time_limit = TIME_LIMIT_SECONDS[task]
        runs_by_searcher = {"vae-sweep": _simulate_searches(output_directory, task, "vae-sweep")} | {
            peer: _simulate_searches(output_directory, task, peer, time_limit=time_limit) for peer in PEERS
        }
        final_scores = {}
        print(task + " (held out)" * (task in HELD_OUT_TASKS))
        for searcher, runs in runs_by_searcher.items():
            final_scores[searcher] = median(_get_score_at(run, math.inf) for run in runs)
            halfway_score = median(_get_score_at(run, time_limit / 2) for run in runs)
            print(
                f"  {searcher}: {halfway_score:.5g} after {time_limit / 2:.0f} s, "
                f"{final_scores[searcher]:.5g} after {median(run['seconds'] for run in runs):.0f} s"
            )
        target = min(final_scores[peer] for peer in PEERS)
        fractions = [_get_seconds_to_score(run, target) / time_limit for run in runs_by_searcher["vae-sweep"]]
        all_fractions += fractions
        print(
            f"  to the best peer's final score: {median(fractions):.2f} of the time limit; "
            f"{sum(map(math.isfinite, fractions))} seeds reach it"
        )
    within_half = sum(fraction <= 0.5 for fraction in all_fractions) / len(all_fractions)
    print(f"All tasks: {median(all_fractions):.2f} of the time limit; {within_half:.0%} of the runs within half")


def _simulate_searches(output_directory: Path, task: str, searcher: str, **options: float) -> list[Row]:
    options["seed_count"] = _MOBSTER_SEED_COUNT if searcher == "MOBSTER" else _SEED_COUNT
    python_path = os.pathsep.join(map(str, [ROOT_DIRECTORY, os.environ.get("PEERS_PATH", ROOT_DIRECTORY)]))
    arguments = "-m", "benchmarks.search.run_searcher", task, searcher, output_directory / "tasks", json.dumps(options)
    return load_or_measure(
        output_directory / f"search-{task}-{searcher}.json",
        lambda: list(iter_json_output(*arguments, one_core=True, PYTHONPATH=python_path)),
    )


def _get_score_at(run: Row, seconds: float) -> float:
    return [math.inf, *(score for elapsed, score in run["curve"] if elapsed <= seconds)][-1]


def _get_seconds_to_score(run: Row, target: float) -> float:
    return next((elapsed for elapsed, score in run["curve"] if score <= target + 1e-9 * abs(target)), math.inf)


def benchmark_live_search(output_directory: Path) -> None:
    _run_live_sweeps(output_directory, {"default": []})


def benchmark_budget(output_directory: Path) -> None:
    """Compare `budget` with a `time_limit` that is 8 s shorter, because it excludes startup and finalization."""
    cases = {"budget": [f"budget={_BUDGET_SECONDS}s"], "time limit": [f"time_limit={_BUDGET_SECONDS - 8}s"]}
    _run_live_sweeps(output_directory, cases)


def _run_live_sweeps(output_directory: Path, overrides_by_case: dict[str, list[str]]) -> None:
    task_directory = output_directory / "tasks"
    spec_path = task_directory / "live.yaml"
    for task in TASKS:
        spec = create_spec_source(task, task_directory).parse()
        spec_path.write_text(to_yaml(spec.to_dict(task_directory, task_directory)))
        for case, overrides in overrides_by_case.items():
            rows = [
                load_or_measure(
                    output_directory / f"live-{task}-{case}-{seed}.json",
                    partial(_measure_sweep, output_directory, spec_path, *overrides, f"seed={seed}"),
                )
                for seed in _LIVE_SEEDS
            ]
            scores = ", ".join(f"{row['score']:.5g}" for row in rows)
            seconds, trial_count = (median(row[name] for row in rows) for name in ("seconds", "trials"))
            print(f"{task}, {case}: {scores} in {seconds:.0f} s, {trial_count} trials", flush=True)


def _measure_sweep(output_directory: Path, spec_path: Path, *overrides: str) -> Row:
    sweep, start, end = run_timed_sweep(output_directory / "workspace", spec_path, *overrides)
    score = get_best_result(sweep).trial.get_best_score(sweep.spec.metric)
    return {"score": score, "seconds": end - start, "trials": len(sweep.read_trials())}
