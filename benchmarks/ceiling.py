"""How many trials one driver can keep busy. This is a simulation: each epoch sleeps, and nothing is trained.

TPE, ASHA, the database and the MLflow sync are real, and share this machine's cores. So are Tune and Ray's actors where
they fit: an actor takes over 100 MB, so 256 slots are threads, and 64 actors with shorter epochs give Tune that load.
"""

import json
import math
import os
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path
from unittest import mock

from benchmarks.harness import ROOT_DIRECTORY, Row, iter_json_output
from sweep.cli.progress import ProgressDisplay
from sweep.ray_tune import local
from sweep.ray_tune.capacity import Capacity
from sweep.scheduling.dispatcher import Dispatcher
from sweep.scheduling.slots import Machine
from sweep.spec.loader import SpecSource
from sweep.store.trial_files import RECONSTRUCTIONS_FILE, SAMPLES_FILE, STATE_FILE
from sweep.store.workspace import open_stored_sweep
from sweep.worker.job import Job, TrialReport
from sweep.workflows import run as run_workflow
from vae.training.epoch import Epoch

# Slot type, slot count, seconds per epoch and trial count.
CASES = [("actors", 64, 1.0, 1000), ("actors", 64, 0.25, 1500), ("threads", 256, 1.0, 2000)]
EPOCHS_PER_REPORT = 3  # as in a real worker whose epochs take a second


def benchmark_driver_throughput(output_directory: Path) -> None:
    for slot_type, slot_count, epoch_seconds, trial_count in CASES:
        arguments = output_directory / "ceiling", slot_type, slot_count, epoch_seconds, trial_count
        for row in iter_json_output("-m", __name__, *arguments, PYTHONPATH=str(ROOT_DIRECTORY)):
            print(
                f"{slot_count} {slot_type}, {epoch_seconds:g} s epochs: "
                f"{row['utilization']:.0%} utilization, {row['reports_per_second']:.0f} reports per second"
            )


def simulate_job(job: Job, epoch_seconds: float) -> Iterator[TrialReport]:
    for start_epoch in range(job.recorded_epoch_count, job.target_epoch, EPOCHS_PER_REPORT):
        epochs = []
        for epoch in range(start_epoch + 1, min(start_epoch + EPOCHS_PER_REPORT, job.target_epoch) + 1):
            time.sleep(epoch_seconds)
            score = 100 + math.log(job.params["beta"]) ** 2 + 50 / epoch + int(job.trial_id) * 7919 % 101 / 50
            metrics = {"val_neg_elbo": score, "val_recon": score - 20, "val_kl": 20, "active_units": 8}
            epochs.append(Epoch(metrics | {"end_time": time.time()}, epoch_seconds, "cpu", "float32", 1))
        (directory := Path(job.files.get_location(""))).mkdir(parents=True, exist_ok=True)
        for name in (job.files.get_model_filename(epoch), STATE_FILE, SAMPLES_FILE, RECONSTRUCTIONS_FILE):
            (directory / name).touch()  # so that the MLflow sync has files to copy
        yield TrialReport(epochs)


def run_on_actors(source: SpecSource, workspace: Path, slot_count: int, epoch_seconds: float) -> None:
    (marker_directory := workspace / "started").mkdir(parents=True)

    def simulate_after_startup(job: Job) -> Iterator[TrialReport]:
        """Wait for all actors. On a cluster each node starts a few, while here the same cores start them all."""
        (marker_directory / str(os.getpid())).touch()
        while len(list(marker_directory.iterdir())) < slot_count:
            time.sleep(1)
        yield from simulate_job(job, epoch_seconds)

    with local.start_local_ray(Machine(slot_count, 0)):
        from sweep.ray_tune import runner

        class SimulatedTrainable(runner._Trainable):
            def setup(self, config) -> None:
                self.reports, self.device_warning = simulate_after_startup(config["job"]), None

        with mock.patch.object(runner, "_Trainable", SimulatedTrainable):
            run_workflow.execute_sweep(source, workspace, ProgressDisplay, retry_failed=False)


def run_on_threads(source: SpecSource, workspace: Path, slot_count: int, epoch_seconds: float) -> None:
    def run_trials(capacity: Capacity, dispatcher: Dispatcher) -> None:
        pending = {}
        with ThreadPoolExecutor(slot_count) as pool:
            while not dispatcher.is_run_finished():
                while job := dispatcher.start_next_job():
                    reports = simulate_job(job, epoch_seconds)
                    pending[pool.submit(next, reports)] = job.trial_id, reports
                done = wait(pending, return_when=FIRST_COMPLETED).done
                oldest = next(future for future in pending if future in done)
                trial_id, reports = pending.pop(oldest)
                if dispatcher.handle_report(trial_id, oldest.result()).state == "running":
                    pending[pool.submit(next, reports)] = trial_id, reports

    with (
        mock.patch.object(Capacity, "run_trials", run_trials),
        mock.patch.object(local, "detect_local_machine", lambda *_: Machine(slot_count, 0)),
    ):
        run_workflow.execute_sweep(source, workspace, ProgressDisplay, retry_failed=False)


def measure_throughput(workspace: Path, slot_type: str, slot_count: int, epoch_seconds: float, trial_count: int) -> Row:
    shutil.rmtree(workspace, ignore_errors=True)
    source = SpecSource.from_dict({"trials": trial_count, "asha": {"grace_epochs": 1}, "resources": {"cpus": 1}})
    with mock.patch.object(run_workflow, "finalize_sweep"):
        {"actors": run_on_actors, "threads": run_on_threads}[slot_type](source, workspace, slot_count, epoch_seconds)
    trials = open_stored_sweep(workspace=workspace).read_trials()
    # The steady state lasts from a quarter of the trials until the last one starts.
    start_times = sorted(trial.started_at for trial in trials)
    start, end = start_times[trial_count // 4], start_times[-1]
    epoch_count = sum(start <= epoch.metrics["end_time"] < end for trial in trials for epoch in trial.epochs)
    report_times = {timestamp for trial in trials for timestamp in trial.epoch_timestamps if start <= timestamp < end}
    return {
        "utilization": epoch_count * epoch_seconds / slot_count / (end - start),
        "reports_per_second": len(report_times) / (end - start),
    }


if __name__ == "__main__":
    workspace, slot_type, slot_count, epoch_seconds, trial_count = sys.argv[1:]
    row = measure_throughput(Path(workspace), slot_type, int(slot_count), float(epoch_seconds), int(trial_count))
    print(json.dumps(row))
