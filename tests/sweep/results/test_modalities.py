"""Tests of a sweep and the output commands for every modality."""

import csv
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import pyfunc
from samples import SAMPLE_FACTORIES, create_people_table

import sweep
import vae

SMALL_SPEC = {"space": {"hidden": 8, "z_dim": 2}, "trials": 1, "epochs": 1}


@pytest.mark.parametrize("modality", SAMPLE_FACTORIES)
def test_every_modality_supports_samples_objective_report_and_generate_modes(modality, run_tiny_sweep, run_command):
    source = SAMPLE_FACTORIES[modality]()
    results = run_tiny_sweep(
        data={"source": source, "kind": modality, "test_share": 0.1}, objective="samples", **SMALL_SPEC
    )
    status, is_flat = results.status(), modality in ("vector", "table", "counts")
    assert status["baseline"] and status["test"] and bool(status["nearness"]) == is_flat
    assert ("no guarantee of privacy" in results.report().read_text()) == is_flat
    source.to_csv("new.csv") if modality == "table" else np.save("new.npy", source)
    input_path = "new.csv" if modality == "table" else "new.npy"
    for mode_arguments in (
        "--reconstructions",
        "--traverse",
        "--manifold -n 2",
        "--interpolate 0 1",
        "",
        f"--encode {input_path}",
    ):
        if mode_arguments != "--traverse" or status["trials"][0]["metrics"]["active_units"]:
            run_command("generate", *mode_arguments.split())
    run_command("score", input_path, "--errors", "errors.png")
    assert len(pd.read_csv("scores.csv")) == len(np.load("latents.npy")) == len(source)
    run_command("generate", "--decode", "latents.npy", "--out", "decoded.parquet" if is_flat else "decoded.npy")
    decoded = pd.read_parquet("decoded.parquet") if is_flat else np.load("decoded.npy")
    assert len(decoded) == len(source) and (modality == "table" or decoded.shape == source.shape)
    assert modality == "table" or np.mean(decoded) == pytest.approx(source.mean(), rel=0.2)


def test_generated_rows_keep_source_formatting_and_escape_formulas(run_tiny_sweep, run_command):
    table = create_people_table().rename(columns={"gain": "=gain"})
    table.to_csv("people.csv", index=False, na_rep="?", date_format="%d.%m.%Y")
    run_tiny_sweep(data="people.csv", **SMALL_SPEC)
    run_command("generate", "-n", 500, "--out", "rows.csv")
    header, *rows = csv.reader(Path("rows.csv").read_text(encoding="utf-8").splitlines())
    assert header == ["age", "job", "income", "'=gain", "pension", "joined"] and len(rows) == 500
    age, job, income, _, pension, joined = map(set, zip(*rows, strict=True))
    assert job == {"retired", "'=cook", "nurse, night", "간호사"} and pension == {"True", "False"} and "?" in income
    assert all(map(str.isdecimal, age)) and pd.to_datetime(list(joined), format="%d.%m.%Y").notna().all()
    assert "never seen" not in run_command("score", "rows.csv").stderr
    assert "rows.npy; expected one of: .csv" in run_command("generate", "--out", "rows.npy", exit_code=2).stderr

    run_command("generate", "--impute", "people.csv", "--out", "filled.csv")
    before, after = (pd.read_csv(name, dtype=str).to_numpy() for name in ("people.csv", "filled.csv"))
    assert ((before == after) | (before == "?")).all() and "?" not in after
    assert (
        "would overwrite"
        in run_command("generate", "--impute", "people.csv", "--out", "people.csv", exit_code=2).stderr
    )


def test_registered_and_exported_table_models_match_original(run_tiny_sweep, run_command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading adds to it
    model = run_tiny_sweep(data=create_people_table(), mlflow=True, **SMALL_SPEC).model()
    served = pyfunc.load_model(next(Path().glob("**/models/epoch-1")).as_posix())
    rows = served.predict(pd.DataFrame({"n": [4], "seed": [1]}))
    assert rows["age"].tolist() == model.table_of(model.sample(4, 1))["age"].tolist()
    scores = served.predict(pd.DataFrame({"score": rows.astype({"joined": str}).to_dict("records")}))
    np.testing.assert_allclose(scores["neg_elbo"], model.score(rows), rtol=1e-5)
    run_command("export", "--out", "model")
    x = model.items_of(create_people_table(9))
    torch.testing.assert_close(torch.export.load("model/encoder.pt2").module()(x)[0], model.encode(x).mu)
    assert Path("model/columns.json").exists()


def test_table_anomalies_use_training_preprocessing_and_are_excluded_from_splits(run_tiny_sweep):
    table = create_people_table(400)
    anomalies = table[:40].assign(pension=~table["pension"], job="pirate")
    anomalies.iloc[:, ::-1].to_csv("anomalies.csv", index=False)
    pd.concat([table[40:], anomalies]).to_csv("all.csv", index=False)
    results = run_tiny_sweep(
        data={"source": "all.csv", "anomalies": "anomalies.csv"}, objective="anomaly", **SMALL_SPEC
    )
    assert results.status()["test"]["test_anomaly"] > 0.8
    assert sum(len(split) for split in (results.data().train, results.data().validation, results.data().test)) == 360


def test_init_writes_table_defaults(run_tiny_sweep, run_command):
    create_people_table().to_csv("people.csv", index=False)
    run_command("init", "people.csv")
    assert "network: resmlp" in Path("people.yaml").read_text() and "prior mixture" in sweep.plan_sweep("people.yaml")


def test_counts_model_does_not_adopt_column_names_of_another_sweep(run_tiny_sweep):
    matrix = SAMPLE_FACTORIES["counts"]()
    pd.DataFrame(matrix).add_prefix("gene").to_csv("named.csv", index=False)
    named = run_tiny_sweep(data={"source": "named.csv", "kind": "counts"}, **SMALL_SPEC)
    data = vae.load_data(matrix, kind="counts")
    assert data.fingerprint == named.data().fingerprint and named.model().schema.preprocessing.features
    trainer = vae.Trainer(vae.Settings(hidden=8), data)
    trainer.run_epoch()
    trainer.save("unnamed.safetensors")
    assert not sweep.load_model("unnamed.safetensors").schema.preprocessing.features
