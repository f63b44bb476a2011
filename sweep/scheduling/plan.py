"""The plan of a sweep: its spec, resolved for the data and the machines, and validated before any training."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from sweep.scheduling.slots import Slots
from sweep.scheduling.validation import iter_boundary_settings, validate_space
from sweep.search.asha import AshaPolicy
from sweep.search.leaderboard import Leaderboard
from sweep.spec.defaults import resolve_spec
from sweep.spec.loader import SpecSource
from sweep.spec.models import MAX_EPOCHS, MAX_TRIALS, Spec
from sweep.spec.space import Point
from sweep.store.identity import SweepLocation, resolve_sweep_location
from sweep.store.inputs import get_changed_annotations, has_custom_code_changed
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.workspace import get_sweeps_directory, list_sweep_directories, open_stored_sweep, redirect_ray_job_path
from vae.config.defaults import Defaults, resolve_settings
from vae.config.networks import get_network
from vae.config.settings import Settings
from vae.data.dataset import ANNOTATION_FIELDS, Data
from vae.data.prepare import load_data
from vae.errors import InputError
from vae.training.default_selection import select_defaults

# Before about this many steps, the ranking is a poor predictor of the final ranking. See docs/performance.md.
_MIN_FIRST_RUNG_STEPS = 100
_MIN_DISENTANGLEMENT_STEPS = 400


@dataclass(frozen=True)
class Plan:
    """Everything that is decided before a sweep starts or resumes."""

    spec: Spec
    """The resolved spec. A resumed sweep keeps its defaults, and at least the epochs that it has trained."""
    data: Data
    location: SweepLocation
    asha: AshaPolicy
    slots: Slots
    warm_start_trials: list[Trial]
    """The comparable trials of the sweep named by `from`, best first."""
    notes: list[str]
    """Warnings and other messages for the user."""
    default_explanations: list[str]
    """The value and the reason of each default that depends on the data."""
    defaults: Defaults

    @property
    def max_trial_count(self) -> int:
        """The limit on the number of trials. With a `budget`, the spec's `trials` does not apply."""
        return self.spec.trial_count if self.spec.budget is None else int(min(MAX_TRIALS, self.spec.space.size))

    def resolve_params(self, point: Point) -> dict[str, Any]:
        """Return all the settings of a trial at `point`, with defaults applied."""
        return _resolve_params(self.spec.space.create_settings(point), self.defaults, self.data)

    def get_initial_configs(self) -> list[dict[str, Any]]:
        """Return the settings to try first: those of the best warm-start trial, or else each branch's defaults."""
        if self.warm_start_trials:
            return [self.warm_start_trials[0].params]
        defaults, configs = self.defaults, []
        default_network = defaults.settings["network"]
        for branch in self.spec.space.get_branches():
            networks = branch.get_values("network")
            point = {"network": default_network if default_network in networks else min(networks)}
            if default_network in networks and "z_dim" in branch.swept:
                point["z_dim"] = defaults.z_dim
            configs.append(_resolve_params(branch.create_settings(point), defaults, self.data))
        return configs

    def format_summary_lines(self) -> list[str]:
        """Return the summary that is printed before a sweep, and by `--dry-run`."""
        spec, (data_summary, *data_notes) = self.spec, self.data.describe()
        size_text = f" of {spec.space.size:,} possible" if math.isfinite(spec.space.size) else ""
        group_text = f" at each {spec.ranking.group_by}" if spec.group_keys else ""
        trials_text, rungs_text = f"{spec.trial_count:,}{size_text}", ", ".join(map(str, self.asha.all_rungs))
        estimated_epochs = self.asha.estimate_total_epochs(spec.trial_count)
        epochs_text = f"about {estimated_epochs:,} epochs of {spec.trial_count * spec.epochs:,}"
        if spec.budget is not None:
            trials_text = f"as many as fit{size_text}"
            epochs_text = f"all within a budget of {timedelta(seconds=round(spec.budget))}"
            rungs_text = ", ".join([*map(str, self.asha.all_rungs[:3]), "..."]) if spec.asha else rungs_text
        confirm = spec.confirm
        rows = [
            ("data", data_summary),
            *(("", note) for note in data_notes),
            *(("" if index else "defaults", text) for index, text in enumerate(self.default_explanations)),
            *((axis.label, str(axis.dimension)) for axis in spec.space.iter_axes()),
            ("fixed", ", ".join(f"{name} {value}" for name, value in spec.space.fixed.items())),
            (
                "trials",
                f"{trials_text} by {spec.search} search, ranked by {spec.metric.name}{group_text}; {self.slots}",
            ),
            ("seeds", spec.seeds > 1 and f"{spec.seeds} per trial, ranked by the mean score"),
            ("metrics", ", ".join(metric.name for metric in spec.extra_metrics)),
            ("from", spec.learn_from and f"{len(self.warm_start_trials)} comparable trials of {spec.learn_from}"),
            ("patience", spec.patience and f"stop after {spec.patience} trials without a better score"),
            ("epochs", f"rungs at {rungs_text}; {epochs_text}"),
            ("confirm", confirm and f"retrain the top {confirm.top} trials with {confirm.seeds} new seeds"),
            ("storage", spec.storage),
        ]
        label_width = max(len(label) for label, _ in rows)
        table_lines = [f"  {label:{label_width}}  {text}" for label, text in rows if text]
        return self.location.format_lines() + self.notes + table_lines


