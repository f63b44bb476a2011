"""The exceptions that end a run early. Each holds its sweep, so that the caller can show the partial results."""

from sweep.store.sweep import Sweep
from vae.errors import VaeError


class SweepInterrupted(KeyboardInterrupt):
    """An interruption of `sweep` by Ctrl-C or a signal. Its database is consistent, so it can be resumed."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep


class NoModelError(VaeError):
    """An error for a run that ended without any trial that is eligible to be the best."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__("no trial produced a model")
        self.sweep = sweep
