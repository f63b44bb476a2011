"""The public Python API, which the commands also call."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweep.cli.terminal import configure_logging
from sweep.results.listing import summarize_sweeps
from sweep.results.status import format_trials_csv, get_status, get_trial_rows
from sweep.search.leaderboard import select_trial
from sweep.spec.loader import SpecSource
from sweep.store.sweep import Sweep
from sweep.store.workspace import IN_MEMORY_DATA_DIRECTORY, get_sweeps_directory, open_stored_sweep
from sweep.tracking.backend import get_external_tracking_uri, update_artifact_locations
from sweep.tracking.ui_server import UiServer, configure_ui_server
from vae.config.user_functions import UserFunction
from vae.data.in_memory import is_in_memory, save_in_memory_data
from vae.errors import InputError
from vae.support import randomness
from vae.support.files import StrPath

if TYPE_CHECKING:
    import pandas as pd

    from sweep.results.comparison import Comparison
    from sweep.results.output_writer import OutputWriter
    from sweep.workflows.removal import ConfirmCallback, Removal
    from vae import Data, Vae

configure_logging()


@contextmanager
def _preserve_global_state() -> Iterator[None]:
    """Restore the log record factory and the global RNG states on exit.

    Importing Ray replaces the factory, and MLflow and Ray advance the RNGs.
    """
    factory = logging.getLogRecordFactory()
    try:
        with randomness.preserve_rng_state():
            yield
    finally:
        logging.setLogRecordFactory(factory)


class Results:
    """A handle to a finished or running sweep, as returned by `run_sweep` and `open_sweep`.

    Nothing is cached: each method reads the sweep's current state.

    Attributes:
        name: The sweep's name.
        folder: The sweep's directory, `sweeps/NAME` in the workspace.
    """

    def __init__(self, folder: Path) -> None:
        self.folder: Path = folder
        self.name: str = folder.name

    def __repr__(self) -> str:
        if not self.folder.exists():
            return f"<sweep {self.name}: deleted>"
        status = self.status()
        suffix = ", trained longer" if status["best_trained_longer"] else ""
        return f"<sweep {self.name}: {len(status['trials'])} trials, best {status['best']}{suffix}>"

    def read_sweep(self) -> Sweep:
        """Read the sweep's current state as the internal `Sweep` object, which the commands display."""
        return Sweep(self.folder)

    def status(self) -> dict[str, Any]:
        """Return the status of the sweep and its trials.

        Returns:
            The object that `python -m sweep.status --json` prints. For example, `"best"` is the best trial's id, and
            `"trials"` lists the trials, best first.
        """
        return get_status(self.read_sweep())

    def csv(self) -> str:
        """Return the trials as CSV.

        Returns:
            The text that `python -m sweep.status --csv` prints: a header, and one row per trial, best first.
        """
        return format_trials_csv(self.read_sweep())

    def trials(self) -> "pd.DataFrame":
        """Return the trials as a DataFrame.

        Returns:
            One row per trial, best first and indexed by trial id. The columns include the trial's outcome, its
            settings and the metrics of its checkpoint.
        """
        import pandas as pd

        rows = get_trial_rows(self.read_sweep())
        return pd.DataFrame(rows, columns=list(rows[0]) if rows else ["id"]).set_index("id")

    def model(self, trial: str | int | None = None, *, beta: float | None = None) -> "Vae":
        """Load a trial's model, with the weights of its best epoch.

        Args:
            trial: The trial's id. The default is the best trial.
            beta: Selects the trial on the frontier with the nearest beta, instead of `trial`.

        Returns:
            The model, on the CPU.

        Raises:
            InputError: If both `trial` and `beta` are set, if there is no such trial, or if its checkpoint was pruned.
            VaeError: If no trial has a model yet, or if the checkpoint cannot be loaded.
        """
        return self.generator(trial, beta=beta).model

    @_preserve_global_state()
    def data(self) -> "Data":
        """Load the sweep's dataset.

        Returns:
            The dataset, with the splits that the sweep used.

        Raises:
            VaeError: If the data can no longer be read, or has changed since the sweep ran.
        """
        from sweep.store.inputs import load_sweep_data

        return load_sweep_data(self.read_sweep())

    def generator(
        self,
        trial: str | int | None = None,
        *,
        beta: float | None = None,
        seed: int = 0,
        read: Sequence[str] = (),
        network: UserFunction | None = None,
    ) -> "OutputWriter":
        """Load a trial's model, and return an object that writes its output to files.

        Args:
            trial: The trial's id. The default is the best trial.
            beta: Selects the trial on the frontier with the nearest beta, instead of `trial`.
            seed: The random seed of the output.
            read: Overrides of the `data` options for reading input items, such as `"data.range=[0, 1]"`.
            network: The function that builds a custom network, or its `module:function` name.
                The default is the sweep's snapshot of that code.

        Returns:
            An object with one method for each output of the commands `generate`, `score` and `export`.

        Raises:
            InputError: If both `trial` and `beta` are set, if there is no such trial, or if its checkpoint was pruned.
            VaeError: If no trial has a model yet, or if the checkpoint cannot be loaded.
        """
        from sweep.results.model_loading import format_model_origin, load_trial_model
        from sweep.results.output_writer import OutputWriter
        from sweep.results.trial_selection import select_trial_with_checkpoint

        sweep = self.read_sweep()
        selected_trial = select_trial_with_checkpoint(sweep, _to_trial_id(trial), beta)
        model = load_trial_model(sweep, selected_trial, network)
        return OutputWriter(model, sweep, seed, read, format_model_origin(sweep, selected_trial))

    @_preserve_global_state()
    def resume(self, epochs: int, trial: str | int | None = None) -> str:
        """Train a trial for more epochs in this process, from its latest training state.

        Args:
            epochs: The number of epochs to add, at least 1.
            trial: The trial's id. The default is the best trial.

        Returns:
            The id of the trial that was trained.

        Raises:
            InputError: If `epochs` is less than 1, if there is no such trial, or if it has diverged.
            VaeError: If the sweep is running, or if training fails.
        """
        from sweep.workflows.resume import resume_trial

        return resume_trial(self.read_sweep(), epochs, _to_trial_id(trial)).id

    @_preserve_global_state()
    def report(self) -> Path:
        """Write the HTML report, also while the sweep is running.

        Returns:
            The path of `report.html`, in the sweep's directory.
        """
        from sweep.results.report.page import write_report

        return write_report(self.read_sweep())

    @_preserve_global_state()
    def ui_server(self, port: int | None = None) -> UiServer:
        """Return how to open this sweep in the MLflow UI. No server is started.

        Args:
            port: The port to listen on. The default is the first free port from 5000.

        Returns:
            The URL of the sweep's runs, and the command that starts the server.

        Raises:
            InputError: If the port is not available.
        """
        return configure_ui_server(self.read_sweep(), port)

    @_preserve_global_state()
    def pick(self, trial: str | int | None) -> str:
        """Make a trial the sweep's best trial, regardless of its score.

        The report, `best.yaml` and the registered model's alias `best` are updated.

        Args:
            trial: The trial's id, or None to select the best trial by score again.

        Returns:
            The id of the best trial.

        Raises:
            InputError: If there is no such trial, if it is disqualified, or if its checkpoint was pruned.
            VaeError: If the sweep is running.
        """
        from sweep.workflows.pick import pick_best_trial

        return pick_best_trial(self.read_sweep(), _to_trial_id(trial))

    @_preserve_global_state()
    def prune(self, ask: "ConfirmCallback" = lambda removal: True) -> "Removal | None":
        """Delete the checkpoints of all but the top trials and those on the frontier.

        Scores, images and registered models are kept, and the sweep can still be extended.

        Args:
            ask: A callback that receives the planned `Removal` and returns whether to proceed. The default always
                proceeds.

        Returns:
            What was deleted, or None if `ask` returned False.

        Raises:
            InputError: If the checkpoints are shared with a copy of the sweep or with another workspace.
            VaeError: If the sweep is running.
        """
        from sweep.workflows.prune import prune_sweep

        return prune_sweep(self.read_sweep(), ask)

    @_preserve_global_state()
    def delete(self, ask: "ConfirmCallback" = lambda removal: True) -> "Removal | None":
        """Delete the sweep's files, its MLflow runs and its registered model.

        Args:
            ask: A callback that receives the planned `Removal` and returns whether to proceed. The default always
                proceeds.

        Returns:
            What was deleted, or None if `ask` returned False.

        Raises:
            InputError: If another registered model depends on the sweep, or if it belongs to another workspace.
            VaeError: If the sweep is running.
        """
        from sweep.workflows.delete import delete_sweep

        return delete_sweep(self.read_sweep(), ask)


