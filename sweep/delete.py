"""Delete a sweep, with its MLflow runs and its registered model."""

from argparse import Namespace

import sweep
from sweep.cli.command import add_yes_argument, create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.delete` and run it."""
    parser = create_parser("delete", __doc__)
    parser.add_argument("sweep", metavar="SWEEP", help="name of the sweep")
    add_yes_argument(parser)
    run_command(parser, _delete_sweep)


def _delete_sweep(arguments: Namespace) -> None:
    from sweep.cli.prompts import confirm_and_remove, reject_spec_path

    confirm_and_remove(sweep.open_sweep(reject_spec_path(arguments.sweep)).delete, arguments.yes)


if __name__ == "__main__":
    main()
