"""The project as a user installs it, away from the checkout. Its dependencies come from this environment."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image
from sklearn.datasets import load_sample_images

ROOT = Path(__file__).parents[2]
PAGES_WITH_EXAMPLES = (
    "../README commands custom-networks data downstream-tasks objectives python specs sweep-management tables tutorial"
).split()
# Commands that install packages or start a server.
SKIPPED_COMMAND = re.compile(r"^(make|pip|mlflow|source) |-m venv |sweep.ui")


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository with the current working tree, excluding ignored files."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run_command("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run_command(
        "sh",
        "-c",
        "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm copy",
        cwd=copy,
    )
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, repository)
    return next(directory.glob("*.whl"))


def install_project(source, directory):
    """Install the project from `source` into a new virtual environment, and return its environment variables."""
    run_command(sys.executable, "-m", "venv", "--without-pip", directory)
    run_command(sys.executable, "-m", "pip", "--python", directory / "bin/python", "install", "--no-deps", source)
    next(directory.glob("lib/*/site-packages")).joinpath("dependencies.pth").write_text(sysconfig.get_path("purelib"))
    environment = os.environ | {"PATH": f"{directory / 'bin'}:{os.environ['PATH']}"}
    assert run_command("python", "-c", "import sweep; print(sweep.__file__)", cwd="/", env=environment).startswith(
        str(directory)
    )
    return environment


@pytest.fixture(scope="module")
def wheel_environment(wheel, tmp_path_factory):
    return install_project(wheel, tmp_path_factory.mktemp("environment"))


def test_wheel_contains_both_packages_and_type_markers(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"vae/py.typed", "sweep/py.typed", "sweep/results/report/page.html"} < set(names)
    assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == {"vae", "sweep"}


def test_every_import_is_a_declared_dependency():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    declared, providers = (
        {canonicalize_name(Requirement(requirement).name) for requirement in declared},
        packages_distributions(),
    )
    for file in (*ROOT.glob("vae/**/*.py"), *ROOT.glob("sweep/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            names = (
                [alias.name for alias in node.names]
                if isinstance(node, ast.Import)
                else [node.module]
                if isinstance(node, ast.ImportFrom)
                else []
            )
            for package in {name.partition(".")[0] for name in names} - {"vae", "sweep", *sys.stdlib_module_names}:
                assert declared & set(map(canonicalize_name, providers[package])), (file, package)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_then_run_complete_a_sweep(source, repository, wheel_environment, tmp_path):
    environment = (
        wheel_environment
        if source == "wheel"
        else install_project(f"git+{repository.as_uri()}", tmp_path / "environment")
    )
    (workspace := tmp_path / "workspace").mkdir()
    command = run_command("vae-sweep", "init", cwd=workspace, env=environment).splitlines()[-1].split()
    overrides = ["trials=3", "epochs=3"] * (source == "git")
    assert "Best: trial" in run_command(*command, *overrides, cwd=workspace, env=environment)
    assert (workspace / "sweeps/sweep/report.html").exists() and (workspace / "spec.schema.json").exists()


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_page_examples_run_in_order(page, wheel_environment, tmp_path):
    """A code block whose first line is a file name is saved to that file. Sweeps are limited to 8 short trials."""
    shutil.copytree(ROOT / "search_spaces", tmp_path / "search_spaces")
    for class_name, photo in zip(("temple", "flower"), load_sample_images().images, strict=True):
        (tmp_path / "photos" / class_name).mkdir(parents=True)
        for index, (y, x) in enumerate(np.random.default_rng(0).integers(250, size=(60, 2))):
            Image.fromarray(photo[y : y + 150, x : x + 200]).save(tmp_path / "photos" / class_name / f"{index}.jpg")
    blocks = re.findall(r"```(sh|python|yaml)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)
    shell, python = [], []
    for language, text in blocks:
        if file_name_match := re.match(r"# (\w+\.(py|yaml))\n", text):
            (tmp_path / file_name_match[1]).write_text(text)
        elif language == "python":
            python.append(text)
        elif language == "sh":
            lines = [line.partition("  #")[0] for line in text.splitlines() if not SKIPPED_COMMAND.search(line)]
            shell += [re.sub(r"(sweep.run \S+)", r"\1 trials=8 epochs=3", line) for line in lines]
    assert shell or python
    run_command("sh", "-ec", "\n".join(shell), cwd=tmp_path, env=wheel_environment)
    run_command("python", "-c", "\n".join(python), cwd=tmp_path, env=wheel_environment)
