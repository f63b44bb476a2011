"""Tests of the commands `list`, `compare` and `pick`, and of `best.yaml`."""

import json
from pathlib import Path

import numpy as np
import pytest

import sweep
from vae.errors import InputError


def test_list_includes_finished_running_and_damaged_sweeps(run_tiny_sweep, run_command):
    assert (
        run_command("list", "--json").stdout.strip() == "[]"
        and "no sweep in this workspace" in run_command("list").stderr
    )
    first, second = run_tiny_sweep(name="first"), run_tiny_sweep(name="二番 [bold]")
    Path("sweeps/broken").mkdir(), Path("sweeps/broken/record.db").write_text("not a database" * 99)
    with first.read_sweep().lock():
        summaries = json.loads(run_command("list", "--json").stdout)
    expected_states = [(second.name, "finished"), ("first", "running"), ("broken", "damaged")]
    assert [(summary["name"], summary["state"]) for summary in summaries] == expected_states
    assert summaries[0]["score"] == second.trials().val_neg_elbo.iloc[0]
    assert summaries[0]["bytes"] == sum(file.stat().st_size for file in second.folder.rglob("*") if file.is_file())
    line = run_command("list").stdout.splitlines()[1]
    assert all(part in line for part in (second.name, "digits.npz", f"{summaries[0]['score']:.2f}", "just now", " MB"))


def test_compare_reports_spec_differences_and_better_sweep(run_tiny_sweep, run_command):
    short, long = (
        run_tiny_sweep(name="short"),
        run_tiny_sweep(name="long", epochs=5, space={"hidden": 16, "z_dim": [2, 3, 4, 5]}),
    )
    comparison, _ = sweep.compare_sweeps("short", "long")
    differences = {row.label: row.values for row in comparison.tables["Spec differences"]}
    assert differences == {"epochs": ("2", "5"), "space.hidden": ("8", "16")} and comparison.better == "long"
    gap = short.trials().val_neg_elbo.iloc[0] - long.trials().val_neg_elbo.iloc[0]
    assert f"long is better by {gap:.2f}" in run_command("compare", "short", "long").stdout
    assert "must end in .html" in run_command("compare", "short", "long", "--out", "digits.npz", exit_code=2).stderr


def test_compare_treats_scores_equal_after_rounding_as_tie(run_tiny_sweep):
    for name, lr in (("one", 0.001), ("other", 0.001001)):
        run_tiny_sweep(name=name, trials=1, space={"hidden": 8, "lr": lr, "precision": "float32"})
    assert len({summary["score"] for summary in sweep.list_sweeps()}) == 2
    comparison, _ = sweep.compare_sweeps("one", "other")
    assert comparison.better is None and "They are tied in -ELBO." in comparison.notes


@pytest.mark.parametrize(
    ("spec_keys", "reason"),
    [
        ({"data": "others.npz"}, "different data"),
        ({"space": {"hidden": 8, "binarise": True}}, "differ in likelihood or binarise"),
    ],
)
def test_compare_explains_incomparable_metrics(spec_keys, reason, run_tiny_sweep, digits):
    np.savez("others.npz", images=digits.train[300:600, :, 2::3, 2::3])
    run_tiny_sweep(name="one"), run_tiny_sweep(name="other", **spec_keys)
    comparison, _ = sweep.compare_sweeps("one", "other")
    assert comparison.better is None and any(reason in note for note in comparison.notes)


def test_picked_trial_is_best_in_all_commands_until_undone(run_tiny_sweep, run_command):
    def generate_samples():
        run_command("generate", "-n", 2, "--out", "samples.npy")
        registered = sweep.load_model("models:/tiny@best").sample(2, seed=0)
        np.testing.assert_array_equal(np.load("samples.npy"), registered)
        return registered

    results = run_tiny_sweep(trials=3, mlflow=True)
    worst = results.trials().index[-1]
    assert "your pick" in run_command("pick", "--trial", worst).stdout
    assert generate_samples().equal(results.model(worst).sample(2, seed=0)) and results.status()["baseline"]
    results.resume(1), run_tiny_sweep(trials=4, mlflow=True)
    assert results.trials().extra_epochs.to_dict()[worst] == 1 and results.status()["best"] == worst
    assert f"trial {worst} " in (results.folder / "best.yaml").read_text()
    warm_started = run_tiny_sweep(name="warm_started", trials=1, mlflow=True, **{"from": "tiny"})
    assert warm_started.trials().z_dim.iloc[0] == results.trials().sort_values("val_neg_elbo").z_dim.iloc[0]
    warm_started.delete()
    run_command("pick", "--undo")
    assert results.trials().val_neg_elbo.is_monotonic_increasing and not results.status()["picked"]
    assert generate_samples().equal(results.model().sample(2, seed=0))
    with pytest.raises(InputError, match="no trial"):
        results.pick(99)


def test_best_spec_reproduces_score_and_adapts_batch_size_to_larger_data(run_tiny_sweep, digits):
    np.savez("more.npz", images=np.concatenate([digits.train, digits.train[..., ::-1]])[..., 2::3, 2::3])
    first = run_tiny_sweep()
    reproduced = sweep.run_sweep(first.folder / "best.yaml")
    on_larger_data = sweep.run_sweep(first.folder / "best.yaml", "data=more.npz")
    assert reproduced.trials().val_neg_elbo.iloc[0] == first.trials().val_neg_elbo.iloc[0]
    assert on_larger_data.model().settings.batch_size > first.model().settings.batch_size


def test_names_differing_only_in_case_get_distinct_directories(run_tiny_sweep):
    assert [run_tiny_sweep(name=name, trials=1).name for name in ("Beta", "beta")] == ["Beta", "beta-2"]
