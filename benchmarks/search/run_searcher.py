"""Simulates one searcher on one task, and prints a line of JSON for each seed.

Usage: python -m benchmarks.search.run_searcher TASK SEARCHER DIRECTORY OPTIONS_AS_JSON
"""

import json
import math
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.search.peers import SyneTuneSearcher, TpeHyperbandSearcher
from benchmarks.search.simulation import DispatcherSearcher, Simulation
from benchmarks.search.surrogate import Surrogate
from benchmarks.search.tasks import create_spec_source

PEERS = {
    "random ASHA": partial(SyneTuneSearcher, searcher="random"),
    "TPE Hyperband": TpeHyperbandSearcher,
    "MOBSTER": partial(SyneTuneSearcher, searcher="bayesopt"),
}


def main(
    task: str, searcher: str, directory: Path, seed_count: int, time_limit: float = math.inf, **spec_keys: object
) -> None:
    surrogate = Surrogate(task, create_spec_source(task, directory).parse().space)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for seed in range(seed_count):
            source = create_spec_source(task, directory, seed=seed, **spec_keys)
            spec, create_searcher = source.parse(), partial(DispatcherSearcher, source, Path(temporary_directory))
            if searcher in PEERS:
                create_searcher = partial(PEERS[searcher], spec, create_searcher().suggest_job().point)
            simulation = Simulation(surrogate, is_metric_costly=spec.metric.schedule != "every epoch")
            print(json.dumps(simulation.run(create_searcher, time_limit)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), **json.loads(sys.argv[4]))
