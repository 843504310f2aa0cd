"""An engine as the rest of the program sees it: lanes that convert and run, and outlive crashes."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ..arrays import Value, Values
from ..errors import CannotCheck
from .spec import EngineSpec
from .worker import START_SECONDS, Limit, Traits, Worker

T = TypeVar("T")
_handles = itertools.count()


class Held(Mapping[str, Value]):
    """Results that stay in their worker. Only what is looked up is copied out."""

    def __init__(self, worker: Worker, handle: int, names: Sequence[str]) -> None:
        self._worker, self._handle, self._names = worker, handle, dict.fromkeys(names)
        self._deaths = worker.deaths
        weakref.finalize(self, worker.released.append, handle)

    @property
    def lost(self) -> bool:
        return not self._worker.alive or self._worker.deaths > self._deaths

    def __getitem__(self, name: str) -> Value:
        if name not in self._names:
            raise KeyError(name)
        return self._worker.call("fetch", self._handle, name, limit=lambda: START_SECONDS)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Lane:
    """One worker at a time, replaced when it dies. Calls raise `EngineFailed` or `CannotExchange`."""

    def __init__(self, runner: Runner, *, independent: bool = True) -> None:
        self._runner, self._independent = runner, independent
        self._worker: Worker | None = None
        self._lock = threading.Lock()
        self.seconds = 0.0  # what the last run took

    @property
    def worker(self) -> Worker:
        with self._lock:
            if self._worker is None or not self._worker.alive:
                self.stop()
                self._worker = self._runner.workshop.start_worker(self._runner.spec, independent=self._independent)
            return self._worker

    def start(self) -> Worker:
        """Without waiting, so that the engine's import overlaps other work."""
        return self.worker

    def convert(self, model: Path, folder: Path, limit: Limit, switch: Mapping[str, str] | None = None) -> Path:
        return Path(self.worker.call("convert", str(model.absolute()), str(folder), dict(switch or {}), limit=limit))

    def switches(self, op_types: Sequence[str]) -> dict[str, dict[str, str]]:
        return dict(self.worker.call("switches", list(op_types), limit=lambda: START_SECONDS))

    def run(self, program: Path, feeds: Values, outputs: Sequence[str], limit: Limit) -> Values:
        results, self.seconds = self.worker.call("run", str(program), dict(feeds), list(outputs), limit=limit)
        return dict(results)

    def hold(self, program: Path, feeds: Values, outputs: Sequence[str], limit: Limit) -> Held:
        worker, handle = self.worker, next(_handles)
        return Held(worker, handle, worker.call("hold", handle, str(program), dict(feeds), list(outputs), limit=limit))

    def tensors(self, program: Path, limit: Limit) -> frozenset[str] | None:
        names = self.worker.call("tensors", str(program), limit=limit)
        return None if names is None else frozenset(names)

    def renew(self) -> None:
        """From here on, a process that has run nothing else."""
        worker = self._worker
        if worker and not (worker.alive and worker.call("renew", limit=lambda: START_SECONDS)):
            worker.stop()

    def stir(self) -> None:
        """Lay the worker's heap out anew, so that repeats of a stray access do not all meet the same bytes."""
        self.worker.call("stir", limit=lambda: START_SECONDS)

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()


class Runner:
    """`whole` runs the model under test and holds its tensors; `cuts` takes the probes, which often crash."""

    def __init__(self, spec: EngineSpec, workshop: Workshop) -> None:
        self.spec, self.workshop = spec, workshop
        self.whole, self.cuts = Lane(self, independent=False), Lane(self)
        self._traits: Traits | None = None

    @property
    def traits(self) -> Traits:
        self._traits = self._traits or self.whole.worker.traits
        return self._traits

    @contextlib.contextmanager
    def fresh(self) -> Iterator[Lane]:
        """A process that shares nothing with any other, not even where its libraries lie in memory."""
        lane = Lane(self)
        try:
            yield lane
        finally:
            lane.stop()


class Workshop:
    """Owns the scratch folder, the workers and the threads that wait on them. Closing leaves none behind."""

    def __init__(self, chatter: Callable[[str], None] | None = None) -> None:
        self._chatter = chatter
        try:
            self._root = Path(tempfile.mkdtemp(prefix="bisect-debug-"))
        except OSError as error:
            raise CannotCheck(f"No scratch folder can be made ({error}). Set TMPDIR to a disk with room.") from None
        self._numbers = itertools.count()
        self._runners: dict[tuple[EngineSpec, str], Runner] = {}
        self._workers: list[Worker] = []
        self._folders: list[Path] = []
        self._pending: list[Future[Any]] = []
        self._threads = ThreadPoolExecutor(16)
        self._lock = threading.Lock()
        self._closed = False

    def runner(self, spec: EngineSpec, role: str = "reference") -> Runner:
        """The target never shares a process with the reference, even where they are the same engine."""
        return self._runners.setdefault((spec, role), Runner(spec, self))

    def folder(self) -> Path:
        """Empty and private: two conversions in one folder corrupt each other."""
        self._folders.append(folder := self._new_folder())
        return folder

    def submit(self, work: Callable[..., T], *arguments: Any) -> Future[T]:
        self._pending.append(future := self._threads.submit(work, *arguments))
        return future

    def start_worker(self, spec: EngineSpec, *, independent: bool) -> Worker:
        with self._lock:
            if self._closed:
                raise CannotCheck("The run was stopped.")
            self._workers.append(worker := Worker(spec, self._new_folder(), self._chatter, independent=independent))
            return worker

    def tidy(self, *, retire: bool) -> None:
        """Make ready for another model, with clean processes for the target. `retire` ends all the others too."""
        if retire:
            self.kill()
        while self._pending:
            self._pending.pop().exception()
        for (_, role), runner in self._runners.items():
            for lane in (runner.whole, runner.cuts) if role == "target" and not retire else ():
                with contextlib.suppress(CannotCheck):
                    lane.renew()
        while self._folders:
            shutil.rmtree(self._folders.pop(), ignore_errors=True)
        for worker in [worker for worker in self._workers if retire or not worker.alive]:
            worker.stop()
            self._workers.remove(worker)
            shutil.rmtree(worker.folder, ignore_errors=True)

    def kill(self) -> None:
        for worker in self._workers:
            worker.kill()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.stop()
        shutil.rmtree(self._root, ignore_errors=True)

    def _new_folder(self) -> Path:
        folder = self._root / str(next(self._numbers))
        folder.mkdir()
        return folder
