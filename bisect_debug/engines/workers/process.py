"""Starting the process of a worker.

A new interpreter works everywhere. The command line on Linux also forks a few blank processes once it has
imported numpy and onnx, which each of them would otherwise import again: a third of the time for a small model.
"""

from __future__ import annotations

import atexit
import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Protocol

from ..spec import EngineSpec
from . import heap, remote, serve

MAX_DESCRIPTORS = 4096
PIPE_BYTES = 256 << 10  # tensors cross twice as fast as with the default
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",  # also unbuffers C's stdout, so that the last words before a crash are kept
}


class Process(Protocol):
    """The part of `subprocess.Popen` that a worker needs."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...


def start(spec: EngineSpec, folder: Path, *, under_test: bool) -> Process:
    """In a session of its own, so that Ctrl-C reaches only the parent and a kill reaches the worker's children.

    An engine `under_test` is never a fork: its libraries lie elsewhere in memory than any other's, and its heap can
    be filled.
    """
    python, ours = spec.python, {**ENVIRONMENT, **({heap.TUNABLES: heap.tunables(0)} if under_test else {})}
    environment = {**os.environ, **ours, "TMPDIR": str(folder)}
    with (folder / serve.LOG).open("wb") as log:
        if _blanks and not python and not spec.ssh and not under_test:
            with contextlib.suppress(OSError):  # it has been killed
                return _blanks.pop().begin(folder, environment)
        if python:
            environment.pop("PYTHONPATH", None)
        local = [python or sys.executable, str(Path(__file__).with_name("launch.py"))]
        return subprocess.Popen(
            remote.command(spec.ssh, python, ours) if spec.ssh else local,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pipesize=PIPE_BYTES,
            cwd=folder,
            env=environment,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows has no sessions
        )


def fork_blanks(count: int) -> None:
    """Only for the command line, whose threads do nothing but wait on pipes that a blank never touches."""
    if sys.platform == "linux":
        import numpy  # noqa: F401

        atexit.register(_stop_blanks)
        with holding_back(STOP_SIGNALS), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
            _blanks.extend(_Blank() for _ in range(count))


@contextlib.contextmanager
def holding_back(signals: Iterable[int]) -> Iterator[None]:
    """Delays these signals in this thread. A process that is started meanwhile begins with them blocked."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _stop_blanks() -> None:
    while _blanks:
        os.kill((blank := _blanks.pop()).pid, signal.SIGKILL)
        blank.wait()


class _Blank:
    def __init__(self) -> None:
        import fcntl

        (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
        for end in (our_input, our_output):
            fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self.pid, self._status = os.fork(), list[int]()
        if not self.pid:
            try:
                _become_worker(their_input, their_output)
            finally:
                os._exit(1)
        os.close(their_input)
        os.close(their_output)
        self.stdin: IO[bytes] | None = os.fdopen(our_output, "wb")
        self.stdout: IO[bytes] | None = os.fdopen(our_input, "rb")
        self.stdout.read(1)  # it has its own session from here on

    def begin(self, folder: Path, environment: dict[str, str]) -> _Blank:
        assert self.stdin and self.stdout
        self.stdin.write(json.dumps([str(folder), environment]).encode() + b"\n")
        self.stdin.flush()
        self.stdout.read(1)  # it has read that, and nothing past it
        return self

    def poll(self, *, block: bool = False) -> int | None:
        with contextlib.suppress(ChildProcessError):  # another thread has just collected it
            if not self._status and (ended := os.waitpid(self.pid, 0 if block else os.WNOHANG))[0]:
                self._status.append(os.waitstatus_to_exitcode(ended[1]))
        return self._status[0] if self._status else None

    def wait(self) -> int:
        while (status := self.poll(block=True)) is None:
            pass
        return status


_blanks: list[_Blank] = []


def _become_worker(requests: int, replies: int) -> None:
    """Leaves the process as `start` makes a new one."""
    import ctypes

    os.setsid()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    os.dup2(requests, 0)
    os.dup2(replies, 1)
    os.closerange(3, MAX_DESCRIPTORS)  # the other workers' pipes, which would never close otherwise
    os.write(1, b"!")
    folder, environment = json.loads(open(0, "rb", closefd=False).readline())  # noqa: SIM115
    os.write(1, b"!")
    os.chdir(folder)
    os.environ.update(environment)
    os.dup2(os.open(serve.LOG, os.O_WRONLY), 2)
    libc = ctypes.CDLL(None)
    libc.setbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None)
    sys.stdout = sys.stderr = io.TextIOWrapper(io.FileIO(2, "w", closefd=False), "utf-8", "replace", write_through=True)
    serve.main()
