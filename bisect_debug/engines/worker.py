"""The parent's side of one worker process: calls with a time limit, and what became of them."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import CannotCheck
from ..records import Failure
from . import process
from .base import CannotExchange
from .messages import essential
from .serve import LOG
from .spec import EngineSpec

START_SECONDS = 120.0
NEARLY_FULL = 1 << 20
Limit = Callable[[], float]  # asked again while waiting: a conversion starts before the model's size is known


class EngineFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message or failure.signal or f"it fails to {failure.stage}")
        self.failure = failure


@dataclass(frozen=True)
class Traits:
    """See `Engine`."""

    description: str
    faithful: bool
    patchable: bool
    rounding: float


class Worker:
    """Starts at once and without waiting, so that the engine's import overlaps other work."""

    def __init__(
        self, spec: EngineSpec, folder: Path, chatter: Callable[[str], None] | None, *, independent: bool
    ) -> None:
        self.spec, self.folder, self.chatter = spec, folder, chatter
        self.released: list[int] = []
        self.deaths = 0  # a worker may replace itself after a crash, and what it held is then gone
        self._lock = threading.RLock()
        self._traits: Traits | None = None
        self._problem = ""
        self._killed = False
        self._process = process.start(spec.python, folder, independent=independent)
        path = [] if spec.python else [os.path.abspath(entry) for entry in sys.path]
        with contextlib.suppress(OSError):  # `traits` reports a worker that died at once
            self._send("start", (spec.adapter, dict(spec.options), path), START_SECONDS)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def traits(self) -> Traits:
        if self._traits:
            return self._traits
        with self._lock:
            if self._traits is None and not self._problem:
                try:
                    self._traits = Traits(*self._exchange("start", None, lambda: START_SECONDS))
                except EngineFailed as error:
                    self._problem = f"The engine {self.spec.name} did not start: {error.failure.message}"
                except CannotCheck as error:
                    self._problem = str(error)
            if self._traits is None:
                raise CannotCheck(self._problem)
            return self._traits

    def call(self, method: str, *arguments: Any, limit: Limit) -> Any:
        with self._lock:
            _ = self.traits
            return self._exchange(method, arguments, limit)

    def stop(self) -> None:
        self.kill()
        self._process.wait()
        with self._lock:
            for pipe in (self._process.stdin, self._process.stdout):
                with contextlib.suppress(OSError):
                    assert pipe
                    pipe.close()

    def kill(self) -> None:
        """The whole session, even if its leader has gone. Only once, since the number may be given out again."""
        if not self._killed:
            self._killed = True
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    subprocess.run(["taskkill", "/F", "/T", "/PID", str(self._process.pid)], capture_output=True)
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)

    def _send(self, method: str, arguments: tuple[Any, ...], limit: float) -> None:
        assert self._process.stdin
        released = [self.released.pop() for _ in range(len(self.released))]
        pickle.dump((method, arguments, released, limit), self._process.stdin, protocol=5)
        self._process.stdin.flush()

    def _exchange(self, method: str, arguments: tuple[Any, ...] | None, limit: Limit) -> Any:
        assert self._process.stdout
        done, late = threading.Event(), threading.Event()
        threading.Thread(target=self._watch, args=(limit, done, late), daemon=True).start()
        try:
            if arguments is not None:
                self._send(method, arguments, limit())
            status, payload = pickle.load(self._process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self._process.wait()  # if it lingers, the watcher ends it
            self.stop()
            status, payload = ("late", limit()) if late.is_set() else ("died", self._process.wait())
        except BaseException:  # interrupted, with half a message in the pipe
            self.stop()
            raise
        finally:
            done.set()
        self.deaths += status == "died" or method == "renew"
        printed = (self.folder / LOG).read_text("utf-8", "replace") if self.chatter or status != "done" else ""
        if self.chatter and printed:
            self.chatter(printed)
        if status == "done":
            return payload
        raise self._explain("convert" if method == "convert" else "run", status, payload, printed)

    def _watch(self, limit: Limit, done: threading.Event, late: threading.Event) -> None:
        start = time.monotonic()
        while not done.wait(0.1):
            if time.monotonic() - start > limit():
                late.set()
            if late.is_set() or not self.alive:  # a child of a killed worker would keep the pipe open
                self.kill()
                return

    def _explain(self, stage: str, status: str, payload: Any, printed: str) -> Exception:
        name, message = self.spec.name, essential(printed)
        if shutil.disk_usage(self.folder).free < NEARLY_FULL:
            return disk_full(self.folder)
        if status == "setup":
            return CannotCheck(payload)
        if status == "missing":
            where = self.spec.python or sys.executable
            return CannotCheck(f"The engine {name} cannot be imported ({payload}). Install it for {where}.")
        if status == "exchange":
            return CannotExchange(payload)
        if status == "unsupported":
            return EngineFailed(Failure("unsupported", stage, message, op_types=payload))
        if status == "refused":
            return EngineFailed(Failure("crash", payload, message))
        if status == "raised":
            return EngineFailed(Failure("crash", stage, essential(payload)))
        if status == "late":
            return EngineFailed(Failure("timeout", stage, f"no answer within {payload:.0f} s"))
        death = signal.Signals(-payload).name if -payload in set(signal.Signals) else f"exit status {payload}"
        if death in ("SIGKILL", "SIGTERM", "SIGINT"):  # from outside, so no fault of the engine's
            return CannotCheck(
                f"The {name} worker was killed by {death}, perhaps for lack of memory. Try smaller inputs."
            )
        return EngineFailed(Failure("crash", stage, message, signal=death))


def disk_full(folder: Path) -> CannotCheck:
    return CannotCheck(f"The disk that holds {folder} is full. Free some space, or set TMPDIR to another disk.")
