"""Runs one side of a comparison in a separate process."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sweep.search.leaderboard import select_trial
from sweep.store.sweep import Sweep
from sweep.store.trial_result import TrialResult
from sweep.store.workspace import open_stored_sweep

ROOT_DIRECTORY = Path(__file__).parent.parent
BASELINES_DIRECTORY = ROOT_DIRECTORY / "benchmarks" / "baselines"
SPECS_DIRECTORY = ROOT_DIRECTORY / "search_spaces"
Row = dict[str, Any]


def iter_json_output(
    *arguments: object, one_core: bool = False, python: str = sys.executable, **environment: str
) -> Iterator[Row]:
    """Run Python and yield the JSON lines that it prints. The process is killed when the caller stops reading."""
    with subprocess.Popen(
        [python, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=os.environ | ({"OMP_NUM_THREADS": "1"} if one_core else {}) | environment,
    ) as process:
        try:
            yield from (json.loads(line) for line in process.stdout if line.startswith("{"))
        except GeneratorExit:
            process.kill()
            raise
    if process.returncode:
        raise SystemExit(f"{' '.join(process.args)} failed with status {process.returncode}")


def run_timed_sweep(workspace: Path, spec: str | Path, *overrides: str) -> tuple[Sweep, float, float]:
    """Run a sweep in a new workspace with an empty cache. Return it, and the start and end times of its process."""
    shutil.rmtree(workspace, ignore_errors=True)
    workspace.mkdir(parents=True)
    command = [sys.executable, "-m", "sweep.run", SPECS_DIRECTORY / spec, *overrides]
    environment = os.environ | {"XDG_CACHE_HOME": str(workspace / "cache")}
    start = time.time()
    subprocess.run(command, cwd=workspace, env=environment, check=True, capture_output=True)
    end = time.time()
    return open_stored_sweep(workspace=workspace), start, end


def get_best_result(sweep: Sweep) -> TrialResult:
    return sweep.get_result(select_trial(sweep))


def load_or_measure(cache_path: Path, measure: Callable[[], Any]) -> Any:
    """Return the JSON in `cache_path`. If that file is missing, first write the result of `measure` to it."""
    if not cache_path.exists():
        cache_path.write_text(json.dumps(measure()))
    return json.loads(cache_path.read_text())
