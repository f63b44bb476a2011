"""Tests of worker failures on a real Ray instance."""

from sweep.ray_tune.runner import format_worker_failure

# The trial with z_dim 2 is killed once, and then always raises a fatal CUDA error, which persists for the worker's
# later trials. The trial with z_dim 4 is killed once. The first reused worker dies before it starts its new job.
FAULT_INJECTION_CODE = """
import os, pathlib
from sweep.worker import executor
from vae.training.trainer import Trainer
run_epoch, run_job, jobs = Trainer.run_epoch, executor.run_job, []

def count_event(event):
    with pathlib.Path({directory!r}, event).open("a") as file:
        file.write(".")
        return file.tell()

def run_epoch_with_faults(self, *arguments):
    z_dim = self.settings.z_dim
    if z_dim in (2, 4) and not self.history and count_event(f"z_dim-{{z_dim}}") == 1:
        os.kill(os.getpid(), 9)
    if z_dim == 2 or hasattr(os, "has_cuda_error"):
        os.has_cuda_error = True
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return run_epoch(self, *arguments)

def run_job_with_faults(job, *arguments):
    if jobs and count_event("reused") == 1:
        os.kill(os.getpid(), 9)
    jobs.append(job)
    return run_job(job, *arguments)

Trainer.run_epoch, executor.run_job = run_epoch_with_faults, run_job_with_faults
"""


def test_dead_workers_are_replaced_and_only_repeatedly_crashing_trial_fails(workspace):
    workspace.set_worker_startup_code(FAULT_INJECTION_CODE.format(directory=str(workspace.path)))
    result = workspace.run_sweep("space={z_dim: [2, 4, 8, 16], hidden: 16}", "search=grid", "resources.cpus=1")
    errors = {
        trial["params"]["z_dim"]: trial["error"] for trial in workspace.assert_sweep_complete(trial_count=4)["trials"]
    }
    assert errors[4] is errors[8] is errors[16] is None and errors[2] in result.stdout
    assert "repeatedly caused a fatal CUDA error: RuntimeError: CUDA error: an illegal" in errors[2]
    assert [(workspace.path / f"z_dim-{z_dim}").read_text() for z_dim in (2, 4)] == ["...", ".."]
    log = (workspace.path / "sweeps/tiny/sweep.log").read_text()
    assert log.count("is requeued: its reused actor died") == 1
    assert "its worker kept dying" in format_worker_failure(log[log.index("ActorDiedError") :].splitlines()[0])
