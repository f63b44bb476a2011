"""Execution of a job, in a Ray actor or in `sweep.resume`: training, evaluation, checkpoints and preview images."""

import logging
import math
import time
import traceback
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

import torch

from sweep.spec.models import Spec
from sweep.store.trial import Plateau, compute_objective_value, compute_objective_values
from sweep.store.trial_files import RECONSTRUCTIONS_FILE, SAMPLES_FILE, STATE_FILE, TrialFiles
from sweep.worker.job import FailureKind, Job, TrialReport
from sweep.worker.seed_group import SeedGroup, create_function_reference
from sweep.worker.threads import EpochTiming, select_thread_count
from vae.data.dataset import Data
from vae.data.preprocessing import PreprocessingConfig
from vae.errors import CheckpointError, VaeError, WriteError
from vae.inference.checkpoint import Checkpoint
from vae.inference.trained_model import Vae
from vae.plotting.model_previews import render_reconstructions, render_samples
from vae.support.files import save_png
from vae.training import hardware

log = logging.getLogger(__name__)
# A killed worker loses at most this interval, or one epoch if that is longer. A checkpoint takes about 2% of it.
CHECKPOINT_INTERVAL_SECONDS = 3.0
# The interval grows to this multiple of the time that the extra `metrics` take to evaluate.
_MIN_TRAINING_TO_EVALUATION_RATIO = 10


def select_local_device(spec: Spec) -> str:
    """Return the device for computation outside Ray."""
    return hardware.select_device(on_fallback=log.warning) if spec.resources.gpus != 0 else "cpu"


def run_job(job: Job, device: str, localize_job: Callable[[Job], Job] | None = None) -> Iterator[TrialReport]:
    """Train the trial of `job`. An exception ends the job, and is yielded as a report with a `failure`.

    Args:
        job: The job.
        device: The torch device to train on.
        localize_job: A function that returns `job` with paths and a file store that are valid on this node.

    Yields:
        A report after each checkpoint.
    """
    torch.set_num_threads(job.thread_count)
    try:
        yield from _train_and_report(localize_job(job) if localize_job else job, device)
    except WriteError as error:
        yield TrialReport(failure="cannot write", error=str(error))
    except torch.cuda.OutOfMemoryError:
        yield TrialReport(failure="failed", error=_format_out_of_memory_error(device), traceback=traceback.format_exc())
    except Exception as error:
        message = str(error) if isinstance(error, VaeError) else f"{type(error).__name__}: {error}"
        failure: FailureKind = "fatal CUDA error" if hardware.is_fatal_cuda_error(device, error) else "failed"
        yield TrialReport(failure=failure, error=message.splitlines()[0], traceback=traceback.format_exc())


def _format_out_of_memory_error(device: str) -> str:
    limit_gigabytes = hardware.get_gpu_memory_limit(torch.device(device)) / 1e9
    return f"out of GPU memory (limit {limit_gigabytes:.1f} GB); increase resources.gpus or reduce batch_size"


def _train_and_report(job: Job, device: str) -> Iterator[TrialReport]:
    group = _create_or_restore_seed_group(job, device)
    reported_count, interval_seconds = job.recorded_epoch_count, CHECKPOINT_INTERVAL_SECONDS
    # The training state has more epochs than the database if the process was killed between the two writes, and fewer
    # if the state file was deleted.
    objective_values = compute_objective_values(group.get_history(0), job.params, job.metric)
    best_value = min([job.recorded_objective_value, *objective_values[reported_count:]])
    while True:
        best_checkpoints, has_diverged = None, False
        deadline = time.monotonic() + interval_seconds
        while not _is_job_finished(job, objective_values) and time.monotonic() < deadline:
            _run_epoch(job, group)
            if has_diverged := group.has_diverged():
                break
            epoch_number = group.epoch_count
            if job.metric.schedule == "every epoch" or epoch_number in (*job.rungs, job.target_epoch):
                group.evaluate_metrics([job.metric], [trainer.model for trainer in group.trainers], epoch_number)
            value = compute_objective_value(group.get_epoch_result(epoch_number), epoch_number, job.params, job.metric)
            objective_values.append(value)
            is_new_best = epoch_number > reported_count and (value < best_value or best_value == math.inf)
            if is_new_best:
                best_value = value
            if is_new_best or epoch_number == job.deleted_best_epoch:
                best_checkpoints = [trainer.create_model_checkpoint() for trainer in group.trainers]
        if best_checkpoints:
            evaluation_seconds = _evaluate_and_save_best_epoch(job, group, best_checkpoints)
            interval_seconds = max(interval_seconds, _MIN_TRAINING_TO_EVALUATION_RATIO * evaluation_seconds)
        if has_diverged:
            error = f"the loss diverged in epoch {group.epoch_count}"
            yield TrialReport(group.get_history(reported_count)[:-1], failure="diverged", error=error)
            return
        with job.files.open_for_write(STATE_FILE) as path:
            group.save_state(path)
        yield TrialReport(group.get_history(reported_count))
        reported_count = max(reported_count, group.epoch_count)
        if _is_job_finished(job, objective_values):
            return


