"""Tests of a sweep's finalization: the best trial's learned sampler, baseline comparison and test scores."""

from itertools import count

import numpy as np
import pytest
import torch
from mlflow import pyfunc

import sweep
from sweep.search.leaderboard import select_trial
from sweep.tracking.backend import prepare_store
from sweep.workflows import train_sampler
from sweep.workflows.errors import SweepInterrupted
from vae.evaluation import importance_samples
from vae.training import sampler_training

SPACE = {"network": "resnet", "hidden": 64, "depth": 1, "z_dim": [96, 160]}


@pytest.fixture
def run_photo_sweep(run_tiny_sweep, patches, monkeypatch):
    # With so few steps, an improvement is random. A decreasing validation loss makes the latest weights the best.
    decreasing_losses = count(0, -1)
    monkeypatch.setattr(sampler_training, "_compute_validation_loss", lambda *_: next(decreasing_losses))
    np.savez("photos.npz", x_train=patches.train[::3], x_test=patches.validation[::9])
    return lambda *overrides, **spec: run_tiny_sweep(
        *overrides, **{"data": "photos.npz", "space": SPACE, "sampler_steps": 30} | spec
    )


def test_best_trial_has_learned_sampler_in_every_location_and_resume_trains_it_further(run_photo_sweep, tmp_path):
    results, samples_by_version = run_photo_sweep(mlflow=True), []
    for steps in (30, 60):
        best, other = results.trials().index
        samples = results.model().sample(4, seed=0)
        assert results.model().sampler.correction and not getattr(results.model(other).sampler, "correction", None)
        for uri in ("models:/tiny@best", f"runs:/{results.trials().run_id[best]}"):
            assert sweep.load_model(uri).sample(4, seed=0).equal(samples)
        stored_sweep = results.read_sweep()
        assert stored_sweep.get_result(select_trial(stored_sweep)).sampler_steps == steps and results.status()["test"]
        samples_by_version.append(samples)
        results.resume(2)
    assert sweep.load_model("models:/tiny/1").sample(4, seed=0).equal(samples_by_version[0]) and not samples_by_version[
        0
    ].equal(samples_by_version[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", prepare_store(tmp_path))
        served = pyfunc.load_model("models:/tiny/1").predict({"n": 4, "seed": 0})
    torch.testing.assert_close(torch.from_numpy(served), samples_by_version[0])


def test_sampler_trains_further_only_if_sampler_steps_increases(run_photo_sweep):
    first = run_photo_sweep(mlflow=True).model().sample(4, seed=0)
    assert run_photo_sweep(mlflow=True).model().sample(4, seed=0).equal(first)
    extended = run_photo_sweep(mlflow=True, sampler_steps=50)
    assert extended.name == "tiny" and not extended.model().sample(4, seed=0).equal(first)
    assert sweep.load_model("models:/tiny@best").sample(4, seed=0).equal(extended.model().sample(4, seed=0))


def test_interruption_before_saving_sampler_metadata_does_not_change_samples(run_photo_sweep, monkeypatch):
    expected = run_photo_sweep(name="reference").model().sample(4, seed=0)
    with monkeypatch.context() as patch, pytest.raises(SweepInterrupted):
        original_train_sampler = train_sampler._train_sampler

        def train_and_interrupt(*arguments):
            original_train_sampler(*arguments)
            raise KeyboardInterrupt

        patch.setattr(train_sampler, "_train_sampler", train_and_interrupt)
        run_photo_sweep()
    assert run_photo_sweep().model().sample(4, seed=0).equal(expected)


@pytest.mark.parametrize("objective", ["nll", "samples", "reconstruction", "frontier"])
def test_learned_sampler_works_with_every_objective_and_output_mode(objective, run_photo_sweep):
    space = SPACE | {"z_dim": 96, "beta": [1, 2], "prior": "mixture", "likelihood": "logistic", "augment": "flip"}
    results = run_photo_sweep(objective=objective, space=space, epochs=1, sampler_steps=3)
    assert set(results.trials().outcome) == {"completed"} and 0 < results.status()["test"]["test_bits_per_dim"] < 9
    stored_sweep = results.read_sweep()
    trials_with_sampler = [
        trial for trial in stored_sweep.read_trials() if stored_sweep.get_result(trial).sampler_steps
    ]
    assert len(trials_with_sampler) == (2 if objective == "frontier" else 1)
    generator = results.generator()
    generator.samples("samples.png", 4), generator.samples("prior.png", 4, temperature=0.5)
    generator.reconstructions("pairs.png", 4), generator.interpolation("interpolation.png", 0, 1, 3)
    generator.traversal("traversal.png", steps=2), generator.encode("z.npy", "samples.png")
    generator.decode("decoded.npy", "z.npy")
    assert np.load("decoded.npy").shape == (1, 3, 16, 16)


def test_baseline_comparison_is_shown_with_warning_if_pca_is_better(run_photo_sweep, run_command):
    results = run_photo_sweep(space={"network": "mlp", "hidden": 8, "z_dim": 40}, epochs=1, sampler_steps=0)
    baseline = results.status()["baseline"]
    assert baseline["rank"] == 40 and baseline["psnr"] < baseline["pca_psnr"]
    for text in (results.report().read_text(), " ".join(run_command("status").stdout.split())):
        assert f"{baseline['pca_psnr']:.2f}" in text and "does not beat PCA in reconstruction" in text


def test_more_test_draws_recompute_tighter_nll_bound(run_photo_sweep, monkeypatch):
    monkeypatch.setattr(importance_samples, "_MAX_DECODED_VALUES", 1)
    spec = {"space": {"network": "mlp", "hidden": 8}, "epochs": 1, "sampler_steps": 0}
    nll_auto, nll_5, nll_300 = (
        run_photo_sweep(**spec, test_draws=draws).status()["test"]["test_nll"] for draws in ("auto", 5, 300)
    )
    assert nll_300 < nll_5 == nll_auto
