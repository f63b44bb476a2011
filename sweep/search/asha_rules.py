"""The rules that this project adds to ASHA. Each is independent, so a policy can omit any of them."""

import math
from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sweep.spec.models import Spec
from sweep.store.trial import Plateau, Trial
from vae.evaluation.metrics import Metric


@dataclass(frozen=True)
class AshaState:
    """The input of one promotion decision."""

    rungs: tuple[int, ...]
    early_rung: int
    reduction: int
    metric: Metric
    groups: list[list[Trial]]
    """The trials that have neither failed nor diverged, by beta group, in the order in which they started."""
    trial_count: int
    """Includes the trials that failed or diverged."""
    has_new_trials: bool
    """Whether more trials will start."""
    is_time_limited: bool
    """Whether a budget leaves no time to wait for more trials."""
    is_finished: Callable[[Trial], bool]

    @cached_property
    def incumbents(self) -> list[Trial]:
        """The best trial of each of `groups`."""
        return [find_incumbent(group, self.metric) for group in self.groups]


def find_incumbent(trials: Sequence[Trial], metric: Metric) -> Trial:
    """Return the trial with the best `metric`, ignoring epochs that `resume` added after the search."""
    return min(trials, key=lambda trial: trial.get_objective_value(metric, trial.search_epoch_count))


class AshaRule:
    """A change to ASHA's decisions. Each method's default changes nothing."""

    def iter_promotable_trials(self, state: AshaState) -> Iterator[Trial]:
        """Yield trials to promote before those that ASHA selects."""
        return iter(())

    def should_defer_promotions(self, state: AshaState) -> bool:
        """Return True to start a new trial instead of promoting one that ASHA selects."""
        return False

    def sort_rungs(self, rungs: Sequence[int]) -> Sequence[int]:
        """Return `rungs` in the order in which ASHA looks for a trial to promote."""
        return rungs

    def should_prune(self, state: AshaState, trial: Trial, incumbent: Trial) -> bool:
        """Return True to keep `trial` at its rung although ASHA selects it. `incumbent` is the best of its group."""
        return False


