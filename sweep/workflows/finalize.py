"""Finalization of a run: the best trial's learned sampler, test scores and baseline comparison, and the report."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from sweep.scheduling.budget import Budget
from sweep.search.leaderboard import Leaderboard
from sweep.store.inputs import ensure_extractor_copy
from sweep.store.metadata import BaselineEvaluation, TestEvaluation
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.workflows.train_sampler import ensure_learned_sampler
from vae.data.dataset import Data
from vae.errors import VaeError, WriteError

if TYPE_CHECKING:
    from vae import Vae

log = logging.getLogger(__name__)


def preload_finalization_modules() -> None:
    """Import the modules that `finalize_sweep` needs. This takes seconds, and can overlap with the last trials."""
    for module_name in ("vae.evaluation.pca_baseline", "sweep.results.report.page", "optuna.visualization"):
        import_module(module_name)


@contextmanager
def mark_report_running(sweep: Sweep) -> Iterator[None]:
    """Mark report.html as running, for a block that ends with `finalize_sweep`. Clear the mark if the block raises."""
    from sweep.results.report.page import write_report

    try:
        with suppress(WriteError):  # a failure to write the report must not prevent training
            write_report(sweep)
        yield
    except BaseException:
        with suppress(VaeError):  # do not mask the original exception
            write_report(sweep, has_ended=True)
        raise


def finalize_sweep(sweep: Sweep, data: Data | None, budget: Budget | None = None) -> None:
    """Write the report. If `sweep` is complete, first train the samplers and evaluate the best trial.

    Args:
        sweep: The sweep, whose lock the caller holds.
        data: The sweep's data. If it is None, only the report is written.
        budget: The time budget that limits the training of the samplers, or None for no limit.
    """
    from sweep.results.report.page import write_report

    trials = sweep.database.read_trials()
    leaderboard = Leaderboard(sweep, trials)
    best_trial = leaderboard.best
    if best_trial and data and sweep.is_complete(trials):
        best_per_group = leaderboard.best_per_group
        for index, trial in enumerate(best_per_group):
            remaining_seconds = budget.get_sampler_seconds(best_trial) if budget else math.inf
            ensure_learned_sampler(sweep, trial, data, remaining_seconds / (len(best_per_group) - index))
        if data.test is not None and not sweep.get_result(best_trial).test_scores:
            _evaluate_on_test_split(sweep, best_trial, data)
        if not sweep.get_result(best_trial).baseline:
            _evaluate_baseline(sweep, best_trial, data)
    write_report(sweep, has_ended=True)


def _load_model_on_device(sweep: Sweep, trial: Trial) -> "Vae":
    from sweep.results.model_loading import load_trial_model
    from sweep.worker.executor import select_local_device

    return load_trial_model(sweep, trial).to(select_local_device(sweep.spec))


def _evaluate_baseline(sweep: Sweep, trial: Trial, data: Data) -> None:
    log.info(f"Comparing trial {trial.id} with a baseline")

    from vae.evaluation.closest_record import compute_distance_to_closest_record
    from vae.evaluation.pca_baseline import compare_with_pca

    model = _load_model_on_device(sweep, trial)
    evaluation = BaselineEvaluation(
        cache_key=sweep.get_result(trial).baseline_cache_key,
        scores=compare_with_pca(model, data, sweep.spec.metric),
        nearness=compute_distance_to_closest_record(model, data) if data.schema.modality.is_flat else None,
    )
    sweep.update_metadata(baseline=evaluation)


def _evaluate_on_test_split(sweep: Sweep, trial: Trial, data: Data) -> None:
    assert data.test is not None
    log.info(f"Evaluating trial {trial.id} on the {len(data.test):,} test {data.schema.modality.plural}")

    from sweep.results.model_loading import load_peer_seed_models
    from vae.evaluation.final_scores import compute_downstream_test_metrics, compute_test_metrics

    spec, model = sweep.spec, _load_model_on_device(sweep, trial)
    peer_models = load_peer_seed_models(sweep, trial) if "seeds" in spec.metric_requirements else []
    scores = compute_downstream_test_metrics(model, peer_models, data, [spec.metric, *spec.extra_metrics])
    scores |= compute_test_metrics(model, data, ensure_extractor_copy(sweep, data), spec.test_draws)
    cache_key = sweep.get_result(trial).test_cache_key
    sweep.update_metadata(test=TestEvaluation(cache_key=cache_key, scores=scores, is_first=sweep.metadata.test is None))
