"""Tests against sweeps that version 0.2.0 stored, with the values that it computed. Never regenerate the fixtures."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.spec.space_parser import parse_space
from vae.errors import InputError

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "stored/record-2-six-kinds"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
for stored_trial in EXPECTED["keywords"]["trials"]:  # the migration renames this network kwarg
    stored_trial["params"]["network__prior"] = stored_trial["params"].pop("prior")


@pytest.fixture(autouse=True)
def stored_workspace(tmp_path, monkeypatch, set_mlflow_sync):
    """A copy of the fixture, with an empty data cache."""
    set_mlflow_sync(False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "stored"))


@pytest.mark.parametrize("name", EXPECTED)
def test_status_samples_and_scores_are_unchanged_and_reads_do_not_modify_database(name):
    expected, results = EXPECTED[name], sweep.open_sweep(name)
    status = results.status()
    for trial, expected_trial in zip(status["trials"], expected["trials"], strict=True):
        assert {key: trial[key] for key in expected_trial} == expected_trial
    assert [status[key] for key in ("best", "test", "baseline")] == [
        expected[key] for key in ("best", "test", "baseline")
    ]
    samples = results.model().sample(2, seed=0).flatten().tolist()
    assert samples == pytest.approx(expected["samples"], rel=1e-4, abs=1e-4)
    results.generator().scores("scores.csv", expected["source"])
    assert pd.read_csv("scores.csv")["neg_elbo"][:10].tolist() == pytest.approx(expected["neg_elbo"], rel=1e-4)
    database_path = Path("sweeps", name, "record.db")
    assert database_path.read_bytes() == (FIXTURE_DIRECTORY / database_path).read_bytes()


@pytest.mark.parametrize("name", EXPECTED)
def test_resume_reproduces_expected_next_epoch(name):
    expected, results = EXPECTED[name], sweep.open_sweep(name)
    trial_id = results.resume(1, expected["resumed_trial"])
    metrics = results.read_sweep().read_trial(trial_id).epochs[-1].metrics
    assert {key: metrics[key] for key in expected["next_epoch"]} == pytest.approx(expected["next_epoch"], rel=1e-3)
    assert results.model(trial_id).sample(2, seed=0).isfinite().all()


def test_table_sweep_generates_expected_rows():
    sweep.open_sweep("table").generator().samples("rows.csv", 8)
    assert Path("rows.csv").read_text().splitlines() == EXPECTED["table"]["rows"]


def test_pruned_trials_remain_pruned():
    for trial_id in (1, 3, 6):
        with pytest.raises(InputError, match="was pruned"):
            sweep.open_sweep("pruned").model(trial_id)


def test_inference_input_is_read_with_data_key_of_stored_spec():
    with closing(sqlite3.connect("sweeps/signal/record.db")) as connection, connection:
        connection.execute("UPDATE facts SET value = json_set(value, '$.data.key', 'filtered') WHERE key = 'spec'")
    np.savez("input.npz", raw=np.load("signal.npy") + 9, filtered=np.load("signal.npy"))
    sweep.open_sweep("signal").generator().scores("scores.csv", "input.npz")
    assert pd.read_csv("scores.csv")["neg_elbo"][:10].tolist() == pytest.approx(
        EXPECTED["signal"]["neg_elbo"], rel=1e-4
    )


def test_migration_prefixes_network_kwarg_that_collides_with_setting(without_ray):
    results = sweep.open_sweep("keywords")
    assert results.trials()["network__prior"].tolist() == ["tanh", "tanh"]
    expected = EXPECTED["keywords"]
    Path(f"sweeps/keywords/trials/{expected['resumed_trial']}/state.safetensors").unlink()  # forces retraining
    trial_id = results.resume(1, expected["resumed_trial"])
    metrics = results.read_sweep().read_trial(trial_id).epochs[-1].metrics
    assert {key: metrics[key] for key in expected["next_epoch"]} == pytest.approx(expected["next_epoch"], rel=1e-3)
    with pytest.raises(InputError, match="rename its parameter"):
        sweep.plan_sweep("keywords.yaml")
    Path("keywords.yaml").write_text(Path("keywords.yaml").read_text().replace("prior:", "network__prior:"))
    assert sweep.run_sweep("keywords.yaml", "epochs=4").name == "keywords"
    for sweep_results in (results, sweep.run_sweep("sweeps/keywords/best.yaml")):
        model = sweep_results.model()
        assert model.settings.prior == "normal" and type(model.encoder[2]).__name__ == "Tanh"


def test_network_keeps_default_for_kwarg_absent_from_stored_spec(without_ray):
    with closing(sqlite3.connect("sweeps/keywords/record.db")) as connection, connection:
        connection.execute("UPDATE facts SET value = json_remove(value, '$.space.prior') WHERE key = 'spec'")
        connection.execute("DELETE FROM trials")
        connection.execute("DELETE FROM epochs")
    shutil.rmtree("sweeps/keywords/trials")
    Path("keywords.yaml").write_text(Path("keywords.yaml").read_text().replace("prior: tanh", ""))
    results = sweep.run_sweep("keywords.yaml")
    assert results.name == "keywords" and type(results.model().encoder[2]).__name__ == "ReLU"


def test_migration_prefixes_colliding_name_only_for_custom_network():
    space = {"network": ["mlp", "my_nets:build"], "prior": ["mixture", "normal"], "augment": "flip"}
    with closing(sqlite3.connect("sweeps/keywords/record.db")) as connection, connection:
        connection.execute(
            "UPDATE facts SET value = json_set(value, '$.space', json(?)) WHERE key = 'spec'", [json.dumps(space)]
        )
    migrated = sweep.open_sweep("keywords").read_sweep().spec.space.to_dict()
    assert migrated == {
        "network": {"mlp": {"prior": space["prior"]}, "my_nets:build": {"network__prior": space["prior"]}},
        "augment": "flip",
    }


def test_table_spec_starts_new_sweep_because_stored_models_contain_rare_values():
    assert "differs from the sweep table in its rows" in sweep.plan_sweep("table.yaml")


@pytest.mark.parametrize(
    ("entry", "expected_name"),
    [("mixture", "prior"), (["relu", "tanh"], "network__prior"), ({"low": 0.1, "high": 0.5}, "network__prior")],
    ids=str,
)
def test_migration_decides_by_value_if_network_has_no_trial(entry, expected_name):
    with closing(sqlite3.connect("sweeps/keywords/record.db")) as connection, connection:
        spec = json.loads(connection.execute("SELECT value FROM facts WHERE key = 'spec'").fetchone()[0])
        spec["space"] = {"network": "my_nets:build", "prior": entry}
        connection.execute("UPDATE facts SET value = ? WHERE key = 'spec'", [json.dumps(spec)])
        connection.execute("DELETE FROM trials")
    assert sweep.open_sweep("keywords").read_sweep().spec.space.to_dict()[expected_name] == entry


def test_params_may_lack_setting_that_only_another_network_varies():
    space = parse_space({"network": {"mlp": {"prior": ["normal", "mixture"]}, "my_nets:build": {}}})
    params = {"network": "my_nets:build"}
    assert space.with_default("prior", "mixture").select_varying_params(params) == params


def test_explanations_of_defaults_do_not_count_as_changed_defaults():
    plan = sweep.plan_sweep("signal.yaml")
    assert "resumed" in plan and "keeps the defaults" not in plan