def _is_job_finished(job: Job, objective_values: list[float]) -> bool:
    if len(objective_values) >= job.target_epoch:
        return True
    has_new_epochs = len(objective_values) > job.recorded_epoch_count
    if not has_new_epochs or job.plateau_rule is None:
        return False
    return job.plateau_rule.should_stop(Plateau.from_objective_values(objective_values))


def _run_epoch(job: Job, group: SeedGroup) -> None:
    thread_count = job.thread_count
    if group.epoch_count < job.recorded_epoch_count:
        # A retrained epoch must use its original thread count, which affects floating-point rounding.
        thread_count = job.recorded_timings[group.epoch_count].threads
    elif job.has_extra_threads:
        new_epochs = group.get_history(job.recorded_epoch_count)
        new_timings = [EpochTiming(epoch.threads, epoch.seconds) for epoch in new_epochs]
        thread_count = select_thread_count(thread_count, [*job.recorded_timings, *new_timings])
    torch.set_num_threads(thread_count)
    group.run_epoch()


def _evaluate_and_save_best_epoch(job: Job, group: SeedGroup, checkpoints: list[Checkpoint]) -> float:
    """Evaluate the extra metrics on `checkpoints`, one per seed, and save them. Return the evaluation's seconds."""
    first_trainer, epoch_number = group.trainers[0], checkpoints[0].epoch
    network = create_function_reference(job, "network")
    models = [checkpoint.create_model(network).to(first_trainer.device) for checkpoint in checkpoints]
    start_time = time.monotonic()
    group.evaluate_metrics(job.extra_metrics, models, epoch_number)
    evaluation_seconds = time.monotonic() - start_time
    best_index = group.get_epoch_result(epoch_number).leader
    peer_checkpoints = checkpoints[:best_index] + checkpoints[best_index + 1 :]
    for peer_index, checkpoint in enumerate(peer_checkpoints, start=1):
        with job.files.open_for_write(job.files.get_model_filename(epoch_number, peer_index)) as path:
            checkpoint.write(path)
    finalize_and_save_model(job.files, models[best_index], checkpoints[best_index], first_trainer.data)
    return evaluation_seconds


def _create_or_restore_seed_group(job: Job, device: str) -> SeedGroup:
    data = _open_cached_data(job.inputs.data_directory, job.inputs.preprocessing)
    if STATE_FILE not in job.files.clean_and_list_files():
        return SeedGroup.create(job, data, device)
    with job.files.open_for_read(STATE_FILE) as path:
        try:
            return SeedGroup.restore(job, path, data, device)
        except CheckpointError as error:
            message = str(error).replace(str(path), job.files.get_location(STATE_FILE))  # `path` may be temporary
            raise CheckpointError(f"{message}. Delete this file to retrain the trial from epoch 1") from error


@lru_cache(maxsize=1)
def _open_cached_data(directory: Path, preprocessing: PreprocessingConfig) -> Data:
    return Data.open(directory, "the sweep's data", preprocessing)


def finalize_and_save_model(files: TrialFiles, model: Vae, checkpoint: Checkpoint, data: Data) -> None:
    """Save `model` with the metadata of `checkpoint`, and save its preview images.

    Its post-hoc estimators are fitted only here, so that a model that is superseded before it is saved costs nothing.
    """
    with files.open_for_write(files.get_model_filename(checkpoint.epoch)) as path:
        Checkpoint.from_model(model.fit_post_hoc_estimators(data), checkpoint.metadata).write(path)
    with files.open_for_write(SAMPLES_FILE) as path:
        save_png(render_samples(model, data.validation), path)
    with files.open_for_write(RECONSTRUCTIONS_FILE) as path:
        save_png(render_reconstructions(model, data.validation), path)
