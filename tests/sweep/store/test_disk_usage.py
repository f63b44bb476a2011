"""Tests of the measures that reduce a finished sweep's disk usage."""

from sweep.workflows import state_cleanup

SPEC = {"trials": 4, "epochs": 3, "asha": {"grace_epochs": 1}}


def read_trial_histories(results):
    return [(trial.state, [epoch.metrics for epoch in trial.epochs]) for trial in results.read_sweep().read_trials()]


def test_deleting_reproducible_training_states_does_not_change_later_results(run_tiny_sweep, monkeypatch):
    cleaned = run_tiny_sweep(name="cleaned", **SPEC)
    with monkeypatch.context() as patch:
        patch.setattr(state_cleanup, "_MAX_RETRAINING_SECONDS", 0)
        reference = run_tiny_sweep(name="reference", **SPEC)
    assert [len(list(results.folder.glob("trials/*/state.safetensors"))) for results in (cleaned, reference)] == [1, 4]
    for results in (cleaned, reference):
        results.resume(2, trial=results.trials().index[-1])
        run_tiny_sweep(name=results.name, **SPEC | {"epochs": 9})
    assert read_trial_histories(cleaned) == read_trial_histories(reference)


def test_mlflow_hard_links_checkpoints_and_preserves_older_model_versions(run_tiny_sweep):
    results = run_tiny_sweep(mlflow=True, **SPEC)

    def read_contents_by_inode(pattern):
        return {path.stat().st_ino: path.read_bytes() for path in results.folder.glob(pattern)}

    assert read_contents_by_inode("artifacts/*/artifacts/checkpoint/model.safetensors") == read_contents_by_inode(
        "trials/*/epoch-*"
    )
    registered = read_contents_by_inode("artifacts/*/artifacts/models/*/artifacts/model.safetensors")
    results.resume(2)
    assert read_contents_by_inode("artifacts/*/artifacts/checkpoint/model.safetensors") == read_contents_by_inode(
        "trials/*/epoch-*"
    )
    assert (
        registered
        and registered.items()
        < read_contents_by_inode("artifacts/*/artifacts/models/*/artifacts/*.safetensors").items()
    )
