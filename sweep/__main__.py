"""Tune variational autoencoders. `vae-sweep VERB` is the same as `python -m sweep.VERB`."""

import argparse
import sys
from importlib import import_module

VERBS = "init run status resume generate score export report ui list compare pick prune delete schema".split()


def main() -> None:
    """Run the command that the first argument names."""
    commands = {verb: import_module(f"sweep.{verb}") for verb in VERBS}
    parser = argparse.ArgumentParser(prog="vae-sweep", description=__doc__)
    subparsers = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for verb, command in commands.items():
        subparsers.add_parser(verb, help=command.__doc__)
    verb = parser.parse_args(sys.argv[1:2]).verb
    del sys.argv[1]
    commands[verb].main()


if __name__ == "__main__":
    main()
