import subprocess
import sys

import torch

LOGICAL_GPU_SWEEP_CODE = """
import time
from sweep.ray_tune import local
from sweep import run_sweep
from sweep.scheduling.slots import Machine

with local.start_local_ray(Machine(cpus=2, gpus=1)):
    run_sweep("tiny.yaml", "resources.gpus=0.25", "trials=8", "epochs=2")
    ray = local.import_ray()
    while ray.available_resources().get("GPU") != 1:  # the caller's Ray keeps running, and its GPU is released
        time.sleep(0.1)
"""
# Each worker records its GPU, and trains only when four workers have reached this barrier.
BARRIER_CODE = """
import os, pathlib, time
from vae.training.trainer import Trainer
run_epoch = Trainer.run_epoch
def wait_and_run_epoch(self, *arguments):
    pathlib.Path({directory!r}, str(os.getpid())).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    while len(os.listdir({directory!r})) < 4:
        time.sleep(0.05)
    return run_epoch(self, *arguments)
Trainer.run_epoch = wait_and_run_epoch
"""


def test_quarter_gpu_per_trial_runs_on_four_reused_actors(workspace):
    barrier_directory = workspace.path / "barrier"
    barrier_directory.mkdir()
    workspace.set_worker_startup_code(BARRIER_CODE.format(directory=str(barrier_directory)))
    command = [sys.executable, "-c", LOGICAL_GPU_SWEEP_CODE]
    options = {"cwd": workspace.path, "env": workspace.environment, "stderr": subprocess.PIPE, "text": True}
    stderr = subprocess.run(command, check=True, timeout=120, **options).stderr
    assert stderr.count("was assigned a GPU, but trains on the CPU") == (not torch.cuda.is_available())
    workspace.assert_sweep_complete(trial_count=8)
    assert [file.read_text() for file in barrier_directory.iterdir()] == ["0"] * 4
