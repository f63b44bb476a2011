"""The workflow that starts or resumes a sweep, and its dry run."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Protocol

from sweep.ray_tune.capacity import Capacity, open_capacity
from sweep.results.spec_files import write_spec_files
from sweep.scheduling.budget import Budget
from sweep.scheduling.dispatcher import Dispatcher
from sweep.scheduling.plan import Plan, create_plan
from sweep.search.leaderboard import is_eligible
from sweep.spec.loader import SpecSource
from sweep.store.identity import open_matching_or_create_sweep
from sweep.store.inputs import save_dataset_metadata
from sweep.store.ownership import take_ownership
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.workspace import resolve_persistent_workspace
from sweep.tracking.backend import validate_tracking_uri
from sweep.tracking.sync import run_mlflow_sync
from sweep.workflows.errors import NoModelError, SweepInterrupted
from sweep.workflows.finalize import finalize_sweep, mark_report_running, preload_finalization_modules
from sweep.workflows.state_cleanup import delete_reproducible_training_states
from vae.errors import VaeError

log = logging.getLogger(__name__)


class ProgressListener(Protocol):
    """The interface through which a run reports its progress."""

    def show_progress(self, trials: list[Trial], budget: Budget) -> AbstractContextManager[None]:
        """Display the progress of `trials` during the block. The dispatcher updates the list in place."""

    def on_trial_update(self, trial: Trial) -> None:
        """Handle a change to the epochs or the state of `trial`."""


def create_dry_run_plan(source: SpecSource, workspace: Path) -> Plan:
    """Run the validation of `execute_sweep` and return the plan, without training."""
    validate_tracking_uri()
    with open_capacity(source.parse().resources) as capacity:
        return create_plan(source, resolve_persistent_workspace(workspace), capacity.slots, capacity.free_memory_bytes)


def execute_sweep(
    source: SpecSource, workspace: Path, create_listener: Callable[[Sweep, Plan], ProgressListener], retry_failed: bool
) -> Sweep:
    """Create or resume the sweep of a spec, train its remaining trials, and finalize it.

    Args:
        source: The spec.
        workspace: The directory that contains `sweeps/`.
        create_listener: The factory of the progress display.
        retry_failed: Whether to retry the trials that failed in an earlier run.

    Returns:
        The sweep.

    Raises:
        SweepInterrupted: Ctrl-C or a signal stopped the run.
        NoModelError: No trial is eligible to be the best.
    """
    start_time = time.monotonic()
    validate_tracking_uri()
    requested_workspace, workspace = workspace.resolve(), resolve_persistent_workspace(workspace)
    if workspace != requested_workspace:
        log.warning(f"Ray deletes this job's directory when it ends, so the workspace is {workspace} on this node.")
    with open_capacity(source.parse().resources) as capacity:
        plan = create_plan(source, workspace, capacity.slots, capacity.free_memory_bytes)
        sweep = open_matching_or_create_sweep(source, plan.data, plan.asha.rungs[0], workspace)
        try:
            with sweep.lock():
                take_ownership(sweep)
                save_dataset_metadata(sweep, plan.data)
                sweep.save_spec(plan.spec, rungs=plan.asha.all_rungs)
                write_spec_files(sweep, None)  # the commands in an existing report refer to spec.yaml
                log.info("\n".join(plan.format_summary_lines()))
                listener = create_listener(sweep, plan)
                dispatcher = Dispatcher(sweep, plan, listener.on_trial_update, retry_failed, start_time)
                initial_trial_count = len(dispatcher.trials)
                has_stale_report = sweep.report_path.exists() and not dispatcher.is_complete()
                with run_mlflow_sync(sweep), mark_report_running(sweep) if has_stale_report else nullcontext():
                    _train_trials(dispatcher, capacity, listener)
                    finalize_sweep(sweep, plan.data, dispatcher.budget)
                    if sweep.is_complete():
                        dispatcher.budget.mark_exhausted()
                        delete_reproducible_training_states(sweep, dispatcher.trials[initial_trial_count:])
        except KeyboardInterrupt:
            # A report that this run wrote is still marked as running.
            if sweep.report_path.exists() and sweep.report_path.stat().st_mtime > sweep.metadata.last_run_at:
                with suppress(KeyboardInterrupt, VaeError):
                    finalize_sweep(sweep, None)
            raise SweepInterrupted(sweep) from None
    if not any(is_eligible(sweep, trial) for trial in dispatcher.trials):
        raise NoModelError(sweep)
    return sweep


def _train_trials(dispatcher: Dispatcher, capacity: Capacity, listener: ProgressListener) -> None:
    if dispatcher.is_complete():
        return
    try:
        with listener.show_progress(dispatcher.trials, dispatcher.budget), ThreadPoolExecutor(1) as executor:
            dispatcher.on_cpu_available = cache(lambda: executor.submit(preload_finalization_modules))
            capacity.run_trials(dispatcher)
    finally:
        dispatcher.reconcile_and_save_trial_states()