def _resolve_params(settings: Settings, defaults: Defaults, data: Data) -> dict[str, Any]:
    return resolve_settings(settings, defaults, len(data.train)).to_params()


def create_plan(source: SpecSource, workspace: Path, slots: Slots, free_memory_bytes: float = math.inf) -> Plan:
    """Load the data, find the sweep's directory, and resolve and validate the spec.

    Args:
        source: The spec as the user provided it.
        workspace: The directory that contains `sweeps/`.
        slots: The resource allocation of the trials.
        free_memory_bytes: The memory available to one trial.

    Returns:
        The plan of a new sweep, or of the existing sweep that the spec resumes.

    Raises:
        InputError: The spec or the data is invalid, or they are incompatible.
    """
    spec = source.parse()
    if spec.storage and redirect_ray_job_path(Path(spec.storage)) != Path(spec.storage):
        raise InputError(
            f"storage: Ray deletes {spec.storage} when this job ends; use an absolute path or an s3:// URI"
        )
    data = load_data(spec.data_options, spec.validation)
    location, current_defaults = resolve_sweep_location(source, data, workspace), select_defaults(data, spec.metric)
    existing_sweep = Sweep(location.directory) if location.exists else None
    defaults, notes = existing_sweep.defaults if existing_sweep else current_defaults, []
    explanations, spec = _explain_defaults(source, defaults, data), resolve_spec(source, defaults)
    validate_space(spec, defaults, data, free_memory_bytes)
    if defaults.model_dump(exclude={"reasons"}) != current_defaults.model_dump(exclude={"reasons"}):
        notes.append("This sweep keeps the defaults that it started with. Use a new name for the current defaults.")
    existing_trials = existing_sweep.database.read_trials() if existing_sweep else []
    trained_epochs = max((trial.search_epoch_count for trial in existing_trials), default=0)
    if trained_epochs > spec.epochs and spec.budget is None:  # scores are comparable only at equal epoch counts
        notes.append(f"This sweep has already trained for {trained_epochs} epochs, so epochs={spec.epochs} is ignored.")
        spec = spec.model_copy(update={"epochs": trained_epochs})
    if existing_sweep:  # otherwise a larger `epochs` could move the first rung, and resume every stopped trial
        first_rung = existing_sweep.metadata.first_rung
    else:
        first_rung = _select_first_rung(spec, defaults, len(data.train))
    # An existing sweep can resume after the sweep named by `from` is deleted.
    warm_start_directory = get_sweeps_directory(workspace) / str(spec.learn_from)
    skip_warm_start = existing_sweep and warm_start_directory not in list_sweep_directories(workspace)
    warm_start_trials = [] if skip_warm_start else _load_warm_start_trials(spec, defaults, data, workspace)
    notes += _iter_warnings(spec, defaults, data)
    asha = AshaPolicy.from_spec(spec, first_rung, MAX_EPOCHS if spec.budget is not None and spec.asha else spec.epochs)
    return Plan(spec, data, location, asha, slots, warm_start_trials, notes, explanations, defaults)


def _resolve_upper_bounds(spec: Spec, defaults: Defaults, train_count: int) -> list[Settings]:
    upper_bounds = iter_boundary_settings(spec.space, upper=True)
    return [resolve_settings(settings, defaults, train_count) for settings in upper_bounds]


def _iter_warnings(spec: Spec, defaults: Defaults, data: Data) -> Iterator[str]:
    for settings in _resolve_upper_bounds(spec, defaults, len(data.train)):
        step_count = spec.epochs * math.ceil(len(data.train) / int(settings.batch_size))
        if settings.extra_beta and step_count < settings.extra_beta_steps:
            yield (
                f"A trial has {step_count:,} steps, fewer than extra_beta_steps={settings.extra_beta_steps}, "
                "so beta annealing will not finish."
            )
            break
    requirement = str(spec.metric.requirement)
    lacks_test_annotations = requirement in ANNOTATION_FIELDS and "test" not in getattr(data, requirement)
    if spec.metric.test_name and (data.test is None or lacks_test_annotations):
        missing = data.schema.modality.plural if data.test is None else requirement
        yield (
            f"There are no test {missing}, so the best trial's {spec.metric.label} is measured only on the "
            "validation split that selected it."
        )


