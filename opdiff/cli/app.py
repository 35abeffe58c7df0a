"""The `opdiff` command."""

from typing import Annotated

import typer

from opdiff import __version__
from opdiff.cli import model_commands, zoo_commands
from opdiff.cli.paddle2onnx import paddle2onnx

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"opdiff {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Name the ops that make a PaddlePaddle model's ONNX export wrong, and mend them.

    Exit codes: 0 the export is right, 1 it is not, 2 bad usage or input, 3 inconclusive.
    """


for _command in (*model_commands.COMMANDS, *zoo_commands.COMMANDS):
    app.command()(_command)
app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)(paddle2onnx)
