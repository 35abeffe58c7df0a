"""The command line. Commands import what they need when they run, so that --help is quick."""

import sys

from opdiff.cli import shell


def _answer() -> None:
    from opdiff.cli.replay import replay

    if (code := replay(sys.argv[1:])) is not None:
        sys.exit(code)
    from opdiff.cli.app import app

    app(prog_name="opdiff")


def main() -> None:
    shell.run(_answer)
