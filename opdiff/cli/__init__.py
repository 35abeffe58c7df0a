"""The command line. Commands import what they need when they run, so that --help is quick."""

import sys

from opdiff.cli import shell
from opdiff.command_line import command_line
from opdiff.errors import OpdiffError

_OF_PADDLE2ONNX = {"--model_dir", "-m", "--model_filename", "--params_filename", "--save_file"}


def _refuse_flags_of_paddle2onnx(words: list[str]) -> None:
    for flag in (f for word in words if (f := word.partition("=")[0]) in _OF_PADDLE2ONNX):
        command = command_line(["opdiff", "paddle2onnx", *words])
        raise OpdiffError(f"{flag} is a flag of paddle2onnx. This takes its flags: {command}")


def _answer() -> None:
    words = sys.argv[1:]
    command = words[0] if words else ""
    if command == "fix" or command.startswith("-"):
        _refuse_flags_of_paddle2onnx(words[1:] if command == "fix" else words)
    if command in ("check", "fix", "paddle2onnx") and not {"--help", "-h"} & set(words):
        from opdiff.engine.pool import start_early

        start_early()
    from opdiff.cli.app import app

    # On Windows, a value such as "conv*" or "$5" would else be expanded, though it is in quotes.
    app(prog_name="opdiff", windows_expand_args=False)


def main() -> None:
    shell.run(_answer)
