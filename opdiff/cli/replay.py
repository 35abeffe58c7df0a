"""Give a command line its last answer, where nothing that the answer rests on has changed.

Importing the parser and the report's libraries takes several times as long as confirming that, so
nothing here imports them. cli/recording.py writes what this reads.
"""

import json
import os
import sys
import uuid
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from opdiff import defaults
from opdiff.flows.settings import prefect_is_configured
from opdiff.jobs.own_build import own_build
from opdiff.report.files import write_files
from opdiff.store import evidence
from opdiff.store.keys import digest_file, key
from opdiff.store.store import Store

_COLOUR_SETTINGS = ("TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE")


def slot(words: Sequence[str]) -> str:
    terminal = sys.stdout.isatty(), [os.environ.get(name) for name in _COLOUR_SETTINGS]
    return key("command", words, str(Path.cwd()), sys.path, terminal)


def state_of(store: Store, basis: dict[str, Any]) -> list[str]:
    """Changes with all but the user's files, whose hashes are taken before the check."""
    return [
        own_build(everything=True),
        evidence.stamps(basis["stamped"]),
        evidence.listings(basis["folders"]),
        evidence.contents(store, basis["records"]),
    ]


def _store_of(words: Sequence[str]) -> Store:
    """A wrong guess is harmless: only the right store has an entry for these words."""
    split = [part for word in words for part in word.split("=", word.startswith("--store="))]
    named = [split[k + 1] for k in range(len(split) - 1) if split[k] == "--store"]
    return Store(Path(named[-1]) if named else defaults.store())


def replay(words: Sequence[str]) -> int | None:
    """Print and write the last answer, newly dated, and give its exit code. Or else do nothing."""
    store, started = _store_of(words), datetime.now().astimezone().isoformat(timespec="seconds")
    try:
        if (entry := store.get("private", slot(words))) is None or prefect_is_configured():
            return None
        Store.check_format(store.root)
        if state_of(store, entry) != entry["state"] or any(
            digest_file(Path(path)) != known for path, known in entry["read"].items()
        ):
            return None
    except OSError:
        return None
    store.touch("private", slot(words))
    text = json.dumps(entry["written"])
    text = text.replace(entry["id"], str(uuid.uuid4())).replace(entry["time"], started)
    write_files(Path(entry["out"]), json.loads(text))
    sys.stdout.write(entry["printed"])
    return int(entry["exit_code"])
