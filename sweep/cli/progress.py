"""Progress output of a running sweep."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from sweep.cli.leaderboard import format_trial_table
from sweep.cli.terminal import (
    ignore_terminal_hangup,
    is_interactive_terminal,
    print_message,
    redirect_output,
    stderr_console,
)
from sweep.results.formatting import format_setting
from sweep.scheduling.budget import Budget
from sweep.scheduling.plan import Plan
from sweep.search.leaderboard import Leaderboard
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from vae.evaluation.metrics import format_metric

_MAX_LEADERBOARD_ROWS = 8


class ProgressDisplay:
    """A live table of the trials in an interactive terminal, and otherwise one line per trial update."""

    def __init__(self, sweep: Sweep, plan: Plan) -> None:
        self.sweep, self.plan = sweep, plan
        self.trials: list[Trial] = []
        self._start_time, self._deadline = time.monotonic(), math.inf
        self._rerun_epoch_counts = {trial.id: trial.search_epoch_count for trial in sweep.read_trials(reruns=True)}
        self._first_update: tuple[float, int] | None = None  # its time and epoch count, to estimate the time left

    @contextmanager
    def show_progress(self, trials: list[Trial], budget: Budget) -> Iterator[None]:
        """Display `trials`, which the dispatcher updates in place, and redirect other output to the sweep's log."""
        self.trials, self._deadline = trials, budget.deadline
        with (
            redirect_output(self.sweep.log_path),
            self._show_live_table() if is_interactive_terminal() else nullcontext(),
        ):
            yield

    @contextmanager
    def _show_live_table(self) -> Iterator[None]:
        live = Live(
            console=stderr_console,
            get_renderable=self._render_frame,
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        live.start()
        try:
            yield
        finally:
            with ignore_terminal_hangup(stderr_console):
                live.stop()

    def on_trial_update(self, trial: Trial) -> None:
        """Record the progress of `trial`, and print it if there is no live table."""
        if trial.rerun_index:
            self._rerun_epoch_counts[trial.id] = trial.search_epoch_count
        self._first_update = self._first_update or (time.monotonic(), self._count_epochs()[0])
        if not is_interactive_terminal():
            print_message(f"[{self._format_summary()}] {self._format_trial(trial)}")

    def _format_trial(self, trial: Trial) -> str:
        spec = self.plan.spec
        point = spec.space.extract_point(trial.params)
        settings = " ".join(f"{name}={format_setting(value)}" for name, value in point.items())
        best_score = trial.get_best_score(spec.metric)
        score = f", {spec.metric.name} {format_metric(best_score)}" if math.isfinite(best_score) else ""
        return f"trial {trial.id} {trial.state} at epoch {trial.search_epoch_count}{score}  {settings}"

    def _render_frame(self) -> Group:
        trials = Leaderboard(self.sweep, list(self.trials)).trials
        visible_trials = [
            trial for rank, trial in enumerate(trials) if rank < _MAX_LEADERBOARD_ROWS or trial.state == "running"
        ]
        if budget_seconds := self.plan.spec.budget:
            fraction, trial_count = 1 - (self._deadline - time.monotonic()) / budget_seconds, str(len(trials))
        else:
            trained_count, expected_count = self._count_epochs()
            fraction, trial_count = trained_count / expected_count, f"{len(trials)}/{self.plan.spec.trial_count}"
        bar = ProgressBar(total=1, completed=fraction, width=30)
        table = format_trial_table(self.sweep, visible_trials[: stderr_console.height - 6], stderr_console)
        return Group("", bar, f"  {trial_count} trials, {self._format_summary()}", "", table)

    def _count_epochs(self) -> tuple[int, int]:
        """Return the number of epochs trained so far and the expected total, both including reruns."""
        # The live table calls this on its own thread, so it iterates over copies.
        trials, rerun_epoch_counts = list(self.trials), list(self._rerun_epoch_counts.values())
        spec = self.plan.spec
        trained_count = sum(trial.search_epoch_count for trial in trials) + sum(rerun_epoch_counts)
        rerun_count = min(spec.confirm.top, spec.trial_count) * spec.confirm.seeds if spec.confirm else 0
        expected_count = self.plan.asha.estimate_total_epochs(spec.trial_count, trials) + rerun_count * spec.epochs
        return trained_count, max(trained_count, expected_count)

    def _format_summary(self) -> str:
        """Return the epoch count, the elapsed time and, once it can be estimated, the remaining time."""
        now = time.monotonic()
        trained_count, expected_count = self._count_epochs()
        elapsed = _format_duration(now - self._start_time)
        if self._deadline < math.inf:
            return f"{trained_count} epochs, {elapsed}, {_format_duration(max(0, self._deadline - now))} left"
        summary = f"{trained_count}/{expected_count} epochs, {elapsed}"
        first_update_time, initial_count = self._first_update or (now, trained_count)
        if trained_count == initial_count or now - first_update_time < 1:
            return summary
        seconds_per_epoch = (now - first_update_time) / (trained_count - initial_count)
        return f"{summary}, about {_format_duration((expected_count - trained_count) * seconds_per_epoch)} left"


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
