"""A status line while the engines work, only where someone is watching."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ..report.words import inert

if TYPE_CHECKING:
    from rich.status import Status


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    with ExitStack() as stack:
        shown: list[Status] = []

        def update(text: str) -> None:
            if not sys.stderr.isatty():
                return
            # Imported at the first update, by when the engines have been started.
            from rich.console import Console
            from rich.text import Text

            if not shown:
                shown.append(stack.enter_context(Console(stderr=True).status("")))
            shown[0].update(Text(inert(text)))

        yield update


def chatter(text: str) -> None:
    sys.stderr.write("".join(f"{inert(line)}\n" for line in text.splitlines()))
