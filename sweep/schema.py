"""Print the JSON Schema for specs, which editors use for validation and completion."""

from argparse import Namespace

import sweep
from sweep.cli.command import create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.schema` and run it."""
    run_command(create_parser("schema", __doc__), _print_schema)


def _print_schema(arguments: Namespace) -> None:
    print(sweep.spec_schema(), end="")


if __name__ == "__main__":
    main()
