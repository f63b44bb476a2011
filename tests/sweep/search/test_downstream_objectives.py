"""Sweeps whose objective is a downstream task or a custom metric."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from mlflow import MlflowClient

import sweep
import vae
from sweep.store.inputs import load_sweep_data
from vae.errors import InputError, VaeError
from vae.evaluation.metrics import METRICS, EvaluationContext

CUSTOM_MODULE = """
import random, torch

def get_z_dim(model, data):
    assert data.test is None and "test" not in data.labels
    return torch.tensor(model.settings.z_dim)

def mutate_model(model, data):
    for weights in model.train().parameters():
        weights.zero_()
    return random.random() + torch.rand(()).item()

def fail_by_z_dim(model, data):
    return {2: lambda: float("nan"), 3: lambda: 1 / 0, 4: lambda: [1.0]}.get(model.settings.z_dim, lambda: 1e-5)()

def fail_on_fourth_call(model, data):
    open("calls", "a").write("x")
    return {1: 0.0, 4: float("nan")}.get(len(open("calls").read()), 1.0)

def take_one_argument(model): ...
def kl(model, data): ...

def elbo_loss(model, x, posterior, noise, beta):
    recon, kl = model.elbo_terms(x, posterior, noise)
    return recon + beta * kl.sum()
"""


@pytest.fixture
def annotated_data(run_tiny_sweep, digits):
    """The `data` options of a dataset with labels, factors and anomalies. Also writes custom.py."""
    Path("custom.py").write_text(CUSTOM_MODULE)
    images, labels = digits.train[:300, :, 2::3, 2::3], digits.labels["train"][:300]
    np.savez(
        "annotated.npz", images=images, labels=labels, factors=np.c_[labels, images.sum((1, 2, 3)) // 900].astype(int)
    )
    np.save("anomalies.npy", images[:40, :, ::-1])
    return {"source": "annotated.npz", "anomalies": "anomalies.npy"}


@pytest.mark.parametrize(("goal", "expected_z_dim"), [("auto", 2), ("max", 5)])
def test_custom_metric_ranks_trials_in_either_direction(goal, expected_z_dim, run_tiny_sweep, annotated_data):
    results = run_tiny_sweep(
        f"objective.goal={goal}", objective="custom:get_z_dim", trials=4, data=annotated_data, mlflow=True
    )
    assert results.status()["metric"] == "val_get_z_dim" and results.trials().val_get_z_dim.iloc[0] == expected_z_dim
    assert (
        sweep.load_model("models:/tiny@best").settings.z_dim == expected_z_dim
        and "test_get_z_dim" not in results.status()["test"]
    )
    Path("custom.py").unlink()  # the sweep has its own copy
    results.resume(1)
    assert sweep.run_sweep(results.folder / "best.yaml").trials().val_get_z_dim.tolist() == [expected_z_dim]


def test_extra_metrics_are_measured_at_best_epoch_without_side_effects(run_tiny_sweep, annotated_data):
    spec_keys = {
        "data": annotated_data,
        "epochs": 6,
        "asha": False,
        "trials": 1,
        "space": {"hidden": 32, "lr": 0.15, "beta": 9},
    }
    without_metrics, with_metrics = (
        run_tiny_sweep(**spec_keys),
        run_tiny_sweep(metrics=["mig", "anomaly", "custom:mutate_model"], **spec_keys),
    )
    trial, data = with_metrics.status()["trials"][0], load_sweep_data(with_metrics.read_sweep())
    assert (
        with_metrics.name == "tiny-2"
        and without_metrics.status()["trials"][0]["metrics"].items() < trial["metrics"].items()
    )
    assert trial["best_epoch"] < 6 and "val_mutate_model" in trial["metrics"]
    for name in ("mig", "anomaly"):
        assert (
            METRICS[name].evaluate(EvaluationContext(with_metrics.model(), data, {})).items()
            <= trial["metrics"].items()
        )


def test_metric_error_fails_its_trial_with_the_cause(run_tiny_sweep, annotated_data, monkeypatch):
    monkeypatch.setattr("sweep.worker.executor.CHECKPOINT_INTERVAL_SECONDS", 1e-3)  # epochs are recorded before a rung
    results = run_tiny_sweep(objective="custom:fail_by_z_dim", trials=4, asha=False)
    errors = results.trials().set_index("z_dim").error
    assert (
        errors[2] == "the metric custom:fail_by_z_dim returned nan, expected a finite number"
        and "must return a scalar, got list" in errors[4]
    )
    assert "custom:fail_by_z_dim raised ZeroDivisionError" in errors[3] and "custom.py:" in errors[3]
    assert results.model().settings.z_dim == 5 and "1.00e-05" in results.report().read_text()
    with pytest.raises(VaeError, match="no trial produced a model"):
        run_tiny_sweep(objective="custom:fail_by_z_dim", asha=False, space={"z_dim": [2, 3]})


@pytest.mark.parametrize(
    ("spec_keys", "message"),
    [
        (
            {"objective": "custom:take_one_argument"},
            r"custom:take_one_argument must accept the arguments \(model, data\)",
        ),
        ({"metrics": ["custom:missing"]}, "cannot import custom:missing"),
        ({"space": {"loss": "custom:get_z_dim"}}, r"must accept the arguments \(model, x, posterior, noise, beta\)"),
        ({"objective": "custom:kl"}, "two metrics would be recorded as val_kl"),
        ({"objective": "val_mig"}, "did you mean mig"),
        ({"objective": "mig"}, "objective: mig requires factors"),
        ({"metrics": "probe"}, "metrics: probe requires labels"),
        ({"objective": "anomaly"}, "set data.anomalies"),
        ({"objective": "udr"}, "add seeds: 3"),
        ({"metrics": ["frontier"]}, "is an objective"),
        ({"objective": {"metric": "frontier", "goal": "max"}}, "direction of a frontier cannot be changed"),
        ({"space": {"conditional": [False, True]}}, "conditional requires labels"),
        ({"space": {"tc_weight": 8}}, "has no effect without loss: tc"),
    ],
)
def test_invalid_objective_is_rejected_before_training(spec_keys, message, run_tiny_sweep, annotated_data):
    with pytest.raises(InputError, match=message):
        run_tiny_sweep(**spec_keys)
    assert not list(Path().glob("sweeps/*/record.db"))


def test_custom_loss_is_swept_with_builtin_and_editing_it_starts_new_sweep(run_tiny_sweep, annotated_data):
    space = {"hidden": 8, "loss": ["beta", "custom:elbo_loss"]}
    first, second = run_tiny_sweep(space=space, asha=False).trials().val_neg_elbo
    assert first == pytest.approx(second, rel=1e-4)
    Path("custom.py").write_text(CUSTOM_MODULE.replace("beta * kl", "2 * beta * kl"))
    assert run_tiny_sweep(space=space, asha=False).name == "tiny-2"


@pytest.mark.parametrize("name", ["mig", "probe", "anomaly"])
def test_downstream_test_score_uses_held_out_split(name, run_tiny_sweep, annotated_data):
    results = run_tiny_sweep(objective=name, data=annotated_data)
    data, status = load_sweep_data(results.read_sweep()), results.status()
    assert [len(split) for split in (data.train, data.validation, data.test)] == [240, 30, 30]
    expected_score = METRICS[name].evaluate(EvaluationContext(results.model(), data.tested(), {}))[f"val_{name}"]
    assert status["test"][f"test_{name}"] == expected_score and status["goal"] == "max"
    assert status["baseline"]["score"] == results.trials()[f"val_{name}"].iloc[0]


def test_changed_annotations_start_new_sweep_only_if_objective_uses_them(run_tiny_sweep, annotated_data):
    def run_sweeps():
        return [
            run_tiny_sweep(name=name, objective=name, data=annotated_data, trials=1, epochs=1).name
            for name in ("mig", "probe")
        ]

    assert run_sweeps() == ["mig", "probe"]
    arrays = dict(np.load("annotated.npz"))
    np.savez("annotated.npz", **arrays | {"factors": arrays["factors"][::-1]})
    assert run_sweeps() == ["mig-2", "probe"]


def test_multi_seed_trial_ranks_by_mean_and_keeps_best_seed(run_tiny_sweep, annotated_data):
    spec_keys = {"objective": "probe", "data": annotated_data, "trials": 1, "asha": False, "space": {"hidden": 16}}
    results = run_tiny_sweep("metrics=udr", seeds=3, seed=5, mlflow=True, **spec_keys)
    single_seed_results = [run_tiny_sweep(name=f"seed {seed}", seed=seed, **spec_keys) for seed in (5, 6, 7)]
    trial, scores = results.status()["trials"][0], [single.trials().val_probe.iloc[0] for single in single_seed_results]
    assert [seed_metrics["val_probe"] for seed_metrics in trial["by_seed"]] == scores and len(set(scores)) > 1
    assert trial["metrics"]["val_probe"] == pytest.approx(np.mean(scores)) and trial["seed"] == 5 + np.argmax(scores)
    assert results.model().sample(2, seed=0).equal(single_seed_results[np.argmax(scores)].model().sample(2, seed=0))
    assert "test_udr" in results.status()["test"]
    logged = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db").get_run(trial["run_id"]).data.metrics
    assert logged["seed_6/val_probe"] == scores[1]


def test_multi_seed_trial_resumes_exactly_and_confirm_uses_new_seeds(run_tiny_sweep):
    spec_keys = {"trials": 1, "seeds": 2, "asha": False}
    run_tiny_sweep(**spec_keys)
    extended, uninterrupted = (
        run_tiny_sweep(epochs=4, confirm={"seeds": 2}, **spec_keys),
        run_tiny_sweep(name="other", epochs=4, **spec_keys),
    )
    assert extended.status()["trials"][0]["by_seed"] == uninterrupted.status()["trials"][0]["by_seed"]
    files = {
        trial: sorted((extended.folder / "trials" / trial).glob("epoch-*")) for trial in ("1", "1-rerun-1", "1-rerun-2")
    }
    assert [sorted(vae.load(file).module.seed for file in paths) for paths in files.values()] == [
        [0, 1],
        [2, 3],
        [4, 5],
    ]


def test_generate_label_works_for_labeled_sweep_and_for_registered_conditional_model(
    run_tiny_sweep, annotated_data, run_command
):
    run_tiny_sweep(data=annotated_data, trials=1, mlflow=True)
    assert "of the class 7" in run_command("generate", "--label", 7).stdout
    assert "unknown label '11'" in run_command("generate", "--label", 11, "--out", "none/", exit_code=2).stderr
    assert (
        "requires class samplers"
        in run_command("generate", "--label", 7, "--model", "models:/tiny@best", exit_code=2).stderr
    )
    results = run_tiny_sweep(
        name="conditional", data=annotated_data, trials=1, space={"hidden": 16, "conditional": True}, mlflow=True
    )
    run_command("generate", "--label", 7, "--model", "models:/conditional@best", "--out", "7.npy")
    assert (
        torch.from_numpy(np.load("7.npy")).equal(results.model().sample(64, 0, label=7)) and not Path("none").exists()
    )


def test_disentanglement_objective_gets_data_dependent_ranges_and_late_first_rung(run_tiny_sweep):
    def plan_shapes(**spec_keys):
        return sweep.plan_sweep({"data": "shapes", "objective": "mig"} | spec_keys)

    def parse_extra_beta_range(text):
        return [float(number) for number in re.search(r"extra_beta +(\S+) to (\S+),", text).groups()]

    assert "network resmlp" in plan_shapes() and "loss tc" in plan_shapes() and "rungs at 6, 18, 27" in plan_shapes()
    low, high = parse_extra_beta_range(plan_shapes())
    assert low < 25 < high and parse_extra_beta_range(plan_shapes(data={"source": "shapes", "size": 16}))[1] < 25
    assert re.search("0.005 to 1, .* rungs at 3, 9", plan_shapes(objective="probe"), re.S)
    assert "rungs at 10, 27" in plan_shapes(objective="elbo", space={"extra_beta": 9, "extra_beta_steps": 740})


def test_plan_shortens_beta_annealing_on_small_data_and_warns(run_tiny_sweep, annotated_data):
    assert "extra_beta_steps 36" in sweep.plan_sweep({"data": annotated_data, "objective": "mig"})
    assert "fewer than extra_beta_steps=400" in sweep.plan_sweep({"data": annotated_data, "space": {"extra_beta": 9}})
    assert "There are no test images" in sweep.plan_sweep(
        {"data": annotated_data | {"test_share": 0}, "objective": "mig"}
    )


def test_trial_whose_metric_fails_at_later_rung_is_not_best(run_tiny_sweep, annotated_data):
    status = run_tiny_sweep(
        objective="custom:fail_on_fourth_call", trials=3, epochs=3, asha={"grace_epochs": 1}
    ).status()
    assert (status["trials"][-1]["id"], status["trials"][-1]["outcome"]) == ("1", "failed") and status["best"] != "1"


def test_output_cannot_overwrite_labels_or_anomalies(run_tiny_sweep, annotated_data, run_command):
    Path("l.csv").write_text("\n".join("ab" * 150))
    run_tiny_sweep(data=annotated_data | {"labels": "l.csv"}, trials=1, epochs=1)
    assert "would overwrite" in run_command("score", "anomalies.npy", "--out", "l.csv", exit_code=2).stderr
    assert "would overwrite" in run_command("generate", "--out", "anomalies.npy", exit_code=2).stderr


def test_shapes_directory_shadows_builtin_dataset_except_in_stored_sweep(create_dispatcher, run_tiny_sweep):
    stored = create_dispatcher(data="shapes").sweep
    run_tiny_sweep(trials=1, epochs=1).generator().samples("shapes")
    assert "58 training" in sweep.plan_sweep({"data": "shapes"})
    assert sweep.open_sweep(stored.name).data().factor_names[0] == "form"
