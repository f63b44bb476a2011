"""The Ray Tune trainable, scheduler and searcher that run a dispatcher's jobs on reused actors.

A trial writes its own checkpoints, so Tune saves and restores nothing: a promoted trial receives a new job
as its config, and reads its training state from disk.
"""

import logging
import os
import re
import socket
import tempfile
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, override

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import TrialScheduler

from sweep.ray_tune import cluster, internals
from sweep.ray_tune.file_server import FileServerClient, start_file_server
from sweep.scheduling.dispatcher import Dispatcher
from sweep.scheduling.slots import OPENMP_ENVIRONMENT
from sweep.spec.models import MAX_TRIALS
from sweep.worker.job import Job, TrialReport
from vae.errors import VaeError
from vae.support.patching import patch_environment

_SLOT_UPDATE_INTERVAL_SECONDS = 2.0
_TUNE_ENVIRONMENT = {
    "TUNE_MAX_PENDING_TRIALS_PG": str(MAX_TRIALS),  # with a searcher, the default is 1
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, `tune.run` returns as if the sweep had finished
    "TUNE_GLOBAL_CHECKPOINT_S": "inf",
}


def run_jobs(dispatcher: Dispatcher, is_shared_ray: bool) -> None:
    """Run the jobs of `dispatcher` as Tune trials until it has no more.

    Args:
        dispatcher: The source of jobs, which also receives their reports.
        is_shared_ray: Whether Ray was started outside the sweep, so that it outlives it and may have other nodes.
    """
    assert ray.is_initialized(), "Ray must be running, or Tune starts it with the default settings"
    slots, sweep = dispatcher.slots, dispatcher.sweep
    with patch_environment(_TUNE_ENVIRONMENT), tempfile.TemporaryDirectory() as storage_path, ExitStack() as stack:
        file_server = None
        if is_shared_ray:
            file_server = stack.enter_context(start_file_server(sweep.file_store, sweep.metadata.uid))
        scheduler = _AshaScheduler(dispatcher, file_server)
        if is_shared_ray:
            stack.callback(scheduler.release_actors)
        try:
            tune.run(
                _Trainable,
                name="sweep",
                search_alg=_Searcher(scheduler),
                scheduler=scheduler,
                num_samples=-1,
                resources_per_trial={"cpu": slots.cpus, "gpu": slots.gpus},
                reuse_actors=True,
                storage_path=storage_path,
                trial_dirname_creator=lambda tune_trial: str(tune_trial.trial_id),
                raise_on_failed_trial=False,
                verbose=0,
            )
        except _SweepFinished:
            pass
        except tune.TuneError as error:
            if isinstance(error.__context__, VaeError):  # Tune wraps the exceptions of a scheduler
                raise error.__context__ from None
            raise


class _Trainable(tune.Trainable):
    """The actor that runs jobs. A function trainable would train on a thread that outlives its actor."""

    @override
    def setup(self, config: dict[str, Any]) -> None:
        os.environ.update(OPENMP_ENVIRONMENT)

        from sweep.worker.executor import run_job

        device, self.device_warning = _select_worker_device()
        file_server = config["file_server"]
        self.reports = run_job(config["job"], device, file_server.localize_job if file_server else None)

    @override
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    @override
    def step(self) -> dict[str, Any]:
        report = next(self.reports)
        if report.failure == "fatal CUDA error":
            raise _FatalCudaError(report.error)
        return {"report": replace(report, warning=self.device_warning)}


@cache
def _select_worker_device() -> tuple[str, str | None]:
    """Return this worker's device, and a warning if it cannot use the GPU that Ray assigned to it."""
    from vae.training.hardware import find_device_error, set_gpu_memory_fraction

    if not ray.get_gpu_ids():
        return "cpu", None
    if device_error := find_device_error("cuda"):
        return "cpu", f"A worker on {socket.gethostname()} was assigned a GPU, but trains on the CPU: {device_error}"
    set_gpu_memory_fraction(ray.get_runtime_context().get_assigned_resources()["GPU"])
    return "cuda", None


class _FatalCudaError(Exception):
    """Raised so that Tune replaces the actor. After a fatal CUDA error, every CUDA call in the process fails."""


