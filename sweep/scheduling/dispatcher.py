"""The scheduler of a running sweep, which assigns jobs to free slots and processes the workers' reports."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from sweep.scheduling.budget import Budget
from sweep.scheduling.plan import Plan
from sweep.search.asha import AshaPolicy
from sweep.search.confirmation import select_finalists
from sweep.search.early_stopping import count_trials_since_improvement
from sweep.search.leaderboard import is_eligible
from sweep.search.suggestions import ConfigSuggester
from sweep.store.inputs import TrialInputs
from sweep.store.recorder import TrialRecorder
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial, TrialState
from sweep.worker.job import Job, TrialReport
from vae.errors import VaeError, WriteError

log = logging.getLogger(__name__)
_MAX_WORKER_DEATH_RETRIES = 2
_IDENTICAL_FAILURES_TO_ABORT = 4


class Dispatcher:
    """Selects the next job for each free slot, and updates and stores the state of the trials.

    Args:
        sweep: The sweep to run or resume.
        plan: The plan of this run.
        on_update: Called with a trial after each of its reports is stored.
        retry_failed: Whether to retry the trials that failed in earlier runs.
        start_time: The `time.monotonic()` value at which this run started. Defaults to now.
    """

    def __init__(
        self,
        sweep: Sweep,
        plan: Plan,
        on_update: Callable[[Trial], None],
        retry_failed: bool,
        start_time: float | None = None,
    ) -> None:
        self.sweep, self.plan, self.on_update = sweep, plan, on_update
        self.on_cpu_available: Callable[[], object] = lambda: None
        """Called when a slot has no job to run, or when jobs run on GPUs."""
        self.slots, self.inputs = plan.slots, TrialInputs.from_sweep(sweep, plan.data)
        self._trials_by_id = {trial.id: trial for trial in sweep.database.read_trials()}
        self.trials = [trial for trial in self._trials_by_id.values() if not trial.rerun_index]
        self.jobs: dict[str, Job] = {}
        self._recorder = TrialRecorder(sweep)
        self._worker_death_counts: Counter[str] = Counter()
        self._logged_warnings: set[str] = set()
        self._is_waiting_for_report = self._has_received_report = False
        time_limit = plan.spec.time_limit
        self._deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        self.budget = Budget(sweep, plan, time.monotonic() if start_time is None else start_time)
        self._suggester = ConfigSuggester(
            plan.spec, plan.get_initial_configs(), plan.asha.rungs[0], plan.warm_start_trials
        )

        # If no trial has a result, the failures came from the environment, so a new run always retries them.
        retry_failed = retry_failed or not self._has_trained_trial()
        for trial in self._trials_by_id.values():
            if trial.state == "failed" and retry_failed:
                trial.state, trial.error, trial.traceback = "paused", None, None
        self.budget.reserve_and_save_time(self.trials)
        self.reconcile_and_save_trial_states()

    def start_next_job(self) -> Job | None:
        """Mark the next trial as running and return its job, or return None if there is no free slot or no work."""
        if self._is_waiting_for_report or len(self.jobs) >= self.slots.count or self._should_stop_for_time_limit():
            return None
        trial = self._select_promotion() or self._create_trial_if_allowed() or self._find_pending_rerun()
        if trial is None:
            self._is_waiting_for_report = True
            self.on_cpu_available()
            return None
        if self.slots.gpus:
            self.on_cpu_available()
        self._trials_by_id[trial.id] = trial
        trial.state = "running"
        job = self.jobs[trial.id] = self._create_job(trial)
        self.sweep.database.save_trials(trial)
        return job

    def _create_job(self, trial: Trial) -> Job:
        asha, slots, thread_count = self.plan.asha, self.slots, self._select_thread_count()
        max_epoch = trial.search_epoch_count + max(1, self.budget.estimate_remaining_epochs(trial))
        target_epoch = int(min(asha.get_next_rung(trial), max_epoch))
        # With one slot, workers do not select a thread count from timings, so that results are reproducible.
        has_extra_threads = thread_count > slots.get_thread_count(slots.count) and slots.count > 1
        job = Job.from_trial(self.sweep, self.inputs, trial, target_epoch, thread_count)
        plateau_rule = None if trial.rerun_index else asha.plateau_rule
        return replace(job, has_extra_threads=has_extra_threads, plateau_rule=plateau_rule)

    def handle_report(self, trial_id: str, report: TrialReport) -> Trial:
        """Store a worker's report, and return the updated trial. Its job continues only if its state is `running`.

        Raises:
            WriteError: The worker could not write a checkpoint.
            VaeError: The first trials all failed with the same error.
        """
        trial, job = self._trials_by_id[trial_id], self.jobs[trial_id]
        if report.failure == "cannot write":
            raise WriteError(report.error)
        if report.warning and report.warning not in self._logged_warnings:
            self._logged_warnings.add(report.warning)
            log.warning(report.warning)
        if report.failure == "worker died":
            self._worker_death_counts[trial_id] += 1
        elif report.epochs:  # after progress, earlier deaths are attributed to the node
            del self._worker_death_counts[trial_id]
        trial.epochs += report.epochs
        trial.search_epoch_count = min(len(trial.epochs), job.target_epoch)
        trial.state = self._compute_next_state(trial, job, report)
        if trial.has_failed:
            trial.error, trial.traceback = report.error, report.traceback
        if trial.state != "running":
            del self.jobs[trial_id]
        self._is_waiting_for_report, self._has_received_report = False, True
        self._recorder.save_trial_and_delete_stale_checkpoints(trial)
        self.budget.record_startup_time(sum(epoch.seconds for epoch in report.epochs))
        self.budget.reserve_and_save_time(self.trials)
        self.on_update(trial)
        if trial.state == "failed":
            self._abort_on_identical_failures()
        return trial

    def _compute_next_state(self, trial: Trial, job: Job, report: TrialReport) -> TrialState:
        can_retry = report.failure == "worker died" and self._worker_death_counts[trial.id] <= _MAX_WORKER_DEATH_RETRIES
        if report.failure and not can_retry:
            return "diverged" if report.failure == "diverged" else "failed"
        if trial.search_epoch_count >= self.plan.asha.rungs[-1]:
            return "completed"
        has_plateaued = job.plateau_rule is not None and self.plan.asha.is_finished(trial)
        if (
            can_retry
            or trial.search_epoch_count == job.target_epoch
            or has_plateaued
            or self._should_stop_for_time_limit()
        ):
            return "paused"
        # If cores have become idle, pause the trial so that its next job can use them.
        return "paused" if self._select_thread_count() > job.thread_count else "running"

    def requeue_job(self, trial_id: str) -> None:
        """Release the slot of a job that never started. This does not count as a retry of its trial."""
        del self.jobs[trial_id]
        self._trials_by_id[trial_id].state = "paused"
        self._is_waiting_for_report = False

    def is_run_finished(self) -> bool:
        """Return whether this run is over. It waits for running jobs unless the budget is exhausted."""
        if self.jobs:
            return self.budget.is_exhausted
        return self._should_stop_for_time_limit() or self.is_complete()

    def is_complete(self) -> bool:
        """Return whether the search and all reruns have finished."""
        return not self.jobs and self._is_search_complete() and self._find_pending_rerun() is None

    def reconcile_and_save_trial_states(self) -> None:
        """Clear the jobs and store every trial's state.

        A trial below the last rung is `paused` while the sweep is incomplete, and `stopped` afterwards.
        """
        self.jobs.clear()
        self._recorder.wait_for_cleanup()
        for trial in self._trials_by_id.values():
            trial.state = trial.state if trial.has_failed else "paused"
        # Pending reruns are stored too, so that the database shows that the sweep is incomplete.
        self._trials_by_id |= {rerun.id: rerun for rerun in self._get_reruns()}
        is_complete = self.is_complete()
        max_epochs = self._save_final_limits() if is_complete else self.plan.asha.rungs[-1]
        unfinished_state: TrialState = "stopped" if is_complete else "paused"
        for trial in (trial for trial in self._trials_by_id.values() if not trial.has_failed):
            trial.state = "completed" if trial.search_epoch_count >= max_epochs else unfinished_state
        self.sweep.database.save_trials(*self._trials_by_id.values())

    def _save_final_limits(self) -> int:
        """Overwrite `spec.trials` and `spec.epochs` if `patience` or `budget` ended the search. Return `epochs`."""
        spec = self.plan.spec
        if spec.budget is not None:
            epoch_counts = (trial.search_epoch_count for trial in self.trials)
            max_epochs = max(*spec.space.get_values("kl_warmup_epochs"), *epoch_counts, 1)
            spec = spec.model_copy(update={"epochs": max_epochs if spec.asha else spec.epochs})
        if spec.budget is not None or len(self.trials) < spec.trial_count:
            rungs = AshaPolicy.from_spec(spec, self.plan.asha.rungs[0], spec.epochs).all_rungs
            self.sweep.save_spec(spec.model_copy(update={"trials": len(self.trials)}), rungs=rungs)
        return spec.epochs

    def _is_search_complete(self) -> bool:
        has_only_rerun_jobs = all(self._trials_by_id[trial_id].rerun_index for trial_id in self.jobs)
        return not self._should_start_new_trial() and has_only_rerun_jobs and self._select_promotion() is None

    def _get_reruns(self) -> list[Trial]:
        """Return the finalists' reruns that `spec.confirm` requests, started or not, once the search is complete."""
        spec = self.plan.spec
        if spec.confirm is None or not self._is_search_complete():
            return []
        finalists = select_finalists(spec, self.trials)
        reruns = (rerun for trial in finalists for rerun in trial.create_reruns(spec.confirm.seeds))
        return [self._trials_by_id.get(rerun.id, rerun) for rerun in reruns]

    def _find_pending_rerun(self) -> Trial | None:
        idle_reruns = (rerun for rerun in self._get_reruns() if rerun.state != "running" and not rerun.has_failed)
        return next((rerun for rerun in idle_reruns if rerun.search_epoch_count < self.plan.spec.epochs), None)

    def _should_start_new_trial(self) -> bool:
        """Return whether another trial should start."""
        spec, asha = self.plan.spec, self.plan.asha
        if self._suggester.has_empty_group(self.trials):
            return True
        if len(self.trials) >= self.plan.max_trial_count or not self.budget.has_time_for_new_trial():
            return False
        return spec.patience is None or count_trials_since_improvement(asha, self.trials) < spec.patience

    def _select_promotion(self) -> Trial | None:
        has_new_trials = self._should_start_new_trial()
        return self.plan.asha.select_promotion(
            self.trials,
            has_new_trials,
            is_time_limited=self.budget.is_past_initial_phase,
            has_time_for=lambda trial: self.budget.has_time_to_promote(trial, self.trials, has_new_trials),
        )

    def _create_trial_if_allowed(self) -> Trial | None:
        if not self._should_start_new_trial():
            return None
        point = self._suggester.suggest_point(self.trials, self.slots.count)
        self.trials.append(Trial(len(self.trials) + 1, self.plan.resolve_params(point)))
        return self.trials[-1]

    def _select_thread_count(self) -> int:
        """Return the threads per job. When no trial remains to start or promote, running trials share all cores."""
        slots = self.slots
        if not slots.shared_core_count or self._has_pending_work():
            return slots.get_thread_count(slots.count)
        return slots.get_thread_count(sum(trial.state == "running" for trial in self._trials_by_id.values()))

    def _has_pending_work(self) -> bool:
        return bool(self._should_start_new_trial() or self._select_promotion() or self._find_pending_rerun())

    def _should_stop_for_time_limit(self) -> bool:
        """Return whether `time_limit` has passed. It applies only after a `TrialReport`, and once a model exists."""
        is_past_deadline = time.monotonic() > self._deadline
        return is_past_deadline and self._has_received_report and any(trial.has_model for trial in self.trials)

    def _has_trained_trial(self) -> bool:
        return any(
            trial.epochs and (trial.state != "failed" or is_eligible(self.sweep, trial)) for trial in self.trials
        )

    def _abort_on_identical_failures(self) -> None:
        # Select by trial number, not report order, since a failure is reported before a concurrent trial's first epoch.
        first_trials = self.trials[: max(_IDENTICAL_FAILURES_TO_ABORT, self.slots.count)]
        error = first_trials[0].error
        have_same_error = {(trial.state, trial.error) for trial in first_trials} == {("failed", error)}
        if have_same_error and len(first_trials) >= _IDENTICAL_FAILURES_TO_ABORT and not self._has_trained_trial():
            raise VaeError(f"the first {len(first_trials)} trials all failed with the same error: {error}")
