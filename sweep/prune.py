"""Delete the checkpoints of all but the top trials of a sweep. The sweep can still be extended."""

from argparse import Namespace

import sweep
from sweep.cli.command import add_yes_argument, create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.prune` and run it."""
    parser = create_parser("prune", __doc__, has_sweep_argument=True)
    add_yes_argument(parser)
    run_command(parser, _prune_sweep)


def _prune_sweep(arguments: Namespace) -> None:
    from sweep.cli.prompts import confirm_and_remove, reject_spec_path

    confirm_and_remove(sweep.open_sweep(reject_spec_path(arguments.sweep)).prune, arguments.yes)


if __name__ == "__main__":
    main()
