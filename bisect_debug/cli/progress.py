"""Progress while the engines work: a status line in a terminal, and elsewhere a line now and then."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING

from ..report.words import inert

if TYPE_CHECKING:
    from rich.status import Status

Update = Callable[[str], None]
PIPED_SECONDS = 10.0


def status_line() -> AbstractContextManager[Update]:
    return _live() if sys.stderr.isatty() else _piped()


@contextmanager
def _live() -> Iterator[Update]:
    with ExitStack() as stack:
        shown: list[Status] = []

        def update(text: str) -> None:
            # Imported at the first update, by when the engines have been started.
            from rich.console import Console
            from rich.text import Text

            if not shown:
                shown.append(stack.enter_context(Console(stderr=True).status("")))
            shown[0].update(Text(inert(text)))

        yield update


@contextmanager
def _piped() -> Iterator[Update]:
    """From a thread, since one conversion can take minutes."""
    latest, done, began = ["starting"], threading.Event(), time.monotonic()

    def report() -> None:
        while not done.wait(PIPED_SECONDS):
            print(f"[{time.monotonic() - began:.0f} s] {inert(latest[0])}", file=sys.stderr, flush=True)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield lambda text: latest.__setitem__(0, text)
    finally:
        done.set()


def chatter(text: str) -> None:
    sys.stderr.write("".join(f"{inert(line)}\n" for line in text.splitlines()))
