"""Ask Prefect for its settings. Importing it takes seconds, so do that only if there are any."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from opdiff.errors import OpdiffError

if TYPE_CHECKING:
    from prefect.settings import Settings

_API_URL = "PREFECT_API_URL"
# Words that a variable or a file needs in order to name an API. A false hit costs only time.
_MENTION = re.compile(r"tool\W+prefect|prefect[\W_]+(api|profiles)", re.I)


def prefect_is_configured() -> bool:
    if _API_URL in os.environ:
        return bool(os.environ[_API_URL])
    profiles = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser() / "profiles.toml"
    texts = [*os.environ, *map(_text, (Path(".env"), Path("pyproject.toml"), profiles))]
    mentioned = _text(Path("prefect.toml")) or any(map(_MENTION.search, texts))
    return bool(mentioned and read_settings().api.url)


def read_settings() -> "Settings":
    """Prefect's settings as the environment and the files give them now."""
    try:
        from prefect.settings import Settings

        return Settings()
    except (ValueError, OSError) as error:
        # Pydantic's note in brackets repeats the value, which may be a password.
        lines = str(error).partition(" [type=")[0].splitlines()[:3]
        cause = " ".join(map(str.strip, lines))
        raise OpdiffError(
            f"Prefect cannot read its settings: {cause}. Look at the PREFECT_ variables, .env, "
            "prefect.toml, pyproject.toml and the active profile."
        ) from None


def own_folder() -> Path:
    """Where opdiff keeps its own files under Prefect's home."""
    from prefect.settings import get_current_settings

    return get_current_settings().home.absolute() / "opdiff"


def _text(path: Path) -> str:
    try:
        # Reading a named pipe could block for ever.
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    except OSError:
        return ""


def client_settings(address: str) -> dict[str, str]:
    """The variables that send Prefect's requests to a server on loopback, past any proxy."""
    others = os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
    bypass = ",".join(filter(None, [others, "127.0.0.1"]))
    return {"PREFECT_API_URL": f"{address}/api", "NO_PROXY": bypass, "no_proxy": bypass}
