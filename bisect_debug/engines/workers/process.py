"""Starting the process of a worker.

A new interpreter works everywhere. The command line also makes blank processes ahead of need: an interpreter before it
imports anything itself, and on Linux forks of itself once it has imported numpy and onnx, which each of them would
otherwise import again. That is a third of the time for a small model, so this module imports little.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

from . import heap

if TYPE_CHECKING:
    from ..spec import EngineSpec

LOG = "engine.log"
LAUNCH = str(Path(__file__).with_name("launch.py"))
MAX_DESCRIPTORS = 4096
PIPE_BYTES = 256 << 10  # tensors cross twice as fast as with the default
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",  # also unbuffers C's stdout, so that the last words before a crash are kept
}
# For a thread to hold while it imports. A fork inherits a module that is half imported, and waits for it for ever.
NO_FORK = threading.Lock()


class Process(Protocol):
    """The part of `subprocess.Popen` that a worker needs."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...

    def kill(self) -> None: ...


_interpreters: list[Process] = []
_forks: list[Process] = []


def start(spec: EngineSpec, folder: Path, *, under_test: bool) -> Process:
    """An engine `under_test` is never a fork.

    Its libraries lie elsewhere in memory than any other's, and its heap can be filled.
    """
    python, ours, blanks = spec.python, _variables(under_test), _interpreters if under_test else _forks
    environment = {**os.environ, **ours, "TMPDIR": str(folder)}
    with (folder / LOG).open("wb") as log:
        if not python and not spec.ssh:
            with contextlib.suppress(IndexError, OSError):  # there is none, or it has been killed
                blank = blanks.pop()
                assert blank.stdin
                blank.stdin.write(json.dumps([str(folder), environment]).encode() + b"\n")
                blank.stdin.flush()
                return blank
        if python:
            environment.pop("PYTHONPATH", None)
        if spec.ssh:
            from .remote import command

            return _opened(command(spec.ssh, python, ours), environment, log, folder)
        return _opened([python or sys.executable, LAUNCH], environment, log, folder)


def start_blank() -> None:
    """For the first engine under test."""
    with contextlib.suppress(OSError):  # it is tried again when it is needed, and explained then
        environment = {**os.environ, **_variables(under_test=True)}
        _interpreters.append(_opened([sys.executable, LAUNCH, "blank"], environment, subprocess.DEVNULL, None))


def fork_blank() -> None:
    """Only for the command line, whose other threads wait on pipes that a blank never touches, or hold `NO_FORK`."""
    if sys.platform == "linux":
        import numpy  # noqa: F401

        with NO_FORK, holding_back(STOP_SIGNALS), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
            _forks.append(_Fork())


@atexit.register
def stop_blanks() -> None:
    for blanks in (_interpreters, _forks):
        while blanks:
            (blank := blanks.pop()).kill()
            blank.wait()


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


def _variables(under_test: bool) -> dict[str, str]:
    return {**ENVIRONMENT, **({heap.TUNABLES: heap.tunables(0)} if under_test else {})}


def _opened(command: list[str], environment: dict[str, str], log: IO[bytes] | int, folder: Path | None) -> Process:
    """In a session of its own, so that Ctrl-C reaches only the parent and a kill reaches the worker's children."""
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        pipesize=PIPE_BYTES,
        cwd=folder,
        env=environment,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows has no sessions
    )


class _Fork:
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

    def poll(self, *, block: bool = False) -> int | None:
        with contextlib.suppress(ChildProcessError):  # another thread has just collected it
            if not self._status and (ended := os.waitpid(self.pid, 0 if block else os.WNOHANG))[0]:
                self._status.append(os.waitstatus_to_exitcode(ended[1]))
        return self._status[0] if self._status else None

    def wait(self) -> int:
        while (status := self.poll(block=True)) is None:
            pass
        return status

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)


def _become_worker(requests: int, replies: int) -> None:
    """Leaves the process as `start_blank` makes a new one."""
    import ctypes
    import io

    from . import serve

    os.setsid()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    os.dup2(requests, 0)
    os.dup2(replies, 1)
    os.closerange(3, MAX_DESCRIPTORS)  # the other workers' pipes, which would never close otherwise
    os.write(1, b"!")
    libc = ctypes.CDLL(None)
    libc.setbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None)
    sys.stdout = sys.stderr = io.TextIOWrapper(io.FileIO(2, "w", closefd=False), "utf-8", "replace", write_through=True)
    serve.main(is_blank=True)