@_preserve_global_state()
def run_sweep(
    spec: StrPath | Mapping[str, Any], *overrides: str, workspace: StrPath = ".", retry_failed: bool = False
) -> Results:
    """Run a sweep, or resume it if the workspace already has a sweep with this spec.

    Args:
        spec: The path of a YAML spec, or a dict with the same keys.
        *overrides: `key=value` overrides as on the command line, such as `"trials=8"` or `"space.lr=1e-3"`.
        workspace: The directory that contains `sweeps/` and `mlflow.db`.
        retry_failed: Whether to run the failed trials again.

    Returns:
        A handle to the sweep's results.

    Raises:
        InputError: If the spec, an override or the data is invalid.
        VaeError: If the sweep is already running, or if no trial produces a model.
        KeyboardInterrupt: If the sweep is interrupted. The same call resumes it.
    """
    source = _read_spec(spec, overrides, workspace)

    from sweep.cli.progress import ProgressDisplay
    from sweep.workflows.run import execute_sweep

    return Results(execute_sweep(source, Path(workspace), ProgressDisplay, retry_failed).directory)


@_preserve_global_state()
def plan_sweep(spec: StrPath | Mapping[str, Any], *overrides: str, workspace: StrPath = ".") -> str:
    """Validate a spec and its data, without training.

    Args:
        spec: The path of a YAML spec, or a dict with the same keys.
        *overrides: `key=value` overrides as on the command line, such as `"trials=8"` or `"space.lr=1e-3"`.
        workspace: The directory that contains `sweeps/` and `mlflow.db`.

    Returns:
        The plan that `python -m sweep.run --dry-run` prints.

    Raises:
        InputError: If the spec, an override or the data is invalid.
    """
    source = _read_spec(spec, overrides, workspace)

    from sweep.workflows.run import create_dry_run_plan

    return "\n".join(create_dry_run_plan(source, Path(workspace)).format_summary_lines())


