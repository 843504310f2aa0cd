"""The owner of a run's scratch folder, its workers and the threads that wait on them."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ...errors import CannotCheck
from ..spec import EngineSpec
from .connection import Connection, Traits
from .scratch import Scratch
from .worker import Worker

T = TypeVar("T")


class Workers:
    """Those of one engine. `main` runs whole models and holds their tensors; `spare` takes cuts, which often crash."""

    def __init__(self, spec: EngineSpec, workspace: Workspace, under_test: bool) -> None:
        self.spec, self._workspace, self._under_test = spec, workspace, under_test
        self.notes: dict[str, None] = {}
        self.main, self.spare = self._worker(spec), self._worker(spec)
        self._traits: Traits | None = None

    @property
    def traits(self) -> Traits:
        self._traits = self._traits or self.main.traits
        return self._traits

    @contextlib.contextmanager
    def fresh(self) -> Iterator[Worker]:
        """For an engine under test it shares nothing with any other, not even where its libraries lie in memory."""
        worker = self._worker(self.spec)
        try:
            yield worker
        finally:
            worker.close()

    def _worker(self, spec: EngineSpec) -> Worker:
        workspace, kind = self._workspace, Worker
        if spec.ssh:
            from .mirror import RemoteWorker

            kind = RemoteWorker
        converter = self._worker(spec.converter) if spec.converter else None
        return kind(lambda: workspace.connect(spec, self._under_test), workspace.scratch, self.notes, converter)


class Workspace:
    """Closing it leaves no file, process or thread behind."""

    def __init__(self, chatter: Callable[[str], None] | None = None) -> None:
        self._chatter = chatter
        try:
            self._root = Path(tempfile.mkdtemp(prefix="bisect-debug-"))
        except OSError as error:
            raise CannotCheck(f"No scratch folder can be made ({error}). Set TMPDIR to a disk with room.") from None
        self._numbers = itertools.count()
        self._workers: dict[tuple[EngineSpec, bool], Workers] = {}
        self._connections: list[Connection] = []
        self._folders: list[Path] = []
        self._pending: list[Future[Any]] = []
        self._threads = ThreadPoolExecutor(16)
        self._lock = threading.Lock()
        self._closed = False

    def workers(self, spec: EngineSpec, *, under_test: bool = False) -> Workers:
        """The target never shares a process with the reference, even where they are the same engine."""
        return self._workers.setdefault((spec, under_test), Workers(spec, self, under_test))

    def folder(self) -> Path:
        """Empty and private. It lasts until the next model."""
        self._folders.append(folder := self._new_folder())
        return folder

    def scratch(self) -> Scratch:
        return Scratch(self.folder())

    def submit(self, work: Callable[..., T], *arguments: Any) -> Future[T]:
        future = self._threads.submit(work, *arguments)
        with self._lock:
            self._pending = [*(other for other in self._pending if not other.done()), future]
        return future

    def connect(self, spec: EngineSpec, under_test: bool) -> Connection:
        with self._lock:
            if self._closed:
                raise CannotCheck("The run was stopped.")
            self._connections.append(Connection(spec, self._new_folder(), self._chatter, under_test=under_test))
            return self._connections[-1]

    def tidy(self, *, retire: bool) -> None:
        """Make ready for another model, with clean processes for the target. `retire` ends all the others too."""
        if retire:
            self.kill()
        while self._pending:
            self._pending.pop().exception()
        for (_, under_test), workers in self._workers.items():
            workers.notes.clear()
            for worker in (workers.main, workers.spare) if under_test and not retire else ():
                with contextlib.suppress(CannotCheck):
                    worker.renew()
        while self._folders:
            shutil.rmtree(self._folders.pop(), ignore_errors=True)
        for connection in [item for item in self._connections if retire or not item.alive]:
            connection.stop()
            self._connections.remove(connection)
            shutil.rmtree(connection.folder, ignore_errors=True)

    def kill(self) -> None:
        for connection in self._connections:
            connection.kill()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.kill()
        self._threads.shutdown(cancel_futures=True)
        for connection in self._connections:
            connection.stop()
        shutil.rmtree(self._root, ignore_errors=True)

    def _new_folder(self) -> Path:
        folder = self._root / str(next(self._numbers))
        folder.mkdir()
        return folder
