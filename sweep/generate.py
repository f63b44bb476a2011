"""Generate samples, reconstructions or latent space plots with a sweep's best trial."""

from argparse import Namespace

import sweep
from sweep.cli.command import (
    add_model_arguments,
    add_read_argument,
    create_int_range_type,
    create_parser,
    get_model_kwargs,
    parse_non_negative_float,
    run_command,
)
from vae.errors import InputError

_RANDOM_ITEM = object()  # the value of --traverse without an argument
_DEFAULT_OUTPUT_PATHS = {
    "reconstructions": "reconstructions.png",
    "interpolate": "interpolation.png",
    "traverse": "traversal.png",
    "manifold": "manifold.png",
    "scatter": "scatter.png",
    "encode": "latents.npy",
    "decode": "decoded.png",
    "impute": "imputed.csv",
}
_ROW_OUTPUT_MODES = ("samples", "reconstructions", "interpolate", "decode")  # .csv by default for flat data


def main() -> None:
    """Parse the arguments of `python -m sweep.generate` and run it."""
    parser = create_parser("generate", __doc__, has_sweep_argument=True)
    parser.add_argument(
        "-n",
        type=create_int_range_type(1, 10**8),
        help="number of items (default: 64), or of steps for a latent space plot",
    )
    parser.add_argument("--out", metavar="PATH", help="output .png, .npy, .csv or .parquet file, or directory")
    parser.add_argument("--seed", type=create_int_range_type(0, 2**32 - 1), default=0, help="random seed (default: 0)")
    parser.add_argument("--images", metavar="PATH", help="input items for --reconstructions and --scatter")
    add_read_argument(parser)
    add_model_arguments(parser)

    description = "An ITEM is a file, or the index of a validation item."
    mode = parser.add_argument_group("mode (default: samples)", description).add_mutually_exclusive_group()
    mode.add_argument("--label", metavar="CLASS", help="samples of one class")
    mode.add_argument("--prior", dest="temperature", action="store_const", const=1.0, help="samples from the prior")
    mode.add_argument(
        "--temperature", type=parse_non_negative_float, metavar="T", help="samples from the prior, scaled by T"
    )
    mode.add_argument("--reconstructions", action="store_true", help="items and their reconstructions")
    mode.add_argument("--interpolate", nargs=2, metavar="ITEM", help="linear interpolation between two items' latents")
    mode.add_argument(
        "--traverse",
        nargs="?",
        const=_RANDOM_ITEM,
        metavar="ITEM",
        help="traversal of each active latent (.png or .gif)",
    )
    mode.add_argument("--manifold", action="store_true", help="decoded grid of a two-dimensional latent space")
    mode.add_argument("--scatter", action="store_true", help="scatter plot of the latents, colored by label")
    mode.add_argument("--encode", metavar="PATH", help="encode items to an .npy file of latents")
    mode.add_argument("--decode", metavar="FILE", help="decode an .npy file of latents to items")
    mode.add_argument("--impute", metavar="FILE", help="impute the missing values of a table")
    run_command(parser, _generate_output)


def _generate_output(arguments: Namespace) -> None:
    from sweep.cli.terminal import print_result

    mode = next((mode for mode in _DEFAULT_OUTPUT_PATHS if getattr(arguments, mode)), "samples")
    if arguments.images and mode not in ("reconstructions", "scatter"):
        raise InputError("--images requires --reconstructions or --scatter")
    if arguments.n and mode in ("encode", "decode", "impute"):
        raise InputError(f"-n {arguments.n} cannot be combined with --{mode}, which processes its whole input")
    writer = sweep.open_generator(
        arguments.sweep, seed=arguments.seed, read=arguments.read, **get_model_kwargs(arguments)
    )
    output_path, count = arguments.out or _DEFAULT_OUTPUT_PATHS.get(mode, "samples.png"), arguments.n
    if not arguments.out and writer.model.schema.modality.is_flat and mode in _ROW_OUTPUT_MODES:
        output_path = output_path.replace(".png", ".csv")
    write_functions = {
        "samples": lambda: writer.samples(output_path, count or 64, arguments.temperature, arguments.label),
        "reconstructions": lambda: writer.reconstructions(output_path, count, arguments.images),
        "interpolate": lambda: writer.interpolation(
            output_path, arguments.interpolate[0], arguments.interpolate[1], count or 10
        ),
        "traverse": lambda: writer.traversal(
            output_path, None if arguments.traverse is _RANDOM_ITEM else arguments.traverse, count
        ),
        "manifold": lambda: writer.manifold(output_path, count or 20),
        "scatter": lambda: writer.scatter(output_path, count, arguments.images),
        "encode": lambda: writer.encode(output_path, arguments.encode),
        "decode": lambda: writer.decode(output_path, arguments.decode),
        "impute": lambda: writer.imputed(output_path, arguments.impute),
    }
    print_result(f"Wrote {write_functions[mode]()} from {writer.origin} to {output_path}")


if __name__ == "__main__":
    main()
