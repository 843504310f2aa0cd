"""The one exception that reaches a user."""

import difflib
from collections.abc import Iterable


class CannotCheck(Exception):
    """Nothing can be said about the model. The message gives the cause and the next step."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence with the names closest to a misspelt one, or nothing."""
    names = list(known)
    containing = [name for name in names if word.lower() in name.lower()]
    close = difflib.get_close_matches(word, names, n=3) or containing[:3]
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
