"""Export the encoder and the decoder of a sweep's best trial in ONNX and torch.export formats."""

from argparse import Namespace

import sweep
from sweep.cli.command import add_model_arguments, create_parser, get_model_kwargs, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.export` and run it."""
    parser = create_parser("export", __doc__, has_sweep_argument=True)
    parser.add_argument("--out", default="exported", metavar="DIR", help="output directory (default: exported)")
    add_model_arguments(parser)
    run_command(parser, _export_model)


def _export_model(arguments: Namespace) -> None:
    from sweep.cli.terminal import print_result

    writer = sweep.open_generator(arguments.sweep, **get_model_kwargs(arguments))
    print_result(f"Wrote {writer.export(arguments.out)} from {writer.origin} to {arguments.out}")


if __name__ == "__main__":
    main()
