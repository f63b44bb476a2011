"""Tests that the same command resumes a sweep however it was stopped. Set KILLS=30 for a longer random test."""

import fcntl
import os
import pty
import random
import signal
import struct
import termios
import time

from sweep.store.workspace import open_stored_sweep

SEQUENTIAL_OVERRIDES = ("resources.concurrency=1", "resources.cpus=1")
# Slows down each file write, so that no run finishes before its signal, and a kill can interrupt a write.
SLOW_DISK_CODE = "import os, time\nfsync = os.fsync\nos.fsync = lambda file: time.sleep(0.15) or fsync(file)"


def get_trial_results(status):
    return [(trial["id"], trial["params"], trial["epochs"], trial["metrics"]) for trial in status["trials"]]


def run_and_kill_sweep(phase, kill_method, workspace, rng):
    """Run the sweep and stop it during `phase`. `kill_method` is a signal, or "tree" to kill all its processes."""
    partial_file_pattern = "sweeps/tiny/trials/*/.partial-*"
    existing_partial_files = set(workspace.path.glob(partial_file_pattern))
    process = workspace.start_command("run", "tiny.yaml", *SEQUENTIAL_OVERRIDES)
    if phase == "start-up":
        time.sleep(rng.uniform(0.2, 3))
    else:
        workspace.wait_until(
            lambda: set(workspace.path.glob(partial_file_pattern)) - existing_partial_files, interval_seconds=0.005
        )
        time.sleep(rng.uniform(0.6, 1.2) if phase == "training" else 0)
    process.send_signal(signal.SIGKILL if kill_method == "tree" else kill_method)
    if kill_method == "tree":
        workspace.kill_processes()
    workspace.wait_for_exit(process, 130 if kill_method in (signal.SIGINT, signal.SIGTERM) else -signal.SIGKILL)
    workspace.wait_until(lambda: not workspace.list_processes(), timeout_seconds=5)
    assert phase == "start-up" or not open_stored_sweep(workspace=workspace.path).is_complete()
    assert phase != "checkpoint" or set(workspace.path.glob(partial_file_pattern)) - existing_partial_files


def test_sweep_killed_at_random_times_matches_uninterrupted_sweep(
    create_workspace, create_in_process_workspace, finished_workspace, tmp_path
):
    """Each sweep is killed at start-up, during a checkpoint write and during training."""
    rng = random.Random(0)
    for index in range(int(os.environ.get("KILLS", 3)) // 3):
        workspace = create_workspace(tmp_path / str(index))
        workspace.set_worker_startup_code(SLOW_DISK_CODE)
        run_and_kill_sweep(
            "start-up", rng.choice(["tree", signal.SIGKILL, signal.SIGINT, signal.SIGTERM]), workspace, rng
        )
        run_and_kill_sweep("checkpoint", "tree", workspace, rng)
        run_and_kill_sweep(
            "training", rng.choice([signal.SIGKILL, signal.SIGINT]) if index else signal.SIGKILL, workspace, rng
        )
        create_in_process_workspace(workspace.path).run_sweep(*SEQUENTIAL_OVERRIDES)
        assert get_trial_results(workspace.assert_sweep_complete(trial_count=6)) == get_trial_results(
            finished_workspace.get_status()
        )


def assert_stopped_cleanly(workspace):
    workspace.wait_until(lambda: not workspace.list_processes(), timeout_seconds=5)
    client, status = workspace.create_mlflow_client(), workspace.get_status()
    runs = client.search_runs([client.get_experiment_by_name(status["name"]).experiment_id])
    assert {run.info.status for run in runs} == {"KILLED"}
    assert status["best"] and {trial["outcome"] for trial in status["trials"]} == {"paused"}


def test_running_sweep_is_readable_and_locked_and_stops_cleanly_on_signals(workspace, create_in_process_workspace):
    in_process_workspace = create_in_process_workspace(workspace.path)
    workspace.set_worker_startup_code(SLOW_DISK_CODE)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        process = workspace.start_command("run", "tiny.yaml", "trials=99", "asha.reduction=99")
        next(line for line in process.stderr if line.startswith("["))
        assert workspace.get_status()["running"]
        assert "already running" in in_process_workspace.run_sweep("asha.reduction=99", exit_code=1).stderr
        in_process_workspace.run_command("generate")
        os.killpg(process.pid, signal_number)
        result = workspace.wait_for_exit(process, exit_code=130)
        assert "Best: trial" in result.stdout and "same command again" in result.stderr
        assert_stopped_cleanly(workspace)
    trial_count = len(workspace.get_status()["trials"]) + 1
    in_process_workspace.run_sweep(f"trials={trial_count}", "asha.reduction=99")
    workspace.assert_sweep_complete(trial_count=trial_count)


def test_terminal_shows_live_table_and_hangup_interrupts_sweep(workspace):
    controller_fd, terminal_fd = pty.openpty()
    fcntl.ioctl(terminal_fd, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    workspace.environment["TERM"] = "xterm"
    workspace.set_worker_startup_code(SLOW_DISK_CODE)
    process = workspace.start_command(
        "run", "tiny.yaml", "trials=99", "name=[red]live", stdout=terminal_fd, stderr=terminal_fd
    )
    os.close(terminal_fd)
    screen = b""
    while b"paused" not in screen:
        screen += os.read(controller_fd, 4096)
    assert all(part in screen for part in (b"Sweep [red]live", b"2/99 trials", b"running", b"\x1b[2K"))
    os.close(controller_fd)
    process.send_signal(signal.SIGHUP)
    workspace.wait_for_exit(process, exit_code=130)
    assert_stopped_cleanly(workspace)
