"""Tests of `score`, `export` and the registered model, on one finished sweep."""

import csv
import sys

import numpy as np
import pytest
import torch
from mlflow import MlflowException, pyfunc
from PIL import Image

import sweep


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_score_writes_named_row_per_file_and_plots_worst_item(copied_workspace, digits):
    images = {
        "a/1.png": digits.validation[0],
        'b/한,"글".png': digits.validation[1],
        "b/inverted.png": 255 - digits.validation[2],
    }
    for name, image in images.items():
        (copied_workspace.path / "=new" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(copied_workspace.path / "=new" / name)
    copied_workspace.run_command("score", "=new", "--errors", "errors.png", "-n", 1)
    rows = {row.pop("item"): row for row in read_csv_rows(copied_workspace.path / "scores.csv")}
    assert list(rows) == [f"'=new/{name}" for name in sorted(images)]
    for name, image in images.items():
        expected = sweep.open_sweep().model().scores(torch.tensor(image[None]) / 255)._asdict()
        expected = {key: value.item() for key, value in expected.items()}
        assert {key: float(text) for key, text in rows[f"'=new/{name}"].items()} == pytest.approx(expected, abs=0.21)
    assert rows["'=new/b/inverted.png"]["percentile"] == "100"
    assert (
        np.asarray(Image.open(copied_workspace.path / "errors.png"))[40:140, 14:120].mean() > 180
    )  # the inverted image
    assert (
        "would be read as input"
        in copied_workspace.run_command("score", "=new", "--errors", "=new/a/e.png", exit_code=2).stderr
    )
    assert (
        "must be a .csv file"
        in copied_workspace.run_command("score", "=new", "--out", "scores.npy", exit_code=2).stderr
    )


def test_score_keeps_array_order_and_registered_model_has_percentiles(copied_workspace, digits):
    np.save(copied_workspace.path / "validation items.npy", digits.validation)
    copied_workspace.run_command("score", "validation items.npy", "--sweep", "tiny", "--out", "local.csv")
    copied_workspace.run_command(
        "score", "validation items.npy", "--model", "models:/tiny@best", "--out", "registry.csv"
    )
    rows = read_csv_rows(copied_workspace.path / "local.csv")
    assert rows == read_csv_rows(copied_workspace.path / "registry.csv") and [row["item"] for row in rows] == list(
        map(str, range(500))
    )
    np.testing.assert_allclose(sorted(float(row["percentile"]) for row in rows), np.arange(500) / 5, atol=0.21)


def test_export_writes_selected_trial(copied_workspace):
    copied_workspace.run_command("export", "--trial", 2, "--out", "model")
    model = sweep.open_sweep().model(2)
    z = torch.randn(5, model.settings.z_dim)
    torch.testing.assert_close(
        torch.export.load(copied_workspace.path / "model/decoder.pt2").module()(z), model.decode(z)
    )
    assert "is a file" in copied_workspace.run_command("export", "--out", "tiny.yaml", exit_code=2).stderr


def test_registered_model_encodes_decodes_and_scores(finished_workspace, digits, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading adds to it
    version = finished_workspace.create_mlflow_client().get_model_version_by_alias("tiny", "best")
    source = finished_workspace.create_mlflow_client().download_artifacts(
        version.run_id, version.source.split("/", 2)[2], tmp_path
    )
    served, model = pyfunc.load_model(source), sweep.open_sweep(workspace=finished_workspace.path).model()
    x = torch.tensor(digits.validation[:3]) / 255
    mu = served.predict({"encode": x.numpy()})
    np.testing.assert_allclose(mu, model.encode(x).mu, atol=1e-4)
    np.testing.assert_allclose(served.predict({"decode": mu.tolist()}), model.reconstruct(x), atol=1e-4)
    np.testing.assert_allclose(served.predict({"score": x.numpy()}), torch.stack(model.scores(x), 1), rtol=1e-4)
    invalid_requests = {
        "Divide 8-bit pixel values": {"score": digits.validation[:3]},
        "of shape": {"decode": [[0.0]]},
        "exactly one of the columns": {"seed": 1},
    }
    for message, request in invalid_requests.items():
        with pytest.raises(MlflowException, match=message):
            served.predict(request)
