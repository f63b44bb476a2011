"""List the sweeps in the workspace, most recently run first."""

import json
from argparse import Namespace

import sweep
from sweep.cli.command import create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.list` and run it."""
    parser = create_parser("list", __doc__)
    parser.add_argument("--json", action="store_true", help="print JSON")
    run_command(parser, _list_sweeps)


def _list_sweeps(arguments: Namespace) -> None:
    from sweep.cli.summaries import print_sweep_list

    if arguments.json:
        print(json.dumps(sweep.list_sweeps(), indent=1))
    else:
        print_sweep_list(sweep.list_sweeps())


if __name__ == "__main__":
    main()
