"""Pick a trial as the sweep's best, for generate, resume and models:/NAME@best."""

from argparse import Namespace

import sweep
from sweep.cli.command import create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.pick` and run it."""
    parser = create_parser("pick", __doc__, has_sweep_argument=True)
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("--trial", metavar="ID", help="the trial to pick")
    group.add_argument("--undo", action="store_true", help="select the best trial by score again")
    run_command(parser, _pick_trial)


def _pick_trial(arguments: Namespace) -> None:
    from sweep.cli.leaderboard import print_leaderboard

    results = sweep.open_sweep(arguments.sweep)
    results.pick(arguments.trial)
    print_leaderboard(results.read_sweep(), max_rows=5)


if __name__ == "__main__":
    main()
