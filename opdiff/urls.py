"""Takes credentials out of URLs. Every URL that is shown or stored passes through here."""

import re

_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*://)(?:[^/\s]*@)?(?P<place>[^?#\s'\"]*)(?:[?#][^\s'\"]*)?", re.I
)


def without_credentials(text: str) -> str:
    """The text, with the user, password and query of every URL in it left out."""
    return _URL.sub(r"\g<scheme>\g<place>", text)
