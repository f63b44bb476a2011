"""Asynchronous successive halving (Li et al. 2020, arXiv:1810.05934), as a function of the recorded trials.

A rung is a number of epochs at which trials are compared, and every trial pauses at each.
A free slot goes to a paused trial that is in the best 1/reduction of its rung; when there is none, a new trial starts.
The differences from the paper are in sweep/search/asha_rules.py.
"""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any, Self

from sweep.search.asha_rules import DEFAULT_RULES, AshaRule, AshaState, EarlyRungRule, PlateauRule
from sweep.spec.models import Spec
from sweep.spec.objectives import Ranking
from sweep.store.trial import Trial


@dataclass(frozen=True)
class AshaPolicy:
    """Decides which paused trial trains next."""

    rungs: tuple[int, ...]
    """The epochs at which trials are compared. The last is the maximum number of epochs."""
    reduction: int
    ranking: Ranking
    group_count: int
    """The number of beta groups. A trial competes only within its group."""
    rules: tuple[AshaRule, ...]
    early_rung: int
    """The epoch that `EarlyRungRule` adds before `rungs`, or 0."""

    @classmethod
    def from_spec(
        cls, spec: Spec, auto_first_rung: int, max_epochs: int, rules: Sequence[AshaRule] = DEFAULT_RULES
    ) -> Self:
        """Create the policy of a sweep.

        Args:
            spec: The sweep's spec. With `asha: false`, there is one rung and no rule applies.
            auto_first_rung: The value of `grace_epochs: auto`.
            max_epochs: The last rung.
            rules: The changes to ASHA's decisions. With none, the policy is that of the paper.

        Returns:
            The policy.
        """
        group_count = len(spec.group_keys) or 1
        if not spec.asha:
            return cls((max_epochs,), 1, spec.ranking, group_count, rules=(), early_rung=0)
        grace_epochs = auto_first_rung if spec.asha.grace_epochs == "auto" else spec.asha.grace_epochs
        rungs, rung = [], max(grace_epochs, max(spec.space.get_values("kl_warmup_epochs")) + 1)
        while rung < max_epochs:
            rungs.append(rung)
            rung *= spec.asha.reduction
        early_rung_rule = _find_rule(rules, EarlyRungRule)
        early_rung = early_rung_rule.select_epoch(spec, rungs[0]) if early_rung_rule and rungs else 0
        return cls((*rungs, max_epochs), spec.asha.reduction, spec.ranking, group_count, tuple(rules), early_rung)

    @cached_property
    def all_rungs(self) -> tuple[int, ...]:
        """`rungs`, preceded by `early_rung` if there is one."""
        return (self.early_rung, *self.rungs) if self.early_rung else self.rungs

    @cached_property
    def plateau_rule(self) -> PlateauRule | None:
        """The rule that stops a trial between rungs, if the policy has it."""
        return _find_rule(self.rules, PlateauRule)

    def get_next_rung(self, trial: Trial) -> int:
        """Return the epoch at which `trial` pauses next."""
        return self.all_rungs[bisect_right(self.all_rungs, trial.search_epoch_count)]

    def is_finished(self, trial: Trial) -> bool:
        """Return whether `trial` has reached the last rung or a plateau."""
        if trial.search_epoch_count >= self.rungs[-1]:
            return True
        return self.plateau_rule is not None and self.plateau_rule.should_stop(trial.get_plateau(self.ranking.metric))

    def group_trials(self, trials: Sequence[Trial]) -> list[list[Trial]]:
        """Return `trials` by beta group, without those that failed or diverged."""
        groups: dict[Any, list[Trial]] = {}
        for trial in trials:
            if not trial.has_failed:
                groups.setdefault(self.ranking.get_group_key(trial.params), []).append(trial)
        return list(groups.values())

    def select_promotion(
        self,
        trials: Sequence[Trial],
        has_new_trials: bool,
        is_time_limited: bool = False,
        has_time_for: Callable[[Trial], bool] = lambda _: True,
    ) -> Trial | None:
        """Select the paused trial to train next.

        Args:
            trials: All trials of the search, in the order in which they started.
            has_new_trials: Whether more trials will start.
            is_time_limited: Whether a budget leaves no time to wait for more trials.
            has_time_for: Returns whether the budget allows a trial to train further.

        Returns:
            The trial, or None if no trial should be promoted now.
        """
        state = AshaState(
            rungs=self.rungs,
            early_rung=self.early_rung,
            reduction=self.reduction,
            metric=self.ranking.metric,
            groups=self.group_trials(trials),
            trial_count=len(trials),
            has_new_trials=has_new_trials,
            is_time_limited=is_time_limited,
            is_finished=self.is_finished,
        )
        for trial in self._iter_promotable_trials(trials, state):
            if trial.state != "running" and not self.is_finished(trial) and has_time_for(trial):
                return trial
        return None

    def _iter_promotable_trials(self, trials: Sequence[Trial], state: AshaState) -> Iterator[Trial]:
        # A trial between two rungs was interrupted after its promotion.
        yield from (
            trial for trial in trials if not trial.has_failed and trial.search_epoch_count not in self.all_rungs
        )
        for rule in self.rules:
            yield from rule.iter_promotable_trials(state)
        if any(rule.should_defer_promotions(state) for rule in self.rules):
            return
        rungs: Sequence[int] = sorted(self.rungs[:-1], reverse=True)
        for rule in self.rules:
            rungs = rule.sort_rungs(rungs)
        for rung, (incumbent, group) in product(rungs, zip(state.incumbents, state.groups, strict=True)):
            for trial in self._select_top_trials(group, rung, state.has_new_trials):
                if trial.search_epoch_count == rung and not any(
                    rule.should_prune(state, trial, incumbent) for rule in self.rules
                ):
                    yield trial

    def _select_top_trials(self, group: Sequence[Trial], rung: int, has_new_trials: bool) -> list[Trial]:
        trials_at_rung = [trial for trial in group if trial.search_epoch_count >= rung]
        top_count = len(trials_at_rung) // self.reduction
        if not has_new_trials and not any(
            trial.state == "running" and trial.search_epoch_count < rung for trial in group
        ):
            top_count = max(1, top_count)  # no other trial can reach this rung, and the best must finish training
        return heapq.nsmallest(
            top_count, trials_at_rung, key=lambda trial: trial.get_objective_value(self.ranking.metric, rung)
        )

    def estimate_total_epochs(self, trial_count: int, trials: Sequence[Trial] = ()) -> int:
        """Estimate the epochs of a whole sweep of `trial_count` trials, given the promotions of `trials` so far."""
        total_epochs, remaining_count, early_rung_rule = 0, trial_count, _find_rule(self.rules, EarlyRungRule)
        for previous_rung, rung in pairwise((0, *self.all_rungs)):
            promoted = [
                trial
                for trial in trials
                if trial.search_epoch_count > previous_rung
                or (trial.search_epoch_count == previous_rung and trial.state == "running")
            ]
            remaining_count = max(remaining_count, len(promoted))
            total_epochs += remaining_count * (rung - previous_rung)
            exempt_count = 0
            if early_rung_rule and rung == self.early_rung:
                exempt_count = min(remaining_count, early_rung_rule.exempt_trial_count)
            promoted_per_group = max(1, (remaining_count - exempt_count) // self.group_count // self.reduction)
            remaining_count = min(remaining_count, exempt_count + self.group_count * promoted_per_group)
        return total_epochs


def _find_rule[Rule: AshaRule](rules: Sequence[AshaRule], rule_type: type[Rule]) -> Rule | None:
    return next((rule for rule in rules if isinstance(rule, rule_type)), None)
