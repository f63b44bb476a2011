"""End-to-end tests that need a real GPU, and are skipped without one."""

import subprocess

import pytest
import torch

pytestmark = pytest.mark.gpu

# Each trial logs its worker's reserved GPU memory after an epoch.
LOG_MEMORY_CODE = """
import torch
from vae.training.trainer import Trainer
run_epoch = Trainer.run_epoch
def run_epoch_and_log_memory(self):
    epoch = run_epoch(self)
    print(torch.cuda.memory_reserved(), file=open({file!r}, "a"), flush=True)
    return epoch
Trainer.run_epoch = run_epoch_and_log_memory
"""
# With z_dim 8, a trial allocates half of the GPU's memory.
ALLOCATE_HALF_GPU_CODE = """
import torch
from vae.training.trainer import Trainer
run_epoch = Trainer.run_epoch
def allocate_and_run_epoch(self):
    if self.settings.z_dim == 8:
        torch.empty(torch.cuda.get_device_properties().total_memory // 2, dtype=torch.uint8, device="cuda")
    return run_epoch(self)
Trainer.run_epoch = allocate_and_run_epoch
"""


def test_quarter_gpu_per_trial_runs_four_workers_on_one_gpu(workspace):
    def get_gpu_pids():
        output = subprocess.check_output(["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"])
        return set(map(int, output.split()))

    def get_worker_pids():
        return {process.pid for process in workspace.list_processes() if process.name().startswith("ray::")}

    process = workspace.start_command("run", "tiny.yaml", "resources.gpus=0.25", "trials=12", "epochs=100")
    workspace.wait_until(lambda: len(get_gpu_pids() & get_worker_pids()) == 4, interval_seconds=0.2)
    workspace.wait_for_exit(process)
    trials = workspace.assert_sweep_complete(trial_count=12)["trials"]
    assert {workspace.create_mlflow_client().get_run(trial["run_id"]).data.tags["device"] for trial in trials} == {
        "cuda"
    }
    workspace.run_command("resume", "tiny", "--epochs", 2)
    workspace.run_command("generate", "tiny", "--out", "samples.png")


def test_trial_exceeding_gpu_memory_fraction_fails_with_hint_and_others_finish(workspace):
    workspace.set_worker_startup_code(ALLOCATE_HALF_GPU_CODE)
    workspace.run_sweep("resources.gpus=0.25")
    errors = {
        (trial["params"]["z_dim"], trial["error"]) for trial in workspace.assert_sweep_complete(trial_count=6)["trials"]
    }
    (_, healthy_error), (_, oversized_error) = sorted(errors)
    assert (
        healthy_error is None
        and "out of GPU memory" in oversized_error
        and "increase resources.gpus" in oversized_error
    )
    if torch.cuda.mem_get_info()[0] > 0.6 * torch.cuda.mem_get_info()[1]:
        workspace.run_sweep("resources.gpus=1", "--retry-failed")
        assert not any(trial["error"] for trial in workspace.get_status()["trials"])


def test_gpu_memory_does_not_grow_over_100_trials_on_one_actor(workspace):
    workspace.set_worker_startup_code(LOG_MEMORY_CODE.format(file=str(log_path := workspace.path / "memory")))
    workspace.run_sweep("trials=100", "epochs=1", "resources.concurrency=1")
    reserved_bytes = list(map(int, log_path.read_text().split()))
    print(reserved_bytes)
    assert len(reserved_bytes) == 100 and max(reserved_bytes[50:]) <= 1.1 * max(reserved_bytes[:20])
