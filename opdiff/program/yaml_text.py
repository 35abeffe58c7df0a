"""Read YAML, with errors that name the line."""

import functools
from pathlib import Path

from opdiff.errors import OpdiffError


# A config is read for images and for its dictionary, whose many thousand lines take long to parse.
@functools.lru_cache(maxsize=1)
def parse_yaml(content: bytes, source: object, *, as_text: bool = False) -> object:
    """With ``as_text``, every value stays a string and every tag is ignored."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="base" if as_text else "safe", pure=True).load(content)
    except (YAMLError, ValueError, TypeError, RecursionError, AssertionError, LookupError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        where = f", line {mark.line + 1}," if mark else ""
        cause = problem or " ".join(str(error).split())[:200]
        raise OpdiffError(f"{source}{where} is not valid YAML in UTF-8: {cause}") from None


def read_yaml(path: Path, *, as_text: bool = False) -> object:
    try:
        return parse_yaml(path.read_bytes(), path, as_text=as_text)
    except OSError as error:
        raise OpdiffError(f"Cannot read the config {path}: {error.strerror}.") from None


def under(config: object, *keys: str) -> object:
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config
