"""Tests of each mode of `generate`, run through its command line on one finished sweep."""

import json
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import sweep


@pytest.fixture
def generate(finished_workspace, tmp_path, monkeypatch, run_command):
    """A function that runs `generate`, and returns the `.npy` array that it wrote, or else its terminal output."""
    monkeypatch.chdir(finished_workspace.path)

    def generate(*arguments, out="out.npy", exit_code=0):
        result = run_command("generate", *arguments, "--out", tmp_path / out, exit_code=exit_code)
        return np.load(tmp_path / out) if out.endswith(".npy") and not exit_code else result.stdout + result.stderr

    return generate


@pytest.fixture
def results(finished_workspace):
    return sweep.open_sweep(workspace=finished_workspace.path)


def test_samples_come_from_latent_sampler_or_prior(generate, results):
    model = results.model()
    assert np.array_equal(generate("-n", 5), model.sample(5, 0)) and model.sampler
    assert np.array_equal(generate("-n", 5, "--prior"), model.sample(5, 0, temperature=1))
    assert np.ptp(generate("--temperature", 0), axis=0).max() < 1e-6


def test_encode_decode_and_interpolate_match_model_and_keep_input_order(generate, results, digits, tmp_path):
    (tmp_path / "inputs").mkdir()
    for index, image in enumerate(digits.validation[:3, 0]):
        Image.fromarray(image).convert("RGBA").save(tmp_path / f"inputs/{index}.png")
    model, x = results.model(), torch.tensor(digits.validation[:3]) / 255
    np.testing.assert_allclose(generate("--encode", tmp_path / "inputs", out="z.npy"), model.encode(x)[0], atol=1e-5)
    assert [Path(line).name for line in (tmp_path / "z.npy.txt").read_text().splitlines()] == [
        "0.png",
        "1.png",
        "2.png",
    ]
    np.testing.assert_allclose(generate("--decode", tmp_path / "z.npy"), model.reconstruct(x), atol=1e-5)
    interpolation = generate("--interpolate", tmp_path / "inputs/0.png", 2, "-n", 5)
    np.testing.assert_allclose(
        interpolation[::2],
        model.decode(torch.tensor([[1, 0], [0.5, 0.5], [0, 1]]) @ model.encode(x[::2])[0]),
        atol=1e-5,
    )
    np.savez(tmp_path / "two.npz", signed=x * 2 - 1, other=x)
    read_options = "--read", "data.key=signed", "--read", "range=[-1, 1]"
    np.testing.assert_allclose(generate("--encode", tmp_path / "two.npz", *read_options), model.encode(x)[0], atol=1e-5)
    assert generate("--reconstructions", "--images", tmp_path / "inputs").shape == (3, 1, 28, 56)


def test_latent_space_plots_are_written_and_seed_deterinputss_traversal(generate, results, tmp_path):
    trials = results.trials()
    active_count = trials.active_units.iloc[0]
    for name, seed in (("a.png", 1), ("b.png", 1), ("c.png", 2), ("d.gif", 1)):
        assert f"traversals of {active_count} active latents" in generate("--traverse", "--seed", seed, out=name)
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes() != (tmp_path / "c.png").read_bytes()
    assert Image.open(tmp_path / "d.gif").n_frames == 40

    two_dimensional_trial = trials.index[trials.z_dim == 2][0]
    middle_and_top_right = results.model(two_dimensional_trial).decode(torch.tensor([[0, 0], [0.9674, 0.9674]]))
    np.testing.assert_allclose(
        generate("--manifold", "-n", 3, "--trial", two_dimensional_trial)[[4, 2]], middle_and_top_right, atol=1e-3
    )
    generate("--scatter", out="scatter.png")
    colors = {color for _, color in Image.open(tmp_path / "scatter.png").convert("RGB").getcolors(10**6)}
    assert {(31, 119, 180), (23, 190, 207)} < colors  # the first and the tenth class


def test_generate_selects_model_by_beta_or_mlflow_uri(generate, finished_workspace):
    status = finished_workspace.get_status()
    best, *_, worst = status["trials"]
    parent_run_id = finished_workspace.create_mlflow_client().get_run(best["run_id"]).data.tags["mlflow.parentRunId"]
    for uri in (f"runs:/{parent_run_id}", "models:/tiny@best", "models:/tiny/1", best["checkpoint"]):
        assert np.array_equal(generate("--model", uri), generate())
    assert np.array_equal(generate("--model", f"runs:/{worst['run_id']}"), generate("--trial", worst["id"]))
    for trial in (
        trial for trial in status["trials"] if trial["id"] in status["frontier"] and trial["params"]["beta"] != 1
    ):
        assert f"trial {trial['id']} of" in generate("--beta", trial["params"]["beta"] * 1.001, out="x.png")
    assert "of tiny (beta" in generate("--beta", 0, out="x.png")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--manifold", "--trial", 1], "requires z_dim=2"),
        (["--interpolate", 0, 500], "must be from 0 to 499, got 500"),
        (["--encode", "tiny.yaml"], "unsupported format: .yaml"),
        (["--decode", "tiny.yaml"], "cannot read tiny.yaml"),
        (["--temperature", "hot"], "must be a finite number >= 0, got 'hot'"),
        (["--scatter"], "must be a .png file"),
        (["--model", "models:/nothing@best"], "cannot get models:/nothing@best"),
        (["--model", "models:/tiny@best", "--reconstructions"], "has no validation items"),
    ],
)
def test_generate_rejects_invalid_arguments(generate, arguments, message):
    assert message in generate(*arguments, exit_code=2)


def test_registered_model_serves_http_requests(finished_workspace, generate, free_port):
    serve_arguments = f"-m mlflow models serve -m models:/tiny@best --env-manager local --port {free_port}".split()
    environment = finished_workspace.environment | {
        "PATH": f"{Path(sys.executable).parent}:{finished_workspace.environment['PATH']}"
    }
    subprocess.Popen(
        [sys.executable, *serve_arguments], cwd=finished_workspace.path, env=environment, stderr=subprocess.DEVNULL
    )

    def predict(**row):
        body, headers = json.dumps({"dataframe_records": [row]}).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{free_port}/invocations", body, headers)
        with suppress(urllib.error.URLError):
            return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))["predictions"]

    try:
        images = finished_workspace.wait_until(lambda: predict(n=3, seed=7), interval_seconds=0.3)
        np.testing.assert_allclose(images, generate("-n", 3, "--seed", 7), atol=1e-5)
        expected = sweep.open_sweep().model().score(torch.tensor(images[:1]))
        assert predict(score=images[0])[0]["neg_elbo"] == pytest.approx(expected.item(), rel=1e-4)
        assert np.shape(predict(decode=predict(encode=images[0])[0])) == (1, 1, 28, 28)
    finally:
        finished_workspace.kill_processes()
