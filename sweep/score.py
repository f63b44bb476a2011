"""Score items with a sweep's best trial. The higher an item's -ELBO, the more it differs from the training data."""

from argparse import Namespace

import sweep
from sweep.cli.command import (
    add_model_arguments,
    add_read_argument,
    create_int_range_type,
    create_parser,
    get_model_kwargs,
    run_command,
)


def main() -> None:
    """Parse the arguments of `python -m sweep.score` and run it."""
    parser = create_parser("score", __doc__)
    parser.add_argument("path", metavar="PATH", help="input directory, array file or table")
    parser.add_argument("--sweep", metavar="SWEEP", help="name of the sweep (default: the one that ran last)")
    parser.add_argument("--out", default="scores.csv", metavar="FILE", help="output CSV file (default: scores.csv)")
    parser.add_argument("--errors", metavar="FILE", help="output .png with error maps of the highest-scoring items")
    parser.add_argument(
        "-n", type=create_int_range_type(1, 1000), default=12, help="number of items in --errors (default: 12)"
    )
    add_read_argument(parser)
    add_model_arguments(parser)
    run_command(parser, _score_items)


def _score_items(arguments: Namespace) -> None:
    from sweep.cli.terminal import print_result

    writer = sweep.open_generator(arguments.sweep, read=arguments.read, **get_model_kwargs(arguments))
    description = writer.scores(arguments.out, arguments.path, arguments.errors, arguments.n)
    output_paths = " and ".join(filter(None, [arguments.out, arguments.errors]))
    print_result(f"Wrote {description} from {writer.origin} to {output_paths}")


if __name__ == "__main__":
    main()