@dataclass(frozen=True)
class EarlyRungRule(AshaRule):
    """Adds a rung before a late first rung: too early to select the best trial, but not to stop the worst.

    A trial is promoted if it is in the best 1/reduction of those that started before it, so none waits for later ones.

    Attributes:
        min_epoch: The earliest epoch for this rung. Before it, a small z_dim scores best regardless of its final score.
        exempt_trial_count: The number of initial trials that are always promoted. They are the initial design.
    """

    min_epoch: int = 3
    exempt_trial_count: int = 5

    def select_epoch(self, spec: Spec, first_rung: int) -> int:
        """Return the epoch of the rung before `first_rung`, or 0 if `spec` gets none.

        Early scores must be cheap and measure the final loss, and an explicit `grace_epochs` is respected.
        """
        if not spec.asha or spec.asha.grace_epochs != "auto" or spec.metric.schedule != "every epoch":
            return 0
        has_constant_loss = all(spec.space.get_values(name) == {0} for name in ("kl_warmup_epochs", "extra_beta"))
        epoch = first_rung // spec.asha.reduction
        return epoch if has_constant_loss and epoch >= self.min_epoch else 0

    def iter_promotable_trials(self, state: AshaState) -> Iterator[Trial]:
        """Yield the trials at the early rung that rank in the best 1/reduction of the earlier trials."""
        if not state.early_rung:
            return
        for group in state.groups:
            earlier_losses: list[float] = []
            for trial in (trial for trial in group if trial.search_epoch_count >= state.early_rung):
                loss = trial.get_objective_value(state.metric, state.early_rung)
                is_exempt = not earlier_losses or trial.number <= self.exempt_trial_count
                threshold = math.inf if is_exempt else earlier_losses[len(earlier_losses) // state.reduction]
                if trial.search_epoch_count == state.early_rung and loss <= threshold:
                    yield trial
                insort(earlier_losses, loss)


@dataclass(frozen=True)
class IncumbentFirstRule(AshaRule):
    """Promotes the best trial while new ones still start, which gives a good model early and a reference curve.

    Attributes:
        startup_trial_count: The number of a group's initial trials that must reach the first rung before this rule
            applies. Among them, a wide network is the slowest but may be the best. It is 1 if time is limited.
    """

    startup_trial_count: int = 5

    def iter_promotable_trials(self, state: AshaState) -> Iterator[Trial]:
        """Yield each group's incumbent, the least trained first, unless a running trial has trained as far."""
        if not state.has_new_trials:
            return
        startup_count = 1 if state.is_time_limited else self.startup_trial_count
        pairs = zip(state.incumbents, state.groups, strict=True)
        for incumbent, group in sorted(pairs, key=lambda pair: pair[0].search_epoch_count):
            arrived_count = sum(trial.search_epoch_count >= state.rungs[0] for trial in group[:startup_count])
            has_challenger = any(
                trial.state == "running" and trial.search_epoch_count >= incumbent.search_epoch_count for trial in group
            )
            if arrived_count == startup_count and not has_challenger:
                yield incumbent


@dataclass(frozen=True)
class StartupTrialsRule(AshaRule):
    """Defers promotions until enough trials have started, since a search's later trials overtake most early ones.

    Attributes:
        trial_count: The number of trials that start before ASHA promotes one, unless time is limited.
    """

    trial_count: int = 27

    def should_defer_promotions(self, state: AshaState) -> bool:
        """Return True while fewer than `trial_count` trials have started, and more will."""
        return state.has_new_trials and not state.is_time_limited and state.trial_count < self.trial_count


@dataclass(frozen=True)
class LowestRungFirstRule(AshaRule):
    """Promotes from the lowest rung first, so that a higher rung has more trials to select from."""

    def sort_rungs(self, rungs: Sequence[int]) -> Sequence[int]:
        """Return `rungs` in ascending order."""
        return sorted(rungs)


@dataclass(frozen=True)
class LearningCurveRule(AshaRule):
    """Prunes a trial that is behind the incumbent's learning curve, and is not closing the gap fast enough.

    Attributes:
        min_epoch: The earliest epoch from which a trend is measured, unless the first rung is earlier. Before it, a
            small z_dim scores best regardless of its final score.
    """

    min_epoch: int = 3

    def should_prune(self, state: AshaState, trial: Trial, incumbent: Trial) -> bool:
        """Return True if `trial` would still trail `incumbent` after repeating its gain since the previous rung."""
        metric, epoch, previous_epoch = (
            state.metric,
            trial.search_epoch_count,
            trial.search_epoch_count // state.reduction,
        )
        has_reference_curve = incumbent.search_epoch_count > epoch or state.is_finished(incumbent)
        if previous_epoch < min(state.rungs[0], self.min_epoch) or not has_reference_curve:
            return False
        gap, previous_gap = (
            trial.get_objective_value(metric, gap_epoch) - incumbent.get_objective_value(metric, gap_epoch)
            for gap_epoch in (epoch, previous_epoch)
        )
        if metric.name not in trial.epochs[previous_epoch - 1].metrics or not math.isfinite(previous_gap):
            return False
        can_catch_up = gap <= max(0, previous_gap - gap)
        return not can_catch_up


@dataclass(frozen=True)
class PlateauRule(AshaRule):
    """Stops a trial whose score no longer improves. The worker applies it too, between rungs.

    Attributes:
        min_epochs: The minimum number of epochs without an improvement.
        min_fraction: The minimum fraction of the trial's epochs without an improvement.
        min_scores: The minimum number of those epochs that have a score. An expensive metric has one only at rungs.
    """

    min_epochs: int = 8
    min_fraction: float = 1 / 3
    min_scores: int = 2

    def should_stop(self, plateau: Plateau) -> bool:
        """Return True if `plateau` is long enough to stop its trial."""
        min_epochs = max(self.min_epochs, plateau.total_epochs * self.min_fraction)
        return plateau.epoch_count >= min_epochs and plateau.score_count >= self.min_scores


# Where several rules promote trials, the earlier rule has priority.
DEFAULT_RULES: tuple[AshaRule, ...] = (
    EarlyRungRule(),
    IncumbentFirstRule(),
    StartupTrialsRule(),
    LowestRungFirstRule(),
    LearningCurveRule(),
    PlateauRule(),
)
