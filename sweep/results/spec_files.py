"""The spec files in a sweep's directory: `spec.yaml`, and `best.yaml`, which reproduces the best trial."""

import re
from pathlib import Path
from typing import Any

from sweep.spec.defaults import pin_defaults
from sweep.spec.loader import to_yaml
from sweep.spec.models import Spec
from sweep.spec.parser import parse_spec
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.tracking.resume_note import format_resume_note
from vae.config.networks import CUSTOM_NETWORK, NETWORKS
from vae.support.files import atomic_write


def write_spec_files(sweep: Sweep, best_trial: Trial | None) -> None:
    """Write the sweep's `spec.yaml`, and its `best.yaml` unless `best_trial` is None."""
    # A directory that is named neither NAME nor NAME-2, NAME-3... was renamed by the user.
    is_renamed = not re.fullmatch(rf"{re.escape(sweep.spec.name)}(-\d+)?", sweep.name)
    spec = sweep.spec.model_copy(update={"name": sweep.name}) if is_renamed else sweep.spec
    _write_spec_with_code_snapshot(sweep, spec, sweep.spec_path, "The spec of this sweep, with its overrides.")
    if best_trial:
        comment = f"Trains trial {best_trial.id} again, up to its best epoch."
        if note := format_resume_note(sweep.get_result(best_trial)):
            comment += f" The trial {note}."
        _write_spec_with_code_snapshot(
            sweep, _create_reproduction_spec(sweep, best_trial), sweep.best_spec_path, comment
        )


def _write_spec_with_code_snapshot(sweep: Sweep, spec: Spec, path: Path, comment: str) -> None:
    spec_with_snapshot = spec.model_copy(update={"code": str(sweep.code_directory)})
    text = f"# {comment}\n{to_yaml(spec_with_snapshot.to_dict(sweep.directory, sweep.workspace))}"
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _create_reproduction_spec(sweep: Sweep, trial: Trial) -> Spec:
    """Return a spec that trains `trial` again, up to its best epoch."""
    epochs = trial.epochs[: sweep.get_result(trial).best_epoch]
    thread_counts = {epoch.threads for epoch in epochs}
    sweep_spec = sweep.spec.to_dict(sweep.workspace, sweep.workspace)
    overrides: dict[str, Any] = {
        "name": f"{sweep.name[:48]}-best",
        "epochs": max(len(epochs), trial.params.get("kl_warmup_epochs", 0)),
        "asha": False,
        "space": trial.params | ({"batch_size": "auto"} if _can_use_auto_batch_size(sweep, trial) else {}),
        # The thread count affects floating-point rounding.
        "resources": {"cpus": thread_counts.pop()} if len(thread_counts) == 1 and epochs[0].device == "cpu" else {},
    }
    inherited_keys = ("data", "validation", "objective", "metrics", "seed", "seeds", "sampler_steps", "test_draws")
    inherited = {key: sweep_spec[key] for key in inherited_keys if key in sweep_spec}
    return pin_defaults(parse_spec(inherited | overrides, sweep.workspace, is_stored=True), sweep.defaults)


def _can_use_auto_batch_size(sweep: Sweep, trial: Trial) -> bool:
    """Return whether `batch_size: auto` resolves to the trial's batch size on the same data.

    `auto` is preferable, since it also adapts to other data.
    """
    optimizer = trial.params["optimizer"]
    current_defaults = getattr(NETWORKS.get(trial.params["network"], CUSTOM_NETWORK), optimizer)
    stored_defaults = sweep.defaults.get_optimizer_defaults(trial.params["network"], optimizer)
    return sweep.spec.space.get_values("batch_size") == {"auto"} and stored_defaults == current_defaults