def open_sweep(name: str | None = None, workspace: StrPath = ".") -> Results:
    """Open a finished or running sweep.

    Args:
        name: The sweep's name. The default is the sweep that ran last.
        workspace: The directory that contains `sweeps/` and `mlflow.db`.

    Returns:
        A handle to the sweep's results.

    Raises:
        InputError: If the workspace has no such sweep.
    """
    sweep = open_stored_sweep(name, workspace)
    update_artifact_locations(sweep.workspace)  # so that a bare `mlflow ui` finds the artifacts after any command
    return Results(sweep.directory)


def list_sweeps(workspace: StrPath = ".") -> list[dict[str, Any]]:
    """List the sweeps in a workspace, as `python -m sweep.list --json` does.

    Args:
        workspace: The directory that contains `sweeps/` and `mlflow.db`.

    Returns:
        One dict per sweep, most recently run first, with the keys `name`, `data`, `state`, `trials`, `best`, `metric`,
        `score`, `last_run`, `bytes` and `error`. An unknown value is None.
    """
    return summarize_sweeps(workspace)


@_preserve_global_state()
def compare_sweeps(
    first: str, second: str, out: StrPath | None = None, workspace: StrPath = "."
) -> tuple["Comparison", Path]:
    """Compare two sweeps, and write an HTML page with the learning curves and samples of their best trials.

    Args:
        first: The name of the first sweep.
        second: The name of the second sweep.
        out: The path of the HTML page. The default is `sweeps/comparison.html` in the workspace.
        workspace: The directory that contains `sweeps/` and `mlflow.db`.

    Returns:
        The comparison, and the path of the page.

    Raises:
        InputError: If a sweep does not exist, or if `out` does not end in `.html`.
        VaeError: If a sweep has no trained model.
    """
    from sweep.results.comparison import ComparedSweep, create_comparison
    from sweep.results.report.comparison_page import write_comparison_page

    page_path = Path(out or get_sweeps_directory(workspace) / "comparison.html")
    if page_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the output path {page_path} must end in .html")
    sweeps = (open_stored_sweep(name, workspace) for name in (first, second))
    compared_sweeps = [ComparedSweep(sweep, select_trial(sweep)) for sweep in sweeps]
    comparison = create_comparison(*compared_sweeps)
    write_comparison_page(comparison, compared_sweeps, page_path)
    return comparison, page_path


