"""A file's targets and the ways out, in report.json. docs/reports.md describes the fields."""

from typing import Literal

from opdiff.report.record import OpName, Record


class Shortfall(Record):
    """Something that a file uses and a target's table lacks, with the ops that are written so."""

    what: str
    ops: list[OpName] = []


class Suitability(Record):
    """What is known of the file on one ``target`` of `--for`, which the user may have ``named``."""

    target: str
    runtime: str
    named: bool
    status: Literal["agreed", "not_run", "needs_for", "no_file"]
    lacks: list[Shortfall] = []


class WayOut(Record):
    """Words to add to the command. With them, a file was proved."""

    flags: list[str]
    pins: bool
    ends_early: bool