def format_worker_failure(traceback: str) -> str:
    """Return the error that is recorded for a trial whose worker died with `traceback`, if no retry is left."""
    if match := re.search(f"{_FatalCudaError.__name__}: (.*)", traceback):
        return f"it repeatedly caused a fatal CUDA error: {match[1]}"
    return "its worker kept dying, usually because the system ran out of memory"


class _AshaScheduler(TrialScheduler):
    """A Tune scheduler that pauses each trial at its rung, and resumes the trials that the dispatcher promotes."""

    def __init__(self, dispatcher: Dispatcher, file_server: FileServerClient | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dispatcher, self.file_server = dispatcher, file_server
        self.controller: Any = None
        self._slots_updated_at = time.monotonic()
        self.paused_trials: dict[str, TuneTrial] = {}
        self.promoted_trials: deque[TuneTrial] = deque()

    def dispatch_jobs(self) -> Job | None:
        """Fill free slots, and return the first job that needs a new Tune trial, or None if there is none.

        Tune already has the paused trials, so those that get a job are queued in `promoted_trials`.
        """
        dispatcher = self.dispatcher
        if self.file_server and time.monotonic() > self._slots_updated_at + _SLOT_UPDATE_INTERVAL_SECONDS:
            dispatcher.slots = cluster.recompute_slots(dispatcher.slots, dispatcher.plan.spec.resources)
            self._slots_updated_at = time.monotonic()
        while (job := dispatcher.start_next_job()) and job.trial_id in self.paused_trials:
            tune_trial = self.paused_trials.pop(job.trial_id)
            tune_trial.set_config(self.create_trial_config(job))
            self.promoted_trials.append(tune_trial)
        return job

    def create_trial_config(self, job: Job) -> dict[str, Any]:
        """Return the config that `_Trainable.setup` receives for `job`."""
        return {"job": job, "file_server": self.file_server}

    def release_actors(self) -> None:
        """Stop all actors. Tune does so only when `tune.run` returns normally."""
        if self.controller:
            self.controller.cleanup()

    @override
    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        self.controller = internals.unwrap_controller(tune_controller)
        return self.promoted_trials.popleft() if self.promoted_trials else None

    @override
    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        sweep_trial = self.dispatcher.handle_report(trial.config["job"].trial_id, result["report"])
        if sweep_trial.state != "paused":
            return self.CONTINUE if sweep_trial.state == "running" else self.STOP
        self.paused_trials[sweep_trial.id] = trial
        tune_controller.pause_trial(trial, should_checkpoint=False)  # returning PAUSE would save a Tune checkpoint
        return self.NOOP

    @override
    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        trial_id = trial.config["job"].trial_id
        if internals.is_being_reset(tune_controller, trial):
            logging.getLogger("ray.tune").warning(f"Trial {trial_id} is requeued: its reused actor died while idle.")
            self.dispatcher.requeue_job(trial_id)
            return
        traceback = Path(trial.error_file).read_text()  # `get_error` reads a copy that Tune has not written yet
        report = TrialReport([], "worker died", format_worker_failure(traceback), traceback)
        self.dispatcher.handle_report(trial_id, report)

    @override
    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        pass

    @override
    def on_trial_complete(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> None:
        pass

    @override
    def on_trial_remove(self, tune_controller: Any, trial: TuneTrial) -> None:
        pass

    @override
    def debug_string(self) -> str:
        return f"ASHA with rungs at {self.dispatcher.plan.asha.rungs}"


class _Searcher(tune.search.Searcher):
    """A Tune searcher that supplies the trials that Tune does not have: new ones, and those of an earlier run."""

    def __init__(self, scheduler: _AshaScheduler) -> None:
        super().__init__()
        self.scheduler = scheduler

    @override
    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        job = self.scheduler.dispatch_jobs()
        if self.scheduler.dispatcher.is_run_finished():
            raise _SweepFinished
        return None if job is None else self.scheduler.create_trial_config(job)

    @override
    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        pass

    @override
    def save(self, checkpoint_path: str) -> None:
        """Save nothing, because the sweep database holds the search state."""


class _SweepFinished(Exception):
    """Raised to exit `tune.run` without its final snapshot and `ExperimentAnalysis`, which nothing reads."""
