"""The import layers and the extension points that docs/architecture.md describes."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
RUN_WITHOUT_RAY = f"""
import contextlib, sys
sys.path.append({str(ROOT / "tests/support")!r})
from simulation import train_in_process
from sweep import run
from sweep.workflows import run as workflow
from sweep.ray_tune.capacity import Capacity
Capacity.run_trials, workflow.run_mlflow_sync = train_in_process, contextlib.nullcontext
run.main()
"""


def test_import_contracts_hold():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_private_library_names_are_confined_to_two_modules():
    private_name = re.compile(r"\b(torch|ray|tune_controller|mlflow|optuna|PIL|np)(\.\w+)*\._[a-zA-Z]")
    files = [file for package in ("vae", "sweep") for file in (ROOT / package).rglob("*.py")]
    assert {file.name for file in files if private_name.search(file.read_text())} == {
        "torch_internals.py",
        "internals.py",
    }


def test_extension_examples_need_one_file_and_one_registry_line(tmp_path, digits):
    for package in ("vae", "sweep"):
        shutil.copytree(ROOT / package, tmp_path / package)
    page = (ROOT / "docs/architecture.md").read_text()
    examples = re.findall(r"```python\n# (\S+)\n(.*?)\n+# in (\w+), in (\S+)\n(.*?)\n```", page, re.S)
    assert [registry for _, _, registry, _, _ in examples] == ["METRICS", "LOSSES", "NETWORKS"]
    for module_path, code, registry, registry_path, line in examples:
        (tmp_path / module_path).write_text(code)
        assert "\n" not in line
        text = (tmp_path / registry_path).read_text()
        (tmp_path / registry_path).write_text(text.replace(f"{registry} = {{\n", f"{registry} = {{\n    {line}\n"))
    (tmp_path / "new.yaml").write_text(
        "objective: psnr\ntrials: 2\nepochs: 2\nspace: {network: linear, loss: absolute, z_dim: [1, 16]}"
    )
    result = subprocess.run(
        [sys.executable, "-c", RUN_WITHOUT_RAY, "new.yaml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    best_row, worst_row = (line.split() for line in result.stdout.splitlines()[3:5])
    assert (best_row[1], worst_row[1]) == ("16", "1") and float(best_row[3]) > float(worst_row[3]) > 5
    assert "Best: trial 1, val_psnr" in result.stdout