def _explain_defaults(source: SpecSource, defaults: Defaults, data: Data) -> list[str]:
    spec = source.parse()
    space, network = spec.space, next(iter(spec.custom_networks), "auto")
    settings = resolve_settings(Settings(network=network), defaults, len(data.train))
    auto_names = [name for name in defaults.reasons if space.get_values(name) == {"auto"}]
    if True in space.get_values("binarise"):  # it determines the likelihood, regardless of the data
        auto_names = [name for name in auto_names if name != "likelihood"]
    explanations = [f"{name} {getattr(settings, name)}, since {defaults.reasons[name]}" for name in auto_names]
    if not source.has_space and defaults.is_space_applicable(space.get_values("network")):
        explanations.append("the ranges below, based on the size and number of the items")
    return explanations


def _select_first_rung(spec: Spec, defaults: Defaults, train_count: int) -> int:
    """Return the smallest power of `asha.reduction` that has enough steps and still leaves epochs for a promotion.

    The rung is later if beta annealing or a disentanglement objective requires more steps.
    """
    upper_bounds = _resolve_upper_bounds(spec, defaults, train_count)
    steps_per_epoch = math.ceil(train_count / max(int(settings.batch_size) for settings in upper_bounds))
    rung = 1
    while spec.asha and rung * steps_per_epoch < _MIN_FIRST_RUNG_STEPS and rung * spec.asha.reduction**2 <= spec.epochs:
        rung *= spec.asha.reduction
    min_step_counts = [settings.extra_beta_steps for settings in upper_bounds if settings.extra_beta]
    min_step_counts += [_MIN_DISENTANGLEMENT_STEPS] if spec.metric.is_disentanglement else []
    return max([rung, *(math.ceil(step_count / steps_per_epoch) for step_count in min_step_counts)])


def _load_warm_start_trials(spec: Spec, defaults: Defaults, data: Data, workspace: Path) -> list[Trial]:
    """Return the trials of the sweep named by `from` that are inside the space of `spec`, best first."""
    if spec.learn_from is None:
        return []
    try:
        old_sweep = open_stored_sweep(spec.learn_from, workspace)
    except InputError as error:
        raise InputError(f"from: {error}. To run without a warm start, pass an empty from=") from None
    _validate_warm_start_sweep(old_sweep, spec, data)
    if has_custom_code_changed(spec, old_sweep.directory):
        return []

    def is_trial_in_space(trial: Trial) -> bool:
        if trial.params["network"] not in spec.space.get_values("network"):
            return False
        settings = resolve_settings(Settings(**trial.params), old_sweep.defaults, len(data.train))
        # A different `widen` is irrelevant if it builds the same network.
        toggled = settings.model_copy(update={"widen": not settings.widen})
        estimate_size = get_network(settings).estimate_parameter_count
        is_same_network = not estimate_size or estimate_size(settings, data.shape) == estimate_size(toggled, data.shape)
        return is_in_space(settings) or (is_same_network and is_in_space(toggled))

    def is_in_space(settings: Settings) -> bool:
        params, space = settings.to_params(), spec.space
        if not all(params.get(axis.name) in axis.dimension for axis in space.iter_axes(params)):
            return False
        return _resolve_params(space.create_settings(space.extract_point(params)), defaults, data) == params

    trials = [trial for trial in Leaderboard(old_sweep).trials_by_score if trial.search_epoch_count or trial.has_failed]
    return list(filter(is_trial_in_space, trials))


def _validate_warm_start_sweep(old_sweep: Sweep, spec: Spec, data: Data) -> None:
    """Raise `InputError` if the scores of `old_sweep` are not comparable with those of `spec` on `data`."""
    prefix = f"from={old_sweep.name!r} cannot warm-start this sweep"
    if old_sweep.metadata.data_fingerprint != data.fingerprint:
        raise InputError(f"{prefix}: it was trained on different {data.schema.modality.plural}")
    if (old_metric := old_sweep.spec.metric) != spec.metric:
        raise InputError(
            f"{prefix}: its objective is {old_sweep.spec.objective} ({old_metric.goal}), "
            f"expected {spec.objective} ({spec.metric.goal})"
        )
    if annotations := get_changed_annotations(old_sweep, spec, data):
        raise InputError(f"{prefix}: it has different {annotations[0]}, so its {spec.metric.name} is not comparable")
