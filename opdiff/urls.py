"""Take credentials out of URLs. Every URL that is shown or stored passes through here."""

import re
from urllib.parse import quote

HTTP = ("http://", "https://")
_LOGIN = re.compile(
    r"""(?<=://) (?:
        [^/?#\s:]* (?: :[^/\s]* )?
        # People also paste a password with a slash or a space, but a number here is a port.
        | [^/?#\s:\[]* : (?! \d+\b | : ) .*?
    ) @""",
    re.VERBOSE,
)
_QUERY = re.compile(
    r"""(?: (https?://[^?#\s]*) [?#]
        # In other schemes a question mark may belong to a glob, so only `?name=` starts a query.
        | (://(?:(?!://).)*?) \? [^/?=\s]+ =
    )
    # It may hold spaces up to its last parameter. The punctuation after it stays.
    (?: (?:(?!://).)* & )? \S*? (?= [.,:;'")\]]* (?:\s|$) )""",
    re.VERBOSE | re.IGNORECASE,
)


def without_credentials(text: str) -> str:
    """A URL or a message, with the user, password and query of every URL in it left out."""
    return _QUERY.sub(r"\1\2", _LOGIN.sub("", text))


def split_query(url: str) -> tuple[str, str]:
    """A URL with its login escaped, so that any parser reads it right, and its HTTP `?query`."""
    if login := _LOGIN.match(url, url.find("://") + 3):
        escaped = quote(login[0][:-1], safe=":%", errors="surrogateescape")
        url = f"{url[: login.start()]}{escaped}@{url[login.end() :]}"
    if not url.startswith(HTTP):
        return url, ""
    place, mark, query = url.partition("#")[0].partition("?")
    return place, mark + query
