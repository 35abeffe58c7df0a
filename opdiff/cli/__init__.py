"""The command line. Commands import what they need when they run, so that --help is quick."""

import sys

from opdiff.cli import shell


def _answer() -> None:
    words = sys.argv[1:]
    if words[:1] in (["check"], ["fix"]) and not {"--help", "-h"} & set(words):
        from opdiff.engine.pool import start_early

        start_early()
    from opdiff.cli.app import app

    app(prog_name="opdiff")


def main() -> None:
    shell.run(_answer)
