"""Additional training of one trial, outside the search."""

import logging
from dataclasses import replace

import torch

from sweep.scheduling.slots import MAX_SHARED_THREADS
from sweep.search.asha import AshaPolicy
from sweep.search.leaderboard import select_trial
from sweep.store.inputs import TrialInputs, load_sweep_data
from sweep.store.ownership import take_ownership
from sweep.store.recorder import TrialRecorder
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.tracking.sync import run_mlflow_sync
from sweep.worker.executor import run_job, select_local_device
from sweep.worker.job import Job
from sweep.workflows.finalize import finalize_sweep, mark_report_running
from sweep.workflows.train_sampler import ensure_learned_sampler
from vae.errors import InputError, VaeError
from vae.evaluation.metrics import NEG_ELBO, format_metric

log = logging.getLogger(__name__)


def resume_trial(sweep: Sweep, epochs: int, trial_id: str | None = None) -> Trial:
    """Train a trial for `epochs` more epochs from its last training state, in this process.

    Args:
        sweep: The sweep.
        epochs: The number of epochs to add.
        trial_id: The id of the trial, or None for the best trial.

    Returns:
        The updated trial.

    Raises:
        InputError: `epochs` is less than 1, or the trial does not exist or has diverged.
        VaeError: The training fails or diverges.
    """
    if epochs < 1:
        raise InputError(f"epochs must be at least 1, got {epochs}")
    with sweep.lock():
        trial = select_trial(sweep, trial_id)
        if trial.state == "diverged":
            raise InputError(f"trial {trial.id} cannot be resumed, because it diverged: {trial.error}")
        cpus, device = sweep.spec.resources.cpus, select_local_device(sweep.spec)
        thread_count = min(MAX_SHARED_THREADS, torch.get_num_threads()) if cpus == "auto" else max(1, int(cpus))
        data, target_epoch = load_sweep_data(sweep), len(trial.epochs) + epochs
        # If the sweep is extended later, ASHA needs this trial's score at each rung that it passes now.
        rungs = (*AshaPolicy.from_spec(sweep.spec, sweep.metadata.first_rung, target_epoch).rungs, sweep.spec.epochs)
        take_ownership(sweep)
        inputs = TrialInputs.from_sweep(sweep, data)
        job = replace(Job.from_trial(sweep, inputs, trial, target_epoch, thread_count), rungs=rungs)
        log.info(
            f"Training trial {trial.id} of {sweep.name} from epoch {len(trial.epochs)} to {target_epoch}, on {device}"
        )
        with run_mlflow_sync(sweep), mark_report_running(sweep):
            _train_in_process(sweep, trial, job, device)
            ensure_learned_sampler(sweep, trial, data)
            finalize_sweep(sweep, data)
    return sweep.read_trial(trial.id)


def _train_in_process(sweep: Sweep, trial: Trial, job: Job, device: str) -> None:
    original_thread_count, recorder = torch.get_num_threads(), TrialRecorder(sweep)
    try:
        for report in run_job(job, device):
            trial.epochs += report.epochs
            recorder.save_trial_and_delete_stale_checkpoints(trial)
            if report.failure:
                raise VaeError(f"trial {trial.id}: {report.error}. Its best model so far is kept.")
            latest_metrics = trial.epochs[-1].metrics
            metric = job.metric if job.metric.name in latest_metrics else NEG_ELBO
            latest, best = format_metric(latest_metrics[metric.name]), format_metric(trial.get_best_score(metric))
            log.info(f"  epoch {len(trial.epochs)}: {metric.name} {latest}, best {best}")
    finally:
        recorder.wait_for_cleanup()
        torch.set_num_threads(original_thread_count)
