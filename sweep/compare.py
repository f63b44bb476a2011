"""Compare the specs and the best trials of two sweeps, with learning curves and samples."""

from argparse import Namespace

import sweep
from sweep.cli.command import create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.compare` and run it."""
    parser = create_parser("compare", __doc__)
    parser.add_argument("first", metavar="A", help="name of the first sweep")
    parser.add_argument("second", metavar="B", help="name of the second sweep")
    parser.add_argument("--out", metavar="FILE", help="output HTML file (default: sweeps/comparison.html)")
    run_command(parser, _compare_sweeps)


def _compare_sweeps(arguments: Namespace) -> None:
    from sweep.cli.summaries import print_comparison

    print_comparison(*sweep.compare_sweeps(arguments.first, arguments.second, arguments.out))


if __name__ == "__main__":
    main()
