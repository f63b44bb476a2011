"""Train a sweep's best trial for more epochs, from its latest training state and in the same MLflow run."""

from argparse import Namespace

import sweep
from sweep.cli.command import create_int_range_type, create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.resume` and run it."""
    parser = create_parser("resume", __doc__, has_sweep_argument=True)
    parser.add_argument(
        "--epochs", type=create_int_range_type(1, 100_000), required=True, metavar="N", help="number of epochs to add"
    )
    parser.add_argument("--trial", metavar="ID", help="the trial to train (default: the best)")
    run_command(parser, _resume_trial)


def _resume_trial(arguments: Namespace) -> None:
    from sweep.cli.leaderboard import print_resumed_trial

    results = sweep.open_sweep(arguments.sweep)
    trial_id = results.resume(arguments.epochs, arguments.trial)
    print_resumed_trial(results.read_sweep(), trial_id)


if __name__ == "__main__":
    main()
