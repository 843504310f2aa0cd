"""Watching the calls to a worker for their time and memory."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable

from .limits import Allowance
from .process import NO_FORK

TICK = 0.1
BRIEF = 0.3  # a call this short cannot fill much memory, and measuring would slow it down
LONGEST_TICK = 0.5  # a longer one means that the job was paused, or the machine asleep
MACHINE_SHARE = 0.1  # with less of the machine's memory free than this, the system is about to kill something


class Call:
    """`passed` is time, memory or machine, if the worker was killed for that."""

    def __init__(self, allowed: Allowance) -> None:
        self.allowed, self.passed, self.peak = allowed, "", 0
        self.spent, self.last = 0.0, time.monotonic()


class Watch:
    """Calls `kill` when the worker passes a limit, or has gone, in the middle of a call."""

    def __init__(self, pid: int, alive: Callable[[], bool], kill: Callable[[], None]) -> None:
        self._pid, self._alive, self._kill = pid, alive, kill
        self._call: Call | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def begin(self, allowed: Allowance) -> Call:
        self._call = call = Call(allowed)
        return call

    def end(self) -> None:
        self._call = None

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(TICK):
            if (call := self._call) is None:
                continue
            tick, call.last = min(time.monotonic() - call.last, LONGEST_TICK), time.monotonic()
            limit = call.allowed()
            is_brief = call.spent + tick < min(BRIEF, limit.seconds)
            memory, paused, starving = (0, False, False) if is_brief else self._measure()
            call.spent, call.peak = call.spent + (0 if paused else tick), max(call.peak, memory)
            if self._call is not call:
                continue
            if call.spent > limit.seconds:
                call.passed = "time"
            elif memory > limit.memory or starving:
                call.passed = "memory" if memory > limit.memory else "machine"
            if call.passed or not self._alive():  # a child of a killed worker would keep the pipe open
                self._kill()

    def _measure(self) -> tuple[int, bool, bool]:
        """The memory of the worker and its children, whether one is stopped, and whether they starve the machine."""
        with NO_FORK:
            import psutil

        with contextlib.suppress(psutil.Error):
            leader = psutil.Process(self._pid)
            family, machine = [leader, *leader.children(recursive=True)], psutil.virtual_memory()
            memory, least = sum(member.memory_info().rss for member in family), MACHINE_SHARE * machine.total
            paused = any(member.status() == psutil.STATUS_STOPPED for member in family)
            return memory, paused, machine.available < least < memory / 2
        return 0, False, False
