"""Watching one call to a worker for its time and memory."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable

from .limits import Allowance

TICK = 0.1
LONGEST_TICK = 0.5  # a longer one means that the job was paused, or the machine asleep
MACHINE_SHARE = 0.1  # with less of the machine's memory free than this, the system is about to kill something


class Watch:
    """Calls `kill` when the worker passes a limit or has gone. `passed` then is time, memory or machine."""

    def __init__(self, pid: int, allowed: Allowance, alive: Callable[[], bool], kill: Callable[[], None]) -> None:
        self.passed, self.peak = "", 0
        self._pid, self._allowed, self._alive, self._kill = pid, allowed, alive, kill
        self._done = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def end(self) -> None:
        self._done.set()

    def _watch(self) -> None:
        spent, last = 0.0, time.monotonic()
        while not self._done.wait(TICK):
            tick, last = min(time.monotonic() - last, LONGEST_TICK), time.monotonic()
            memory, paused, starving = self._measure()
            spent, self.peak, limit = spent + (0 if paused else tick), max(self.peak, memory), self._allowed()
            if self._done.is_set():
                return
            if spent > limit.seconds or memory > limit.memory or starving:
                self.passed = "time" if spent > limit.seconds else "memory" if memory > limit.memory else "machine"
            if self.passed or not self._alive():  # a child of a killed worker would keep the pipe open
                self._kill()
                return

    def _measure(self) -> tuple[int, bool, bool]:
        """The memory of the worker and its children, whether one is stopped, and whether they starve the machine."""
        import psutil

        with contextlib.suppress(psutil.Error):
            leader = psutil.Process(self._pid)
            family, machine = [leader, *leader.children(recursive=True)], psutil.virtual_memory()
            memory, least = sum(member.memory_info().rss for member in family), MACHINE_SHARE * machine.total
            paused = any(member.status() == psutil.STATUS_STOPPED for member in family)
            return memory, paused, machine.available < least < memory / 2
        return 0, False, False
