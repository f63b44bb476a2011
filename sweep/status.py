"""Print the leaderboard of a finished or running sweep."""

import json
import signal
from argparse import Namespace

import sweep
from sweep.cli.command import create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.status` and run it."""
    parser = create_parser("status", __doc__, has_sweep_argument=True)
    format_group = parser.add_mutually_exclusive_group()
    format_group.add_argument("--json", action="store_true", help="print JSON")
    format_group.add_argument("--csv", action="store_true", help="print CSV, with one row per trial")
    run_command(parser, _print_status)


def _print_status(arguments: Namespace) -> None:
    from sweep.cli.leaderboard import print_leaderboard

    results = sweep.open_sweep(arguments.sweep)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # exit without a traceback under `| head`
    if arguments.csv:
        print(results.csv(), end="")
    elif arguments.json:
        print(json.dumps(results.status(), indent=1))
    else:
        print_leaderboard(results.read_sweep())


if __name__ == "__main__":
    main()
