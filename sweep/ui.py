"""Serve the MLflow UI for this workspace, on the loopback interface only."""

import os
from argparse import Namespace

import sweep
from sweep.cli.command import create_int_range_type, create_parser, run_command


def main() -> None:
    """Parse the arguments of `python -m sweep.ui` and run it."""
    parser = create_parser("ui", __doc__, has_sweep_argument=True)
    parser.add_argument(
        "--port", type=create_int_range_type(1, 65_535), help="port (default: the first free one from 5000)"
    )
    run_command(parser, _serve_ui)


def _serve_ui(arguments: Namespace) -> None:
    from sweep.cli.terminal import print_result

    server = sweep.open_sweep(arguments.sweep).ui_server(arguments.port)
    if server.command is None:
        print_result(f"MLFLOW_TRACKING_URI is a tracking server, which already serves the UI: {server.link}")
        return
    print_result("The MLflow UI is starting. Press Ctrl-C to stop it.", server.link)
    os.execve(server.command[0], server.command, server.environment)


if __name__ == "__main__":
    main()
