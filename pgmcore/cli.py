"""The `pgmcore` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pgmcore import __version__, show_config


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pgmcore", description="Probabilistic graphical models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="fit four kinds of model to data that scikit-learn ships")
    commands.add_parser("config", help="show the versions, the kernels' build and the threads")
    if parser.parse_args(arguments).command == "config":
        show_config()
    else:
        from pgmcore._demo import run

        run()
    return 0