@_preserve_global_state()
def load_model(uri: str, network: UserFunction | None = None, workspace: StrPath = ".") -> "Vae":
    """Load a model from MLflow or from a checkpoint. Only the weights are fetched, and no stored code runs.

    Args:
        uri: `runs:/RUN_ID`, `models:/NAME@best`, `models:/NAME/VERSION`, or the path or URI of a checkpoint.
        network: The function that builds a custom network, or its `module:function` name.
            It is required for a model with a custom network.
        workspace: The workspace whose MLflow store is used, unless `MLFLOW_TRACKING_URI` is set.

    Returns:
        The model, on the CPU.

    Raises:
        InputError: If there is no model at `uri`, or if the model needs `network`.
        VaeError: If the download fails, or if the checkpoint is corrupt.
    """
    return open_generator(model=uri, network=network, workspace=workspace).model


@_preserve_global_state()
def open_generator(
    name: str | None = None,
    *,
    model: str | None = None,
    trial: str | int | None = None,
    beta: float | None = None,
    seed: int = 0,
    read: Sequence[str] = (),
    network: UserFunction | None = None,
    workspace: StrPath = ".",
) -> "OutputWriter":
    """Load the model of a sweep or at a URI, and return an object that writes its output to files.

    If the workspace has no such sweep and `MLFLOW_TRACKING_URI` is set, the sweep's best model is loaded from there.

    Args:
        name: The sweep's name. The default is the sweep that ran last.
        model: A URI as for `load_model`, instead of `name`, `trial` and `beta`.
        trial: The trial's id. The default is the best trial.
        beta: Selects the trial on the frontier with the nearest beta, instead of `trial`.
        seed: The random seed of the output.
        read: Overrides of the `data` options for reading input items, such as `"data.range=[0, 1]"`.
        network: The function that builds a custom network, or its `module:function` name.
        workspace: The directory that contains `sweeps/` and `mlflow.db`.

    Returns:
        An object with one method for each output of the commands `generate`, `score` and `export`.

    Raises:
        InputError: If the arguments conflict, or if the sweep, the trial or the model does not exist.
        VaeError: If the model cannot be loaded.
    """
    selects_trial = trial is not None or beta is not None
    if model is not None and (name or selects_trial):
        raise InputError(f"model={model!r} cannot be combined with a sweep name, trial or beta")
    if model is None:
        try:
            results = open_sweep(name, workspace)
        except InputError:
            if selects_trial or not get_external_tracking_uri():
                raise
        else:
            return results.generator(trial, beta=beta, seed=seed, read=read, network=network)

    from sweep.results.model_loading import load_model_from_uri
    from sweep.results.output_writer import OutputWriter

    loaded_model, origin = load_model_from_uri(model, network, Path(workspace), sweep_name=name)
    return OutputWriter(loaded_model, None, seed, read, origin, workspace)


def init_spec(file: StrPath = "sweep.yaml", *overrides: str) -> Path:
    """Write a commented starter spec, and its JSON Schema in the same directory.

    Args:
        file: The path of the spec, or a data source. For a data source, the spec is named after it and has settings
            chosen for that data.
        *overrides: Options for reading the data source, such as `"data.size=32"`.

    Returns:
        The path of the spec.

    Raises:
        InputError: If the spec already exists, if an override is invalid, or if the data cannot be read.
    """
    from sweep.spec.template import write_starter_spec

    return write_starter_spec(file, overrides)


def spec_schema() -> str:
    """Return the JSON Schema for specs.

    Returns:
        The schema as JSON text, which `python -m sweep.schema` prints.
    """
    from sweep.spec.json_schema import format_json_schema

    return format_json_schema()


def _read_spec(spec: StrPath | Mapping[str, Any], overrides: Sequence[str], workspace: StrPath) -> SpecSource:
    if isinstance(spec, Mapping):
        source = SpecSource.from_dict(_save_in_memory_data(spec, workspace), overrides)
    else:
        source = SpecSource.from_file(spec, overrides)
    source.parse()  # raises an InputError before the slow imports
    return source


def _save_in_memory_data(spec: Mapping[str, Any], workspace: StrPath) -> Mapping[str, Any]:
    """Save in-memory data in the workspace, since the sweep reads it again, and return the spec with its path."""
    data = spec["data"] if isinstance(spec.get("data"), Mapping) else {"source": spec.get("data")}
    if not is_in_memory(data.get("source")):
        return spec
    saved_source = save_in_memory_data(data["source"], get_sweeps_directory(workspace) / IN_MEMORY_DATA_DIRECTORY)
    return {**spec, "data": {**data, "source": saved_source}}


def _to_trial_id(trial: str | int | None) -> str | None:
    return None if trial is None else str(trial)
