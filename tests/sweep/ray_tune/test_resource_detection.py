"""Tests of resource detection in containers and with faulty GPUs."""

import io
import os
from functools import partial

import pytest

import sweep
from sweep.ray_tune import local
from vae.errors import InputError, VaeError


@pytest.fixture
def set_cgroup_files(monkeypatch):
    """A function that fakes the contents of cgroup files."""

    def set_files(**contents):
        files = {f"/sys/fs/cgroup/{name.replace('_', '.')}": text for name, text in contents.items()}
        real_open, real_exists = open, os.path.exists
        local.import_ray()
        monkeypatch.setattr(
            "builtins.open",
            lambda path, *args, **kwargs: (
                io.StringIO(files[path]) if path in files else real_open(path, *args, **kwargs)
            ),
        )
        monkeypatch.setattr(
            os.path, "exists", lambda path: path in files if "/cgroup" in str(path) else real_exists(path)
        )

    return set_files


def test_half_core_quota_gives_one_slot(set_cgroup_files, tmp_path):
    set_cgroup_files(cpu_max="50000 100000")
    assert "1 at once" in sweep.plan_sweep({}, workspace=tmp_path)


def test_plan_rejects_model_larger_than_container_memory(set_cgroup_files, tmp_path):
    set_cgroup_files(memory_max=str(10**9), memory_current=str(10**8), memory_stat="inactive_file 0\nactive_file 0")
    with pytest.raises(InputError, match=r"requires about 1\.6 GB to train, but 0\.9 GB is free"):
        sweep.plan_sweep({"space": {"hidden": 4096}}, workspace=tmp_path)


FAKE_CUDA_CODE = """
import torch
torch.cuda.is_available, torch.cuda.device_count, real_ones = lambda: True, lambda: 2, torch.ones
def ones(*size, device):
    if device in {faulty_devices}:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    return real_ones(*size)
torch.ones = ones
"""


@pytest.fixture
def create_gpu_planner(tmp_path, monkeypatch):
    def create_planner_with_two_gpus(*faulty_devices):
        (tmp_path / "sitecustomize.py").write_text(FAKE_CUDA_CODE.format(faulty_devices=faulty_devices))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr("torch.cuda.is_available", lambda: True)
        monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
        manager = local.import_ray()._private.accelerators.NvidiaGPUAcceleratorManager
        monkeypatch.setattr(manager, "get_current_node_num_accelerators", lambda: 2)
        return partial(sweep.plan_sweep, {}, workspace=tmp_path)

    return create_planner_with_two_gpus


def test_plan_probes_each_gpu_and_reports_failures(create_gpu_planner, capsys):
    assert "of a GPU" in create_gpu_planner()()
    with pytest.raises(VaeError, match=r"(?s)cuda:1: CUDA error: no kernel image.*CUDA_VISIBLE_DEVICES"):
        create_gpu_planner("cuda:1")()
    plan = create_gpu_planner("cuda:0", "cuda:1")
    assert "of a GPU" not in plan() and "no kernel image" in capsys.readouterr().err
    with pytest.raises(VaeError, match=r"(?s)no kernel image.*resources\.gpus=0"):
        plan("resources.gpus=0.5")
