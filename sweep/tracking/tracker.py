"""The tracker, which copies the contents of a sweep database to MLflow.

Every operation is idempotent, so it can be repeated after a kill or an outage. Runs are found by their tags, and a
metric has the timestamp from the database, so MLflow drops it as a duplicate the second time.
"""

import json
import math
import re
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from sweep.search.confirmation import compute_confirmation
from sweep.search.leaderboard import Leaderboard, is_picked
from sweep.spec.loader import to_yaml
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial, compute_objective_value
from sweep.store.trial_files import RECONSTRUCTIONS_FILE, SAMPLES_FILE, STATE_FILE, TrialFiles
from sweep.tracking import naming, registry
from sweep.tracking.artifacts import delete_managed_artifacts, log_artifacts
from sweep.tracking.backend import CHECKPOINT_DIRECTORY, UID_TAG, get_external_registry_uri, get_uid_for_store
from sweep.tracking.leaderboard_view import VIEW_TAG, WINNER_TAG, compute_leaderboard_metrics, create_view
from sweep.tracking.managed_artifacts import CHECKPOINT_ARTIFACT, STATE_ARTIFACT
from sweep.tracking.resume_note import format_resume_note

_RUN_STATUS_BY_STATE = {
    "running": "RUNNING",
    "completed": "FINISHED",
    "stopped": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
_PARENT_KEY = "parent"  # the `sweep.trial` tag of the parent run; a child run has its trial ID
_DELETED_CHECKPOINT_TAG_VALUE = "pruned"
_DESCRIPTION_TAG, _DESCRIPTION_PREFIX = "mlflow.note.content", "The best of this sweep is"
_GENERATED_DESCRIPTION_PATTERN = rf"{_DESCRIPTION_PREFIX} \[trial \d+\]\S+( by your pick.)?"
# One new trial can change every rank, so the next ranking waits this many times the duration of the last one.
_RANKING_INTERVAL_FACTOR = 30
_IMAGE_ARTIFACTS = {SAMPLES_FILE: SAMPLES_FILE, RECONSTRUCTIONS_FILE: RECONSTRUCTIONS_FILE}


@dataclass
class _RunState:
    """The cached state of an MLflow run."""

    id: str
    tags: dict[str, str]
    status: str
    artifact_uri: str
    is_deleted: bool = False
    metrics: dict[str, float] = field(default_factory=dict)

    def has_tags(self, tags: dict[str, str]) -> bool:
        """Return whether the run has all `tags`, with the same values."""
        return tags.items() <= self.tags.items()


class Tracker:
    """A writer of one sweep to MLflow: one experiment, one parent run, and a child run for each trial."""

    def __init__(self, sweep: Sweep, tracking_uri: str) -> None:
        self.sweep, self.client = sweep, MlflowClient(tracking_uri)
        self.trials: dict[str, Trial] = {}
        self.uid = get_uid_for_store(tracking_uri, sweep)
        experiment = naming.claim_experiment(self.client, sweep, self.uid)
        self.experiment_id, self.experiment_name = str(experiment.experiment_id), experiment.name
        self.runs = self._fetch_runs()
        self._registered_checkpoint: tuple[str, str] | None = None
        self.parent_run = self.runs.get(_PARENT_KEY) or self._create_run(
            _PARENT_KEY, sweep.name, sweep.metadata.created_at, {}
        )
        self._has_seen_incomplete_sweep, self._next_ranking_time = False, 0.0
        self._start_parent_run()
        view = create_view(sweep, self.uid)
        if experiment.tags.get(VIEW_TAG) != view:
            self.client.set_experiment_tag(self.experiment_id, VIEW_TAG, view)
        sweep.database.update_metadata(experiment_id=self.experiment_id, has_leaderboard_view=True)

    def sync_progress(self) -> None:
        """Log the changes of a running sweep since the last call."""
        self._sync_trials(self._refresh_changed_trials(), is_sweep_running=True)
        is_complete = self.sweep.is_complete(self.trials.values())
        if is_complete or time.monotonic() > self._next_ranking_time:
            self._log_ranking()
        # Register the model while the driver finalizes the sweep. `resume` starts from a complete sweep, whose best
        # checkpoint is not final yet.
        self._has_seen_incomplete_sweep |= not is_complete
        best_trial = self._find_best_trial() if is_complete and self._has_seen_incomplete_sweep else None
        if best_trial and not self.sweep.get_result(best_trial).needs_learned_sampler:
            self._register_model(best_trial)

    def sync_final_state(self) -> None:
        """Log the remaining changes, give every run a terminal status, and register the best model."""
        self.sweep = Sweep(self.sweep.directory)  # reloads the metadata, which has the samplers and test scores
        self._refresh_changed_trials()
        self._sync_trials(list(self.trials.values()), is_sweep_running=False)
        self._log_ranking()
        self._finalize_parent_run()

    def _log_ranking(self) -> None:
        """Log the leaderboard metrics and `winner` tags that have changed."""
        start_time, timestamp = time.monotonic(), _to_milliseconds(time.time())
        best_trial = self._find_best_trial()
        for trial_id, values in compute_leaderboard_metrics(self.sweep, self.trials.values()).items():
            run, step = self.runs[trial_id], len(self.trials[trial_id].epochs)
            changed_metrics = [
                Metric(name, value, timestamp, step) for name, value in values.items() if run.metrics.get(name) != value
            ]
            is_best = bool(best_trial and best_trial.id == trial_id)
            tags = {WINNER_TAG: "true" if is_best else ""} if is_best or WINNER_TAG in run.tags else {}
            if (changed_metrics or not run.has_tags(tags)) and not run.is_deleted:
                self._log_batch(run, tags, changed_metrics, {})
                run.metrics |= values
        self._next_ranking_time = time.monotonic() + _RANKING_INTERVAL_FACTOR * (time.monotonic() - start_time)

    def _refresh_changed_trials(self) -> list[Trial]:
        """Read the trials that are new or have changed into `trials`, and return them."""
        last_revision = max((trial.revision for trial in self.trials.values()), default=0)
        changed_trials = self.sweep.database.read_trials(after_revision=last_revision)
        self.trials |= {trial.id: trial for trial in changed_trials}
        return changed_trials

    def _fetch_runs(self) -> dict[str, _RunState]:
        """Return the sweep's existing runs by their `sweep.trial` tag."""
        runs = {}
        for run in naming.search_all_runs(self.client, self.experiment_id, f"tags.`{UID_TAG}` = '{self.uid}'"):
            info, data = run.info, run.data
            is_deleted = info.lifecycle_stage == "deleted"
            runs[data.tags["sweep.trial"]] = _RunState(
                info.run_id, data.tags, info.status, info.artifact_uri, is_deleted, data.metrics
            )
        return runs

    def _create_run(self, key: str, name: str, started_at: float, tags: dict[str, str]) -> _RunState:
        tags = tags | {UID_TAG: self.uid, "sweep.trial": key}
        run = self.client.create_run(self.experiment_id, _to_milliseconds(started_at), tags, name)
        self.runs[key] = _RunState(run.info.run_id, tags, run.info.status, run.info.artifact_uri)
        return self.runs[key]

    def _log_batch(
        self, run: _RunState, tags: dict[str, str], metrics: list[Metric], params: dict[str, object]
    ) -> None:
        if run.is_deleted:  # a run that was deleted in the UI is restored only when it has new data
            self.client.restore_run(run.id)
            run.is_deleted = False
        self.client.log_batch(
            run.id,
            metrics,
            [Param(key, str(value)) for key, value in params.items()],
            [RunTag(key, value) for key, value in tags.items() if run.tags.get(key) != value],
            synchronous=True,
        )
        run.tags |= tags

    def _set_status(self, run: _RunState, status: str) -> None:
        if status != run.status:
            if status in ("RUNNING", "SCHEDULED"):
                self.client.update_run(run.id, status)
            else:
                self.client.set_terminated(run.id, status)
            run.status = status

    def _start_parent_run(self) -> None:
        """Log the spec and the package versions to the parent run, and mark it as running."""
        sweep, metadata, spec = self.sweep, self.sweep.metadata, self.sweep.spec
        tags = {f"version.{package}": version for package, version in metadata.versions.items()}
        tags |= self._get_size_tags()
        if metadata.git_commit:
            tags["mlflow.source.git.commit"] = metadata.git_commit
        params = spec.to_identity_dict(sweep.defaults.settings)
        params |= {"data": spec.data.name, "data_fingerprint": metadata.data_fingerprint}
        is_first_sync = "trials" not in self.parent_run.tags
        self._log_batch(self.parent_run, tags, [], params if is_first_sync else {})
        spec_yaml = to_yaml(spec.to_dict(sweep.workspace, sweep.workspace))
        self.client.log_text(self.parent_run.id, spec_yaml, sweep.spec_path.name)
        self._set_status(self.parent_run, "RUNNING")

    def _get_size_tags(self) -> dict[str, str]:
        """Return the trial and epoch counts. They are tags because they can change, and MLflow params cannot."""
        return {"trials": str(self.sweep.spec.trial_count), "epochs": str(self.sweep.spec.epochs)}

    def _sync_trials(self, trials: list[Trial], is_sweep_running: bool) -> None:
        for trial in trials:
            self._sync_trial(trial, is_sweep_running)
        # One transaction, because each write to the database blocks the driver.
        if unlinked_trials := [trial for trial in trials if trial.run_id != self.runs[trial.id].id]:
            self.sweep.database.save_run_ids(replace(trial, run_id=self.runs[trial.id].id) for trial in unlinked_trials)

    def _sync_trial(self, trial: Trial, is_sweep_running: bool) -> None:
        run = self.runs.get(trial.id) or self._create_run(
            trial.id, f"trial-{trial.id}", trial.started_at, {"mlflow.parentRunId": self.parent_run.id}
        )
        state = "paused" if trial.state == "running" and not is_sweep_running else trial.state
        status = _RUN_STATUS_BY_STATE.get(state, "SCHEDULED" if is_sweep_running else "KILLED")
        tags = {"outcome": state, "epochs": str(len(trial.epochs)), "mlflow.parentRunId": self.parent_run.id}
        if trial.epochs:
            tags |= {"device": trial.epochs[-1].device, "precision": trial.epochs[-1].precision}
        if trial.resume_epoch_count or "extra_epochs" in run.tags:
            tags["extra_epochs"] = str(trial.resume_epoch_count)
        if trial.error or "error" in run.tags:
            tags["error"] = (trial.error or "")[:1000]
        if trial.epochs and state != "running":
            tags |= self._sync_artifacts(run, trial)
        if trial.traceback and run.tags.get("error") != tags["error"]:
            self.client.log_text(run.id, trial.traceback, "traceback.txt")
        if not run.has_tags(tags) or status != run.status:
            logged_epoch_count = int(run.tags.get("epochs", 0))
            new_history = self._create_metric_history(trial)[logged_epoch_count:]
            params = {} if "epochs" in run.tags else trial.params | {"seed": self._get_first_seed(trial)}
            # The `epochs` tag counts the logged epochs, so it is set last: a long history takes several requests.
            self._log_batch(run, {}, [metric for epoch_metrics in new_history for metric in epoch_metrics], params)
            self._log_batch(run, tags, [], {})
            self._set_status(run, status)

    def _get_first_seed(self, trial: Trial) -> int:
        return trial.get_seeds(self.sweep.spec.seed, self.sweep.spec.seeds)[0]

    def _create_metric_history(self, trial: Trial) -> list[list[Metric]]:
        """Return the MLflow metrics of each epoch of `trial`, including the best objective value so far."""
        objective, min_objective_value, history = self.sweep.spec.metric, math.inf, []
        for step, (epoch, timestamp) in enumerate(zip(trial.epochs, trial.epoch_timestamps, strict=True), start=1):
            values = epoch.metrics | {"epoch_seconds": epoch.seconds}
            for seed, metrics in enumerate(epoch.by_seed, start=self._get_first_seed(trial)):
                values |= {f"seed_{seed}/{name}": value for name, value in metrics.items()}
            objective_value = compute_objective_value(epoch, step, trial.params, objective)
            min_objective_value = min(min_objective_value, objective_value)
            if min_objective_value < math.inf:
                values[f"best_{objective.name}"] = objective.to_minimization(min_objective_value)  # its own inverse
            history.append([Metric(name, value, _to_milliseconds(timestamp), step) for name, value in values.items()])
        return history

    def _sync_artifacts(self, run: _RunState, trial: Trial) -> dict[str, str]:
        """Upload or delete artifacts to match the files of `trial`, and return the tags that record their epochs."""
        result, epoch_count = self.sweep.get_result(trial), len(trial.epochs)
        if result.has_deleted_checkpoints:
            if run.tags.get("checkpoint_epoch") not in (None, _DELETED_CHECKPOINT_TAG_VALUE):
                delete_managed_artifacts(self.client, run.artifact_uri, CHECKPOINT_DIRECTORY)
            return dict.fromkeys(["checkpoint_epoch", "state_epoch"], _DELETED_CHECKPOINT_TAG_VALUE)
        best_epoch = result.best_epoch
        tags = {"checkpoint_epoch": str(best_epoch)} | self._get_sampler_tags(run, trial)
        filenames, texts = {}, {}
        if not run.has_tags(tags):
            filenames = {CHECKPOINT_ARTIFACT: TrialFiles.get_model_filename(best_epoch)} | _IMAGE_ARTIFACTS
            texts = {"kl_by_latent.json": json.dumps(trial.epochs[best_epoch - 1].kl_by_latent)}
        if epoch_count >= self.sweep.spec.epochs and run.tags.get("state_epoch") != str(epoch_count):
            filenames[STATE_ARTIFACT], tags["state_epoch"] = STATE_FILE, str(epoch_count)
        with suppress(FileNotFoundError):  # the trial has a newer checkpoint by now, which a later sync uploads
            self._upload_files(run, self.sweep.get_trial_files(trial), filenames, texts)
            return tags
        return {}

    def _get_sampler_tags(self, run: _RunState, trial: Trial) -> dict[str, str]:
        step_count = self.sweep.get_result(trial).sampler_steps
        return {"sampler_steps": str(step_count)} if step_count or "sampler_steps" in run.tags else {}

    def _upload_files(
        self, run: _RunState, trial_files: TrialFiles, filenames: dict[str, str], texts: dict[str, str]
    ) -> None:
        """Log the `filenames` of `trial_files` and `texts` to `run`. Both are keyed by artifact path."""
        with ExitStack() as stack:
            paths = {
                artifact_path: stack.enter_context(trial_files.open_for_read(filename))
                for artifact_path, filename in filenames.items()
            }
            log_artifacts(self.client, run.id, run.artifact_uri, paths, texts)

    def _find_best_trial(self) -> Trial | None:
        return Leaderboard(self.sweep, self.trials.values()).best

    def _register_model(self, best_trial: Trial) -> None:
        checkpoint_key = best_trial.id, self.sweep.get_result(best_trial).checkpoint_version
        if checkpoint_key == self._registered_checkpoint:
            return
        if registry_uri := get_external_registry_uri():
            uid, predecessor_uids = get_uid_for_store(registry_uri, self.sweep), set[str]()
        else:
            uid, predecessor_uids = self.uid, naming.list_sweep_uids(self.client, self.experiment_id)
        model_name = naming.claim_registered_model(self.client, self.experiment_name, uid, predecessor_uids)
        registry.register_best_model(self.client, model_name, self.sweep, best_trial, self.runs[best_trial.id].id)
        self.sweep.database.update_metadata(registered_model_name=model_name)
        self._registered_checkpoint = checkpoint_key

    def _finalize_parent_run(self) -> None:
        if best_trial := self._find_best_trial():
            self._register_model(best_trial)
            self._log_best_trial(best_trial)
        self._log_batch(self.parent_run, self._get_size_tags(), [], {})
        for path in (self.sweep.report_path, self.sweep.best_spec_path):
            if path.exists():
                self.client.log_artifact(self.parent_run.id, str(path))
        final_status = "FAILED" if best_trial is None else "FINISHED"
        self._set_status(self.parent_run, final_status if self.sweep.is_complete(self.trials.values()) else "KILLED")

    def _log_best_trial(self, best_trial: Trial) -> None:
        """Log the tags, metrics and images of `best_trial` to the parent run, if its tags have changed."""
        search_trials = [trial for trial in self.trials.values() if not trial.rerun_index]
        tags = self._create_best_trial_tags(best_trial, search_trials)
        if self.parent_run.has_tags(tags):
            return
        self._upload_files(self.parent_run, self.sweep.get_trial_files(best_trial), _IMAGE_ARTIFACTS, {})
        result = self.sweep.get_result(best_trial)
        step, timestamp = sum(len(trial.epochs) for trial in search_trials), _to_milliseconds(time.time())
        values = {f"best_{name}": value for name, value in result.metrics.items()} | result.test_scores
        metrics = [Metric(name, value, timestamp, step) for name, value in values.items()]
        self._log_batch(self.parent_run, tags, metrics, {})

    def _create_best_trial_tags(self, best_trial: Trial, search_trials: list[Trial]) -> dict[str, str]:
        sweep, result, run_id = self.sweep, self.sweep.get_result(best_trial), self.runs[best_trial.id].id
        tags = {"best_trial": best_trial.id, "best_run_id": run_id}
        description = self.parent_run.tags.get(_DESCRIPTION_TAG, "")
        if not description or re.fullmatch(_GENERATED_DESCRIPTION_PATTERN, description):  # keep one that the user wrote
            link = f"[trial {best_trial.id}](#/experiments/{self.experiment_id}/runs/{run_id})"
            pick_suffix = ", by your pick" if is_picked(sweep, best_trial) else ""
            tags[_DESCRIPTION_TAG] = f"{_DESCRIPTION_PREFIX} {link}{pick_suffix}."
        tags |= {"best_epoch": str(result.best_epoch)} | self._get_sampler_tags(self.parent_run, best_trial)
        tags |= {f"best.{name}": str(best_trial.params.get(name, "")) for name in sweep.spec.space.varying_names}
        if result.test_scores:
            draws_suffix = "" if sweep.spec.test_draws == "auto" else f", {sweep.spec.test_draws} draws"
            tags["tested"] = f"trial {best_trial.id}, epoch {result.best_epoch}{draws_suffix}"
        if baseline := result.baseline:
            tags["baseline"] = str(baseline)
        if distance_to_closest_record := result.nearness:
            tags["nearness"] = str(distance_to_closest_record)
        if (resume_note := format_resume_note(result)) or "best_note" in self.parent_run.tags:
            tags["best_note"] = resume_note
        if confirmation := compute_confirmation(sweep, search_trials):
            tags["confirmation"] = confirmation.verdict
        return tags


def _to_milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
