"""The time of every command and public call, on a small sweep and on one of 1,000 tiny trials."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness import SPECS_DIRECTORY, get_best_result, run_timed_sweep
from sweep.store.workspace import open_stored_sweep

TINY_OVERRIDES = ("space.hidden=8", "space.z_dim=[2, 4]", "space.batch_size=1500", "epochs=1")
SIZES = ("small", "large")


def benchmark_commands(output_directory: Path) -> None:
    _run_large_sweep(output_directory / "large")
    run_timed_sweep(output_directory / "small", "beta.yaml")
    spec_path = SPECS_DIRECTORY / "beta.yaml"
    for size, arguments in [
        ("small", ["-c", "import torch"]),
        ("small", ["-m", "sweep.run", "--help"]),
        ("small", ["-m", "sweep.run", spec_path, "space.z_dim=2.5"]),
        ("small", ["-m", "sweep.run", spec_path, "--dry-run"]),
        ("small", ["-m", "sweep.run", spec_path]),
        ("large", ["-m", "sweep.run", spec_path, "trials=1000", *TINY_OVERRIDES]),
        *((size, ["-m", "sweep.status", *flags]) for size in SIZES for flags in ([], ["--json"])),
        *((size, ["-m", "sweep.status", "--csv"]) for size in SIZES),
        *((size, ["-m", "sweep.report"]) for size in SIZES),
        *(
            ("small", ["-m", "sweep.generate", *mode.split()])
            for mode in ("--traverse --out latents.gif", "--scatter", "--model models:/beta@best")
        ),
        *((size, ["-m", "sweep.generate", "-n", "64", "--out", "grid.png"]) for size in SIZES),
        ("small", ["-m", "sweep.generate", "-n", "64", "--reconstructions", "--out", "grid.png"]),
        ("small", ["-m", "sweep.generate", "-n", "100000", "--out", "many.npy"]),
        ("small", ["-m", "sweep.generate", "--encode", "many.npy"]),
        ("small", ["-m", "sweep.score", "many.npy"]),
        ("small", ["-m", "sweep.export"]),
        ("small", ["-m", "sweep.generate", "--label", "7"]),
        ("small", ["-m", "sweep.generate", "--decode", "latents.npy", "--out", "many.npy"]),
        ("small", ["-m", "sweep.generate", "-n", "100000", "--out", "many"]),
        *((size, ["-m", "sweep.resume", "--epochs", "1"]) for size in SIZES),
        *((size, ["-m", "sweep.list"]) for size in SIZES),
        *((size, ["-m", "sweep.compare", "beta", "beta"]) for size in SIZES),
        *((size, ["-m", "sweep.pick", "--trial", "2"]) for size in SIZES),
        *((size, ["-m", "sweep.prune", "--yes"]) for size in SIZES),
    ]:
        repeat_count = 1 if {"many", "sweep.pick", "sweep.prune"} & set(arguments) else 3
        seconds, megabytes = min(_measure_command(output_directory / size, arguments) for _ in range(repeat_count))
        command = " ".join(getattr(argument, "name", argument) for argument in arguments)
        # A child's peak memory starts at that of this process, so it is informative only for commands that exceed it.
        peak = f" ({megabytes:.0f} MB)" if {"sweep.generate", "sweep.score"} & set(arguments) else ""
        print(f"{seconds:6.2f} s  {size}: python {command}{peak}")
    report_bytes = (output_directory / "large/sweeps/beta/report.html").stat().st_size
    print(f"report of 1,000 trials: {report_bytes / 1e6:.1f} MB")
    _time_python_calls(output_directory / "small")
    for size in SIZES:
        seconds, _ = _measure_command(output_directory / size, ["-m", "sweep.delete", "beta", "--yes"])
        print(f"{seconds:6.2f} s  {size}: delete")


def _measure_command(workspace: Path, arguments: list[object]) -> tuple[float, float]:
    """Return the seconds and the peak memory in megabytes of a Python process."""
    start = time.perf_counter()
    no_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, *arguments], cwd=workspace, **no_output)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != (2 if "space.z_dim=2.5" in arguments else 0):
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def _run_large_sweep(workspace: Path) -> None:
    megabytes_by_time: dict[float, float] = {}
    is_done = threading.Event()

    def poll_memory() -> None:
        while not is_done.wait(1):
            with suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                megabytes_by_time[time.time()] = sum(process.memory_info().rss for process in processes) / 2**20

    def get_megabytes_at(timestamp: float) -> float:
        return megabytes_by_time[max(polled_at for polled_at in megabytes_by_time if polled_at < timestamp)]

    threading.Thread(target=poll_memory, daemon=True).start()
    sweep, start, end = run_timed_sweep(workspace, "beta.yaml", "trials=1000", *TINY_OVERRIDES)
    is_done.set()
    end_times = sorted(trial.epoch_timestamps[-1] for trial in sweep.read_trials())
    first_seconds, last_seconds = end_times[100] - end_times[0], end_times[-1] - end_times[-101]
    print(
        f"1,000 tiny trials: {end - start:.0f} s; first hundred {first_seconds:.1f} s, last {last_seconds:.1f} s, "
        f"{last_seconds / first_seconds:.2f}x\n  memory of all processes: {get_megabytes_at(end_times[100]):.0f} MB "
        f"after 100 trials, {get_megabytes_at(end_times[-1]):.0f} MB after 1,000"
    )


def _time_python_calls(workspace: Path) -> None:
    import torch

    import vae

    def print_warm_time(label: str, function: Callable[[], object]) -> None:
        function()
        start = time.perf_counter()
        function()
        print(f"{1000 * (time.perf_counter() - start):8.1f} ms  {label}")

    checkpoint_path = get_best_result(open_stored_sweep(workspace=workspace)).checkpoint
    model = vae.load(checkpoint_path)
    print_warm_time(f"vae.load, hidden {model.settings.hidden}", lambda: vae.load(checkpoint_path))
    print_warm_time("vae.load_data('mnist')", lambda: vae.load_data("mnist"))
    for count in (64, 50_000):
        x, z = torch.rand(count, *model.shape), torch.randn(count, model.settings.z_dim)
        print_warm_time(f"encode {count:,}", lambda x=x: model.encode(x))
        print_warm_time(f"decode {count:,}", lambda z=z: model.decode(z))
        print_warm_time(f"score {count:,}", lambda x=x: model.score(x))
        print_warm_time(f"sample {count:,}", lambda count=count: model.sample(count))
