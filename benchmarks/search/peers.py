"""Searchers of other libraries. Each starts with the first trial of vae-sweep, and its suggestions cost no time."""

import logging
import math
from datetime import datetime
from typing import Any

import optuna

from benchmarks.search.simulation import SimulatedJob
from sweep.spec.models import Spec
from sweep.spec.space import Choice, Point

GRACE_EPOCHS, REDUCTION = 3, 3


class _PeerSearcher:
    """A numeric choice is searched as an index, so that its values keep their order."""

    is_suggestion_timed = False

    def __init__(self, spec: Spec, first_point: Point) -> None:
        self.axes, self.epochs = spec.space.swept, spec.epochs
        self.first_config = {
            name: axis.index(value) if isinstance(axis := self.axes[name], Choice) else value
            for name, value in first_point.items()
        }

    def decode_point(self, config: dict[str, Any]) -> Point:
        return {
            name: axis[config[name]] if isinstance(axis, Choice) else config[name] for name, axis in self.axes.items()
        }

    def should_evaluate(self, trial_id: str, epoch: int) -> bool:
        return epoch in (GRACE_EPOCHS, GRACE_EPOCHS * REDUCTION, self.epochs)


class TpeHyperbandSearcher(_PeerSearcher):
    def __init__(self, spec: Spec, first_point: Point) -> None:
        super().__init__(spec, first_point)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(
            study_name=str(spec.seed),
            sampler=optuna.samplers.TPESampler(seed=spec.seed),
            pruner=optuna.pruners.HyperbandPruner(GRACE_EPOCHS, spec.epochs, REDUCTION),
        )
        self.study.enqueue_trial(self.first_config)
        self.optuna_trials: dict[str, optuna.Trial] = {}

    def suggest_job(self) -> SimulatedJob:
        trial = self.study.ask()
        for name, axis in self.axes.items():
            if not isinstance(axis, Choice):
                trial.suggest_float(name, axis.low, axis.high, log=axis.log)
            elif isinstance(axis[0], str):
                trial.suggest_categorical(name, range(len(axis.values)))
            else:
                trial.suggest_int(name, 0, len(axis.values) - 1)
        self.optuna_trials[str(trial.number)] = trial
        return SimulatedJob(str(trial.number), self.decode_point(trial.params), 0)

    def report_epoch(self, trial_id: str, epoch: int, value: float | None, seconds: float) -> bool:
        trial = self.optuna_trials[trial_id]
        if value is None:
            return True
        trial.report(value, epoch)
        if value == math.inf or (epoch < self.epochs and trial.should_prune()):
            self.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            return False
        if epoch == self.epochs:
            self.study.tell(trial, value)
        return epoch < self.epochs


class SyneTuneSearcher(_PeerSearcher):
    """Syne Tune's promotion-based ASHA, with random search or, as MOBSTER, with a Gaussian process."""

    def __init__(self, spec: Spec, first_point: Point, searcher: str) -> None:
        super().__init__(spec, first_point)
        logging.disable()

        from syne_tune import config_space as domains
        from syne_tune.optimizer.schedulers import HyperbandScheduler

        def to_domain(axis: Any) -> Any:
            if not isinstance(axis, Choice):
                return (domains.loguniform if axis.log else domains.uniform)(axis.low, axis.high)
            indices = list(range(len(axis.values)))
            return domains.choice(indices) if isinstance(axis[0], str) else domains.randint(0, indices[-1])

        self.scheduler = HyperbandScheduler(
            {name: to_domain(axis) for name, axis in self.axes.items()},
            searcher=searcher,
            search_options={"debug_log": False},
            type="promotion",
            metric="cost",
            mode="min",
            resource_attr="epoch",
            max_t=spec.epochs,
            grace_period=GRACE_EPOCHS,
            reduction_factor=REDUCTION,
            random_seed=spec.seed,
            points_to_evaluate=[self.first_config],
        )
        self.trials: list[Any] = []
        self.epoch_and_best_value: dict[int, tuple[int, float]] = {}

    def suggest_job(self) -> SimulatedJob:
        from syne_tune.backend.trial_status import Trial

        suggestion = self.scheduler.suggest(len(self.trials))
        if suggestion.spawn_new_trial_id:
            self.trials.append(Trial(len(self.trials), suggestion.config, datetime.now()))
            self.scheduler.on_trial_add(self.trials[-1])
        trial = self.trials[-1 if suggestion.spawn_new_trial_id else suggestion.checkpoint_trial_id]
        trained_epoch_count = self.epoch_and_best_value.get(trial.trial_id, (0,))[0]
        return SimulatedJob(str(trial.trial_id), self.decode_point(trial.config), trained_epoch_count)

    def report_epoch(self, trial_id: str, epoch: int, value: float | None, seconds: float) -> bool:
        trial = self.trials[int(trial_id)]
        if value == math.inf:
            self.scheduler.on_trial_error(trial)
            return False
        best_value = min(
            self.epoch_and_best_value.get(trial.trial_id, (0, math.inf))[1], math.inf if value is None else value
        )
        self.epoch_and_best_value[trial.trial_id] = epoch, best_value
        if value is None:
            return True
        if self.scheduler.on_trial_result(trial, {"cost": best_value, "epoch": epoch}) == "CONTINUE":
            return True
        self.scheduler.on_trial_remove(trial)
        return False
