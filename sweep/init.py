"""Write a commented starter spec to the current directory."""

from argparse import Namespace

import sweep
from sweep.cli.command import create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.init` and run it."""
    parser = create_parser("init", __doc__)
    file_help = "the spec to write (default: sweep.yaml), or a directory, file or built-in dataset to write a spec for"
    parser.add_argument("file", nargs="?", default="sweep.yaml", metavar="FILE or DATA", help=file_help)
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="data.key=value", help="data options, such as data.size=32"
    )
    run_command(parser, _write_starter_spec)


def _write_starter_spec(arguments: Namespace) -> None:
    import shlex

    from sweep.cli.terminal import print_result

    path = sweep.init_spec(arguments.file, *arguments.overrides)
    print_result(f"Wrote {path}. Edit it, or run it unchanged:", f"  python -m sweep.run {shlex.quote(str(path))}")


if __name__ == "__main__":
    main()
