"""The program's side of one worker process: numbered calls within limits, and what became of them."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import CannotCheck
from ...records import Failure
from ..protocol import CannotExchange
from ..spec import EngineSpec
from . import process, resources, wire
from .limits import Allowance, Limit, routine
from .messages import essential
from .watch import Watch

CLEANUP_SECONDS = 10
LOST = (255, 126, 127)  # the status of ssh itself, and of a shell that cannot start the interpreter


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
    exact_ops: list[str]
    run_options: list[str]
    static_ways: dict[str, dict[str, str]]
    half: bool
    float32: dict[str, str]
    true_half: dict[str, str]
    can_cut: bool
    can_spare: bool
    cleanup: list[str]
    pace: float
    stages: dict[str, list[str]]
    passes: list[str]
    noise: str
    renewable: bool  # a clean process takes this one's place within milliseconds


class Connection:
    """Starts at once and without waiting, so that the engine's import overlaps other work."""

    def __init__(
        self, spec: EngineSpec, folder: Path, chatter: Callable[[str], None] | None, *, under_test: bool
    ) -> None:
        self.spec, self.folder, self.chatter = spec, folder, chatter
        self.released: list[int] = []
        self.replaced = 0  # how often a new process has taken over, which holds nothing of the old one's
        self.notes: list[str] = []  # the engine's, as of the last call
        self.peak = 0  # bytes of memory, as far as seen in the last call
        self._numbers = itertools.count(2)
        self._lock = threading.RLock()
        self._traits: Traits | None = None
        self._problem = ""
        self._killed = self._is_clean = False
        self._process = process.start(spec, folder, under_test=under_test)
        self._watch = Watch(self._process.pid, lambda: self._process.poll() is None, self.kill)
        self.mirrored: dict[object, str] = {}  # the folders on another machine that hold copies of files
        path = [] if spec.python or spec.ssh else [os.path.abspath(entry) for entry in sys.path]
        with contextlib.suppress(OSError):  # `traits` reports a worker that died at once
            assert self._process.stdin
            if spec.ssh:
                from .remote import package

                self._process.stdin.write(package(spec.adapter))
            start = ["start", [spec.adapter, dict(spec.options), path], [], routine().seconds, 0]
            wire.write(self._process.stdin, wire.encode(1, start))

    @property
    def alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    @property
    def traits(self) -> Traits:
        if self._traits:
            return self._traits
        with self._lock:
            if self._traits is None and not self._problem:
                try:
                    self._traits = Traits(**self._exchange(1, [], routine, "run"))
                except EngineFailed as error:
                    self._problem = f"The engine {self.spec.name} did not start: {error}"
                except CannotCheck as error:
                    self._problem = str(error)
            if self._traits is None:
                raise CannotCheck(self._problem)
            return self._traits

    def call(self, method: str, *arguments: Any, allowed: Allowance = routine, fill: int = 0) -> Any:
        with self._lock:
            _, number = self.traits, next(self._numbers)
            released = [self.released.pop() for _ in range(len(self.released))]
            request = wire.encode(number, [method, arguments, released, allowed().seconds, fill])
            self.replaced += method == "renew"
            return self._exchange(number, request, allowed, "convert" if method == "convert" else "run")

    def stop(self) -> None:
        self.kill()
        self._process.wait()
        with self._lock:
            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()
        cleanup, self._is_clean = self._traits.cleanup if self._traits and not self._is_clean else [], True
        if cleanup and not self.spec.ssh:  # a command from another machine is never run here
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(cleanup, capture_output=True, timeout=CLEANUP_SECONDS)

    def kill(self) -> None:
        """The whole session, even if its leader has gone. Only once, since the number may be given out again."""
        if not self._killed:
            self._killed = True
            self._watch.close()
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    subprocess.run(["taskkill", "/F", "/T", "/PID", str(self._process.pid)], capture_output=True)
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)

    def _exchange(self, number: int, request: list[Any], allowed: Allowance, stage: str) -> Any:
        assert self._process.stdin and self._process.stdout
        watched, reply = self._watch.begin(allowed), None
        try:
            wire.write(self._process.stdin, request)
            while (message := wire.read(self._process.stdout)).number == wire.UNASKED:
                self.replaced += 1  # it died between two calls, which says nothing about this one
            if message.number != number:
                raise CannotCheck(f"The {self.spec.name} worker answered another request than the one it was sent.")
            reply = message
        except (EOFError, OSError, ValueError):
            self._process.wait()  # if it lingers, the watch ends it
            self.stop()
        except BaseException:  # interrupted, with half a message in the pipe
            self.stop()
            raise
        finally:
            self._watch.end()
        ended = watched.passed or "died", 0 if reply else self._process.wait(), list[str](), ""
        status, payload, self.notes, afar = reply.content() if reply else ended
        self.peak = watched.peak
        self.replaced += status == "died"
        printed = afar or (
            (self.folder / process.LOG).read_text("utf-8", "replace") if self.chatter or status != "done" else ""
        )
        if self.chatter and printed:
            self.chatter(printed)
        if status == "done":
            return payload
        resources.require_room(self.folder)
        raise self._explain(stage, status, payload, printed, allowed())

    def _explain(self, stage: str, status: str, payload: Any, printed: str, limit: Limit) -> Exception:
        name = self.spec.name
        message = essential(payload if status == "raised" else printed, self._traits.noise if self._traits else "")
        if status in ("setup", "machine"):
            return CannotCheck(payload if status == "setup" else resources.OUT_OF_MEMORY)
        if status == "missing":
            where = self.spec.python or (f"python3 on {self.spec.ssh}" if self.spec.ssh else sys.executable)
            return CannotCheck(f"The engine {name} cannot be imported ({payload}). Install it for {where}.")
        if status == "exchange":
            return CannotExchange(payload)
        if status == "unsupported":
            return EngineFailed(Failure("unsupported", stage, message, op_types=tuple(payload)))
        if status in ("time", "memory"):
            amount = f"{limit.seconds:.3g} s" if status == "time" else f"{limit.memory / 2**30:.1f} GiB of memory"
            return EngineFailed(Failure("timeout", stage, f"no answer within {amount}"))
        death = resources.cause_of_death(payload) if status == "died" else ""
        if status == "died" and self.spec.ssh and payload in LOST:
            return CannotCheck(
                f"{self.spec.ssh} cannot be reached, or has no {self.spec.python or 'python3'} ({message}). "
                f"`ssh {self.spec.ssh}` has to work without asking for a password."
            )
        if death == "SIGXFSZ":
            return CannotCheck(resources.FILE_TOO_LARGE)
        if death in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGXCPU"):  # from outside, so not the engine's doing
            return CannotCheck(f"The {name} worker was killed by {death}, perhaps for lack of memory or by a ulimit.")
        if min(map(resources.soft_limit, ("RLIMIT_AS", "RLIMIT_DATA"))) < limit.memory < math.inf:
            return CannotCheck(
                f"{name} fails ({death or message}), perhaps only because a ulimit gives it less memory than the "
                f"{limit.memory / 2**30:.1f} GiB that it may take. Raise that limit."
            )
        return EngineFailed(Failure("crash", payload if status == "refused" else stage, message, signal=death))
