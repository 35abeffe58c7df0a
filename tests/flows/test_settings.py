"""How a configured Prefect server is found."""

import re
import sys

from helpers import ROOT, run

URL = "http://127.0.0.1:1/api"
ASK = """
import os, sys
from opdiff.errors import OpdiffError
from opdiff.flows.settings import prefect_is_configured

for folder in {!r}:
    os.chdir(folder)
    os.environ["PREFECT_HOME"] = folder
    try:
        print(prefect_is_configured(), "prefect" in sys.modules or "pydantic" in sys.modules)
    except OpdiffError as error:
        print(str(error).partition(":")[0])
"""
PROFILES = f'active = "{{}}"\n[profiles.alone]\n[profiles.team]\nPREFECT_API_URL = "{URL}"'
# Those that must not import Prefect come first.
FILES = [
    ("pyproject.toml", '[project]\ndependencies = ["prefect"]\nurls.home = "x"', "False False"),
    ("pyproject.toml", "[broken\nurl = 1", "False False"),
    (".env", "DATABASE_URL=x\nPREFECT_LOGGING_LEVEL=INFO", "False False"),
    ("profiles.toml", 'active = "alone"\n[profiles.alone]', "False False"),
    ("pyproject.toml", '[tool.prefect]\nserver.ui.api_url = "/api"', "False True"),
    (".env", f"# PREFECT_API_URL={URL}", "False True"),
    ("profiles.toml", PROFILES.format("alone"), "False True"),
    ("pyproject.toml", f'[tool]\n"prefect" = {{api.url = "{URL}"}}', "True True"),
    (".env", "PREFECT_API_URL=", "False True"),
    (".env", f'export PREFECT_API_URL="{URL}"', "True True"),
    ("pyproject.toml", f'[tool.prefect.api]\nurl = "{URL}"', "True True"),
    ("prefect.toml", f'api.url = "{URL}"', "True True"),
    ("profiles.toml", PROFILES.format("team"), "True True"),
    ("prefect.toml", f"api.url = {URL}", "Prefect cannot read its settings"),
]


def test_the_api_is_found_wherever_prefect_looks_and_prefect_is_imported_only_if_named(tmp_path):
    folders = [tmp_path / str(number) for number in range(len(FILES))]
    for folder, (name, content, _) in zip(folders, FILES, strict=True):
        folder.mkdir()
        (folder / name).write_text(content)
    done = run(sys.executable, "-c", ASK.format(list(map(str, folders))))
    assert done.stdout.splitlines() == [expected for *_, expected in FILES], done.stderr


def test_no_private_part_of_prefect_is_used():
    private = re.compile(r"prefect[\w.]*\._|from prefect\S* import .*\b_|PREFECT__|\bf_locals")
    files = [path for top in ("flows", "tasks") for path in (ROOT / top).rglob("*.py")]
    assert [path.name for path in files if private.search(path.read_text())] == []
