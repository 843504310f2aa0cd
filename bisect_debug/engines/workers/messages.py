"""The part of an engine's output that explains a failure."""

import re

MAX_LINES, MAX_LINE = 6, 400
_SCRATCH = re.compile(r"\S*bisect-debug-\w+[/\\]\S*[/\\]")


def essential(printed: str, noise: str) -> str:
    """The last lines that are not routine, free of scratch paths so that equal failures read the same."""
    lines = (_SCRATCH.sub("", re.sub(noise, "", line[:MAX_LINE].strip())).strip() for line in printed.splitlines())
    return "\n".join(list(dict.fromkeys(filter(None, lines)))[-MAX_LINES:])
