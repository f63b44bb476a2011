"""Run a sweep, or resume it if it was interrupted."""

from argparse import Namespace

import sweep
from sweep.cli.command import create_parser, run_command

_MAX_LEADERBOARD_ROWS = 10
_RESUME_HINT = "Run the same command again to resume."


def main() -> None:
    """Parse the arguments of `python -m sweep.run` and run it."""
    parser = create_parser("run", __doc__)
    parser.add_argument("spec", metavar="SPEC", help="a YAML file, such as search_spaces/beta.yaml")
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="spec overrides, such as trials=8 space.lr=1e-3"
    )
    parser.add_argument("--dry-run", action="store_true", help="validate the spec and the data, and print the plan")
    parser.add_argument("--retry-failed", action="store_true", help="run the failed trials again")
    run_command(parser, _run_sweep)


def _run_sweep(arguments: Namespace) -> None:
    from sweep.cli.leaderboard import format_next_steps, print_leaderboard
    from sweep.cli.terminal import print_message, print_result
    from sweep.workflows.errors import NoModelError, SweepInterrupted

    if arguments.dry_run:
        print_result(sweep.plan_sweep(arguments.spec, *arguments.overrides))
        return
    try:
        results = sweep.run_sweep(arguments.spec, *arguments.overrides, retry_failed=arguments.retry_failed)
    except (SweepInterrupted, NoModelError) as error:
        print_message("")
        print_leaderboard(error.sweep, _MAX_LEADERBOARD_ROWS)
        if isinstance(error, SweepInterrupted):
            print_message("", f"Interrupted. {_RESUME_HINT}")
        raise
    stored_sweep = results.read_sweep()
    print_message("")
    print_leaderboard(stored_sweep, _MAX_LEADERBOARD_ROWS)
    if not stored_sweep.is_complete():
        print_message("", f"The time limit was reached. {_RESUME_HINT}")
    print_message(*format_next_steps(stored_sweep))


if __name__ == "__main__":
    main()
