"""Running jobs through an executor. One model's trouble never stops the others."""

from __future__ import annotations

import multiprocessing
import multiprocessing.util
import os
import shutil
import signal
import sys
import tempfile
import threading
import types
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    as_completed,
    wait,
)
from contextlib import contextmanager
from multiprocessing.context import SpawnContext, SpawnProcess
from multiprocessing.process import BaseProcess

from ..engines.workers.process import holding_back
from ..engines.workers.workspace import Workspace
from ..errors import CannotCheck
from ..records import Report
from ..run import frame
from .zoo import Job

WINDOWS_PROCESSES = 61  # the most that a pool can wait for there
_workspace: Workspace | None = None  # in a process of our own pool, which keeps its engines from model to model


def check_model(job: Job) -> Report:
    report = frame.run(job.path, job.options, search=True, workspace=_workspace)
    if _workspace:
        _workspace.tidy(retire=report.verdict == "error")
    return report


def on_executor(jobs: Sequence[Job], executor: Executor) -> Generator[tuple[Job, Report]]:
    futures = {executor.submit(check_model, job): job for job in jobs}
    try:
        for future in as_completed(futures):
            yield futures[future], _result(futures[future], future)
    finally:
        for future in futures:
            future.cancel()


def on_local_processes(jobs: Sequence[Job], count: int) -> Generator[tuple[Job, Report]]:
    """A pool dies with any one of its processes. The jobs that it had are then tried again, each alone."""
    waiting = deque(sorted(jobs, key=lambda job: -job.model_bytes))
    while waiting:
        running: dict[Future[Report], Job] = {}
        with _pool(min(count, len(waiting))) as pool:
            try:
                while waiting or running:
                    while waiting and len(running) <= count:
                        future = pool.submit(check_model, waiting[0])
                        running[future] = waiting.popleft()
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        if isinstance(error := future.exception(), BrokenExecutor):
                            raise error
                        job = running.pop(future)
                        yield job, _result(job, future)
            except BrokenExecutor:
                pass
        for job in running.values():
            with _pool(1) as pool:
                yield from on_executor([job], pool)


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise CannotCheck("--dask needs Dask. Install this package with its [dask] extra.") from None
    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise CannotCheck(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def _result(job: Job, future: Future[Report]) -> Report:
    if error := future.exception():
        return Report("error", str(job.path), error=f"The process that checked it failed: {error!r}")
    return future.result()


@contextmanager
def _pool(count: int) -> Iterator[Executor]:
    """The processes' scratch folders lie in ours, so that one which is killed leaves nothing."""
    others = set(multiprocessing.active_children())
    count = min(count, WINDOWS_PROCESSES) if sys.platform == "win32" else count
    with (
        tempfile.TemporaryDirectory(prefix="bisect-debug-", ignore_cleanup_errors=True) as scratch,
        ProcessPoolExecutor(count, _Context(), _prepare, (scratch,)) as pool,
    ):
        try:
            yield pool
        except BaseException:
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()
            raise


class _Process(SpawnProcess):
    def start(self) -> None:
        """Without the caller's script, which it would otherwise run again, and deaf to Ctrl-C from the start."""
        script, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        try:
            with holding_back([signal.SIGINT]):
                super().start()
        finally:
            sys.modules["__main__"] = script


class _Context(SpawnContext):
    Process = _Process


def _prepare(scratch: str) -> None:
    global _workspace
    tempfile.tempdir = scratch
    _workspace = workspace = Workspace()
    multiprocessing.util.Finalize(None, workspace.close, exitpriority=0)

    def leave(*_: object) -> None:
        workspace.kill()
        os._exit(1)

    def leave_with(parent: BaseProcess) -> None:
        parent.join()  # returns only if it was killed, and so cannot clean up
        workspace.kill()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides, and half a search must not pass for a result
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), leave)
    threading.Thread(target=leave_with, args=[multiprocessing.parent_process()], daemon=True).start()
