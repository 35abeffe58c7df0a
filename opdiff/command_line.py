"""Write the commands that opdiff prints, so that the user's shell reads each word as text."""

import re
import shlex
import sys
from collections.abc import Iterable

_PLAIN = re.compile(r"[\w+=:./\\-]+")
# cmd or PowerShell reads these even between double quotes. PowerShell has curly quotes too.
_NOT_IN_DOUBLE_QUOTES = re.compile(r'[$`%!"\u201c-\u201e\r\n]|\\$|^$')
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(quote_for_windows if sys.platform == "win32" else shlex.quote, words))


def quote_for_windows(word: str) -> str:
    """For both cmd and PowerShell where they have a form in common, and else for PowerShell."""
    if _PLAIN.fullmatch(word):
        return word
    if _NOT_IN_DOUBLE_QUOTES.search(word):
        return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'
