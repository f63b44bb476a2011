"""Tests of how a spec is matched to a stored sweep, and of copied and moved sweeps."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from simulation import BETA_SPACE, simulate_sweep

import sweep
import vae
from sweep.store.workspace import open_stored_sweep
from vae.config.networks import NETWORKS
from vae.errors import InputError, VaeError


@pytest.mark.parametrize("user_name", ["sweep-9epochs", "sweep-2", "sweep-2024"])
def test_new_sweep_does_not_reuse_a_user_named_suffixed_sweep(create_dispatcher, user_name):
    user_sweep = create_dispatcher(name=user_name, epochs=9).sweep
    create_dispatcher(seed=1)
    assert create_dispatcher(epochs=3).sweep.name not in (user_name, "sweep")
    assert open_stored_sweep(user_name, user_sweep.workspace).spec.epochs == 9


@pytest.fixture
def change_defaults(monkeypatch):
    def apply_changes():
        for name, value in {"weight_decay": 0.5, "depth": 3}.items():
            monkeypatch.setattr(vae.Settings.model_fields[name], "default", value)
        vae.Settings.model_rebuild(force=True)
        mlp = NETWORKS["mlp"]
        monkeypatch.setitem(NETWORKS, "mlp", replace(mlp, soap=replace(mlp.soap, lr=0.5, batch_size=7)))

    yield apply_changes
    monkeypatch.undo()
    vae.Settings.model_rebuild(force=True)


def test_resumed_sweep_keeps_stored_defaults_after_defaults_change(create_dispatcher, change_defaults):
    space = BETA_SPACE | {"network": {"mlp": None, "conv": {"depth": [1, 4]}}}
    simulate_sweep(create_dispatcher(trials=4, space=space))
    change_defaults()
    dispatcher = create_dispatcher(trials=12, space=space)
    mlp_params = [trial.params for trial in simulate_sweep(dispatcher)[4:] if trial.params["network"] == "mlp"]
    assert dispatcher.sweep.name == "sweep" and "keeps the defaults" in dispatcher.plan.format_summary_lines()[1]
    assert {(params["weight_decay"], params["depth"], params["lr"], params["batch_size"]) for params in mlp_params} == {
        (0.02, 2, 6e-3, 250)
    }
    assert create_dispatcher(space=space | {"weight_decay": 0.02}).sweep.name == "sweep"
    assert create_dispatcher(space=space | {"weight_decay": 0.5}).sweep.name == "sweep-2"
    fresh = simulate_sweep(create_dispatcher(name="fresh", trials=1))[0].params
    assert (fresh["weight_decay"], fresh["depth"], fresh["lr"]) == (0.5, 3, 0.5)


def add_labels():
    images = np.load("digits.npz")["images"]
    np.savez("digits.npz", images=images, labels=images[:, 0, 4, 4] > 99)


def test_changed_labels_start_new_sweep_if_objective_uses_them(run_tiny_sweep):
    run_tiny_sweep(objective="samples")
    add_labels()
    second_run, fresh = run_tiny_sweep(objective="samples"), run_tiny_sweep(objective="samples", name="fresh")
    assert second_run.name == "tiny-2"
    assert second_run.trials().val_sample_distance.tolist() == fresh.trials().val_sample_distance.tolist()
    with pytest.raises(InputError, match="has different labels"):
        run_tiny_sweep("from=tiny", objective="samples")


def test_changed_labels_only_recompute_test_scores_if_objective_ignores_them(run_tiny_sweep, digits):
    splits = {"x_train": np.load("digits.npz")["images"], "x_test": digits.validation[:50, :, 2::3, 2::3]}
    np.savez("digits.npz", **splits)
    assert "scored once" in run_tiny_sweep().report().read_text()
    np.savez("digits.npz", **splits, y_train=np.arange(300) % 2)
    second_run = run_tiny_sweep()
    assert second_run.name == "tiny" and second_run.status()["test"] == run_tiny_sweep(name="fresh").status()["test"]
    assert "scored once" not in second_run.report().read_text()


def test_changed_value_range_starts_new_sweep(run_tiny_sweep):
    images = np.load("digits.npz")["images"]
    np.savez("digits.npz", images=images / 255)
    run_tiny_sweep()
    np.savez("digits.npz", images=images * 1.0)
    assert run_tiny_sweep().name == "tiny-2"


@pytest.mark.parametrize(
    "corrupt",
    [lambda _: b"", lambda _: b"no database" * 99, lambda content: content.replace(b"defaults", b"defauIts")],
    ids=["empty", "overwritten", "one byte"],
)
def test_corrupt_database_is_reported_and_other_sweeps_still_open(create_dispatcher, tmp_path, capsys, corrupt):
    create_dispatcher(name="intact")
    path = create_dispatcher(name="corrupt").sweep.database.path
    path.write_bytes(corrupt(path.read_bytes()))
    assert sweep.open_sweep(workspace=tmp_path).name == "intact"
    assert "cannot open the sweep corrupt" in capsys.readouterr().err
    with pytest.raises(VaeError, match=r"corrupt/record\.db"):
        sweep.open_sweep("corrupt", tmp_path)


def test_workspace_in_ray_job_is_redirected_to_home_directory(run_tiny_sweep, tmp_path, monkeypatch):
    (job_directory := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(job_directory)
    assert run_tiny_sweep().folder == sweep.open_sweep().folder == tmp_path / "home/vae-sweep-workspace/sweeps/tiny"
    assert run_tiny_sweep(workspace="out").folder == tmp_path / "home/vae-sweep-workspace/out/sweeps/tiny"
    assert not any(job_directory.iterdir())


@pytest.mark.parametrize("resumed_first", ["copy", "original"])
def test_copy_and_original_do_not_overwrite_each_others_checkpoints_in_storage(run_tiny_sweep, tmp_path, resumed_first):
    original_samples = run_tiny_sweep(workspace="original", storage=str(tmp_path / "storage")).model().sample(2, seed=0)
    shutil.copytree("original", "copy")
    first, second = sorted(["copy", "original"], key=lambda name: name != resumed_first)
    sweep.open_sweep(workspace=first).resume(2)
    resumed_samples = sweep.open_sweep(workspace=first).model().sample(2, seed=0)
    assert sweep.open_sweep(workspace=second).model().sample(2, seed=0).equal(
        original_samples
    ) and not resumed_samples.equal(original_samples)
    sweep.open_sweep(workspace=second).resume(1)
    assert sweep.open_sweep(workspace=second).trials().epochs.max() == 3
    sweep.open_sweep(workspace=second).resume(4)
    assert sweep.open_sweep(workspace=first).model().sample(2, seed=0).equal(resumed_samples)
    assert [sweep.open_sweep(workspace=name).trials().epochs.max() for name in (first, second)] == [4, 7]


def test_moved_workspace_keeps_its_storage_directory(run_tiny_sweep, tmp_path):
    run_tiny_sweep(workspace="before_move", storage=str(tmp_path / "storage"))
    sweep.open_sweep(workspace=Path("before_move").rename("after_move")).resume(1)
    assert len(list(Path("storage").iterdir())) == 1


def test_workspace_restored_from_backup_gets_new_storage_directory(run_tiny_sweep, tmp_path):
    run_tiny_sweep(workspace="work", storage=str(tmp_path / "storage"))
    shutil.copytree(Path("work").rename("backup"), "work")
    sweep.open_sweep(workspace="backup").resume(2)
    sweep.open_sweep(workspace="work").resume(6)
    assert sweep.open_sweep(workspace="backup").model() and len(list(Path("storage").iterdir())) == 2
