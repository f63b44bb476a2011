"""Write the report.html of a finished or running sweep."""

from argparse import Namespace

import sweep
from sweep.cli.command import create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.report` and run it."""
    run_command(create_parser("report", __doc__, has_sweep_argument=True), _write_report)


def _write_report(arguments: Namespace) -> None:
    from sweep.cli.terminal import print_result

    print_result(str(sweep.open_sweep(arguments.sweep).report()))


if __name__ == "__main__":
    main()
