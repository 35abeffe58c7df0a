"""Read Prefect's settings, if possible without the seconds that importing Prefect takes."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdiff.errors import OpdiffError

if TYPE_CHECKING:
    from prefect.settings import Settings

_API_URL = "PREFECT_API_URL"
_DOTENV_ENTRY = re.compile(
    r"^[ \t]*(export[ \t]+)?'?PREFECT_(API_URL|PROFILES_PATH)'?[ \t]*=", re.I | re.M
)


def prefect_is_configured() -> bool:
    """Prefect decides, but is imported only if a file that it reads has an entry for the URL."""
    if _API_URL in os.environ:
        return bool(os.environ[_API_URL])
    return _a_file_may_set_the_url() and bool(read_settings().api.url)


def read_settings() -> "Settings":
    """Prefect's settings as the environment and the files give them now."""
    try:
        from prefect.settings import Settings

        return Settings()
    except (ValueError, OSError) as error:
        cause = " ".join(line.strip() for line in str(error).splitlines()[:3])
        raise OpdiffError(
            f"Prefect cannot read its settings: {cause}. Look at the PREFECT_ variables, .env, "
            "prefect.toml, pyproject.toml and the active profile."
        ) from None


def own_folder() -> Path:
    """Where opdiff keeps its own files under Prefect's home."""
    from prefect.settings import get_current_settings

    return get_current_settings().home.absolute() / "opdiff"


def _a_file_may_set_the_url() -> bool:
    if _DOTENV_ENTRY.search(_text(Path(".env"))):
        return True
    try:
        tables = [_table(Path("prefect.toml")), _table(Path("pyproject.toml"), "tool", "prefect")]
        if any(table.get("api", {}).get("url") or "profiles_path" in table for table in tables):
            return True
        home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
        profiles = _table(Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml"))
        active = os.environ.get("PREFECT_PROFILE") or profiles.get("active")
        return bool(profiles.get("profiles", {}).get(active, {}).get(_API_URL))
    except (ValueError, AttributeError, TypeError):
        # A typing error must not pass for "no server", so Prefect gets to report it.
        return True


def _table(path: Path, *keys: str) -> Any:
    """Empty, and not parsed, unless the file has the words that a relevant entry needs."""
    text = _text(path)
    if not all(key in text for key in keys) or not re.search("url|profiles_path", text, re.I):
        return {}
    import tomllib

    table = tomllib.loads(text)
    for key in keys:
        table = table.get(key, {})
    return table


def _text(path: Path) -> str:
    try:
        # Reading a named pipe could block for ever.
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    except OSError:
        return ""
