"""Tests of the registered pyfunc model, loaded through MLflow."""

import ast
import json
import shutil
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowException, pyfunc
from mlflow.pyfunc import scoring_server
from packaging.requirements import Requirement

import sweep
import vae
from sweep.search.leaderboard import select_trial
from sweep.tracking.registry import _save_pyfunc_model

# `vae` imports these only to read files, to plot or to evaluate.
NON_SERVING_MODULES = {"anndata", "h5py", "matplotlib", "python_calamine", "sklearn", "torchvision"}


@pytest.fixture(scope="module")
def packaged_model(tmp_path_factory):
    """A sweep whose network imports two other distributions, and the directory of its packaged model."""
    workspace = tmp_path_factory.mktemp("served")
    fixture_directory = Path(__file__).parents[2] / "stored/record-2-six-kinds/sweeps/keywords"
    with (shutil.copytree(fixture_directory, workspace / "sweeps/keywords") / "code/my_nets.py").open("a") as source:
        source.write("import jinja2\nfrom ruamel import yaml\n")
    results = sweep.open_sweep(workspace=workspace)
    stored_sweep = results.read_sweep()
    trial = select_trial(stored_sweep)
    _save_pyfunc_model(stored_sweep, trial, Path(stored_sweep.get_result(trial).checkpoint), workspace)
    return results, workspace / "model"


def test_requirements_cover_imports_of_vae_and_custom_network(packaged_model):
    _, model_directory = packaged_model
    lines = (model_directory / "requirements.txt").read_text().split()
    assert {f"Jinja2=={version('jinja2')}", f"ruamel.yaml=={version('ruamel.yaml')}"} < set(lines)
    nodes = [node for file in Path(vae.__file__).parent.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    imports = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imports += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules = {name.partition(".")[0] for name in imports} - {"vae", *sys.stdlib_module_names, *NON_SERVING_MODULES}
    required, distributions = {Requirement(line).name for line in lines}, packages_distributions()
    assert "rich" in modules and not [module for module in modules if required.isdisjoint(distributions[module])]


def test_predict_accepts_seed_in_only_some_rows(packaged_model, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading a model modifies it
    results, model_directory = packaged_model
    pyfunc_model, expected = pyfunc.load_model(str(model_directory)), results.model().sample(2, seed=7)
    samples = pyfunc_model.predict(pd.DataFrame([{"n": 1}, {"n": 2, "seed": 7}]))
    np.testing.assert_array_equal(samples[1:], expected)
    for body in (
        {"dataframe_records": [{"n": 1}, {"n": 2, "seed": 7}]},
        {"inputs": {"n": [1, 2], "seed": [None, 7]}},
    ):
        schema = pyfunc_model.metadata.get_input_schema()
        response = scoring_server.invocations(json.dumps(body), "application/json", pyfunc_model, schema).response
        np.testing.assert_allclose(json.loads(response)["predictions"][1:], expected, atol=1e-6)
    for seed in (1.5, 2**60 + 1):  # pandas rounds the second in a column with a missing value
        with pytest.raises(MlflowException, match="seed must be"):
            pyfunc_model.predict(pd.DataFrame([{"n": 1}, {"n": 1, "seed": seed}]))
