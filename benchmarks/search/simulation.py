"""A discrete-event simulation of a search on two cores, whose trials follow the curves of a surrogate."""

import heapq
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from benchmarks.harness import Row
from benchmarks.search.surrogate import Surrogate
from sweep.scheduling.dispatcher import Dispatcher
from sweep.scheduling.plan import create_plan
from sweep.scheduling.slots import Slots
from sweep.spec.loader import SpecSource
from sweep.spec.space import Point
from sweep.store.identity import open_matching_or_create_sweep
from sweep.worker.job import TrialReport
from vae.support.patching import patch_attribute
from vae.training.epoch import Epoch

SLOT_COUNT = 2
_REPORT_INTERVAL_SECONDS = 3.0


class SimulatedJob(NamedTuple):
    trial_id: str
    point: Point
    trained_epoch_count: int


class Searcher(Protocol):
    is_suggestion_timed: bool
    """Whether the CPU time of `suggest_job` counts as simulated time."""

    def suggest_job(self) -> SimulatedJob | None: ...

    def should_evaluate(self, trial_id: str, epoch: int) -> bool:
        """Return whether to compute a costly metric at `epoch`."""

    def report_epoch(self, trial_id: str, epoch: int, value: float | None, seconds: float) -> bool:
        """Return whether the job continues. `value` is infinite if it diverged, and None if it was not evaluated."""


class Simulation:
    """Records the best objective value over time.

    A costly metric is noisy, so the curve then has the best trial's smoothed value, which has no selection bias.
    """

    def __init__(self, surrogate: Surrogate, is_metric_costly: bool) -> None:
        self.surrogate, self.is_metric_costly = surrogate, is_metric_costly
        self.now, self.best_value = 0.0, math.inf
        self.curve: list[tuple[float, float]] = []
        self.trial_ids: set[str] = set()

    def run(self, create_searcher: Callable[[], Searcher], time_limit: float = math.inf) -> Row:
        with patch_attribute(time, "monotonic", lambda: self.now):
            self._run_event_loop(create_searcher(), time_limit)
        return {"seconds": min(self.now, time_limit), "curve": self.curve, "trials": len(self.trial_ids)}

    def _run_event_loop(self, searcher: Searcher, time_limit: float) -> None:
        events: list[tuple[float, int, Iterator[float]]] = []
        tie_breaker = itertools.count()
        while True:
            while len(events) < SLOT_COUNT:
                start = time.thread_time()
                if not (job := searcher.suggest_job()):
                    break
                start_time = self.now + (time.thread_time() - start) * searcher.is_suggestion_timed
                heapq.heappush(events, (start_time, next(tie_breaker), self._iter_delays(searcher, job)))
            if not events:
                return
            self.now, _, delays = heapq.heappop(events)
            if self.now > time_limit:
                return
            if (delay := next(delays, None)) is not None:
                heapq.heappush(events, (self.now + delay, next(tie_breaker), delays))

    def _iter_delays(self, searcher: Searcher, job: SimulatedJob) -> Iterator[float]:
        """Run `job`, and yield the seconds that each of its steps takes."""
        curve = self.surrogate.predict_curve(job.point)
        values = curve["objective_values"]
        self.trial_ids.add(job.trial_id)
        yield curve["overhead_seconds"]
        for epoch in itertools.count(job.trained_epoch_count + 1):
            is_evaluated = not self.is_metric_costly or searcher.should_evaluate(job.trial_id, epoch)
            yield curve["epoch_seconds"] + curve["evaluation_seconds"] * is_evaluated
            value = math.inf if epoch > len(values) else values[epoch - 1] if is_evaluated else None
            if value is not None and value < self.best_value:
                self.best_value = value
                unbiased_value = float(curve["smoothed_values"][epoch - 1]) if self.is_metric_costly else value
                self.curve.append((self.now, unbiased_value))
            if not searcher.report_epoch(job.trial_id, epoch, value, curve["epoch_seconds"]):
                return


class DispatcherSearcher:
    """The search of vae-sweep, with its real dispatcher and database."""

    is_suggestion_timed = True

    def __init__(self, source: SpecSource, parent_directory: Path) -> None:
        workspace = Path(tempfile.mkdtemp(dir=parent_directory))
        plan = create_plan(source, workspace, Slots(SLOT_COUNT, 1, 0))
        sweep = open_matching_or_create_sweep(source, plan.data, plan.asha.rungs[0], workspace)
        sweep.save_spec(plan.spec, rungs=plan.asha.rungs)
        self.spec, self.dispatcher = plan.spec, Dispatcher(sweep, plan, lambda _: None, False)
        self.pending_epochs: dict[str, list[Epoch]] = {}

    def suggest_job(self) -> SimulatedJob | None:
        job = self.dispatcher.start_next_job()
        return job and SimulatedJob(job.trial_id, self.spec.space.extract_point(job.params), job.recorded_epoch_count)

    def should_evaluate(self, trial_id: str, epoch: int) -> bool:
        job = self.dispatcher.jobs[trial_id]
        return epoch in (*job.rungs, job.target_epoch)

    def report_epoch(self, trial_id: str, epoch: int, value: float | None, seconds: float) -> bool:
        pending, metric = self.pending_epochs.setdefault(trial_id, []), self.spec.metric
        if value == math.inf:
            report = TrialReport(pending, "diverged", "")
        else:
            metrics = {} if value is None else {metric.name: metric.to_minimization(value)}
            pending.append(Epoch(metrics, seconds, "cpu", "", 1))
            is_last_epoch = epoch >= self.dispatcher.jobs[trial_id].target_epoch
            if not is_last_epoch and len(pending) * seconds < _REPORT_INTERVAL_SECONDS:
                return True
            report = TrialReport(pending)
        del self.pending_epochs[trial_id]
        return self.dispatcher.handle_report(trial_id, report).state == "running"
