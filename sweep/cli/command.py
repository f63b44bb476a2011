"""Argument parsing, signal handling and exit statuses that all commands share."""

import argparse
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from sweep.ray_tune.signals import STOP_SIGNALS
from vae.errors import InputError, VaeError
from vae.support.garbage_collection import reduce_gc_overhead

EXIT_FAILURE, EXIT_INVALID_INPUT, EXIT_INTERRUPTED = 1, 2, 130


def create_parser(verb: str, description: str | None, has_sweep_argument: bool = False) -> argparse.ArgumentParser:
    """Create the parser of `python -m sweep.VERB`, with an optional SWEEP argument if `has_sweep_argument`."""
    parser = argparse.ArgumentParser(prog=f"python -m sweep.{verb}", description=description)
    if has_sweep_argument:
        parser.add_argument(
            "sweep", nargs="?", metavar="SWEEP", help="name of the sweep (default: the one that ran last)"
        )
    return parser


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that select a model: `--trial`, `--beta`, `--model` and `--network`."""
    parser.add_argument(
        "--network",
        metavar="MODULE:FUNCTION",
        help="function that builds a custom network, for use outside its workspace",
    )
    group = parser.add_argument_group("model selection (default: the best trial)").add_mutually_exclusive_group()
    group.add_argument("--trial", metavar="ID", help="the trial with this id")
    group.add_argument("--beta", type=parse_non_negative_float, help="the trial on the frontier with the nearest beta")
    group.add_argument("--model", metavar="URI", help="runs:/RUN_ID, models:/NAME@best, or a checkpoint")


def get_model_kwargs(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the options from `add_model_arguments` as keyword arguments for `open_generator`."""
    return {name: getattr(arguments, name) for name in ("network", "trial", "beta", "model")}


def add_yes_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--yes`, which skips the confirmation prompt."""
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask for confirmation")


def add_read_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--read`, which overrides a `data` option for the command's input."""
    parser.add_argument(
        "--read", action="append", default=[], metavar="data.KEY=VALUE", help="override a data option for the input"
    )


def parse_non_negative_float(text: str) -> float:
    """Parse a finite number that is at least 0, as an argparse `type`."""
    with suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"must be a finite number >= 0, got {text!r}")


def create_int_range_type(low: int, high: int) -> Callable[[str], int]:
    """Return an argparse `type` for integers from `low` to `high`, inclusive."""

    def parse_int(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"must be an integer from {low} to {high:,}, got {text!r}")
        return int(text)

    return parse_int


def run_command(parser: argparse.ArgumentParser, action: Callable[[argparse.Namespace], None]) -> NoReturn:
    """Parse the command line, call `action` with the arguments, and exit with the status for its outcome."""
    arguments = parser.parse_intermixed_args()
    for signal_number in STOP_SIGNALS:
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:  # respect nohup
            signal.signal(signal_number, signal.default_int_handler)
    sys.unraisablehook = _resend_dropped_interrupt
    reduce_gc_overhead()
    try:
        from sweep.scheduling.slots import OPENMP_ENVIRONMENT

        os.environ.update(OPENMP_ENVIRONMENT)  # before torch is imported
        action(arguments)
    except KeyboardInterrupt:
        # CPython flags an interrupt inside `exec` as unhandled, and then exits by SIGINT. An empty `exec` resets it.
        exec("")
        sys.exit(EXIT_INTERRUPTED)
    except (VaeError, OSError) as error:
        from sweep.cli.terminal import print_message

        print_message(f"error: {error}")
        sys.exit(EXIT_INVALID_INPUT if isinstance(error, InputError) else EXIT_FAILURE)
    sys.exit(0)


def _resend_dropped_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Send SIGINT again if Python discarded a KeyboardInterrupt in a destructor, so that the sweep still stops."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(unraisable)
