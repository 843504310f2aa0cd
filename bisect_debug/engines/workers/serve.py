"""The worker's side: load one adapter, and answer requests until the pipe closes."""

from __future__ import annotations

import contextlib
import dataclasses
import faulthandler
import gc
import importlib
import json
import math
import mmap
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from ...arrays import Value, Values, is_float
from ...errors import CannotCheck
from ..protocol import CannotExchange, Engine, Loaded, Refused, Unsupported
from . import heap, resources, wire
from .process import LOG

AFAR = "BISECT_DEBUG_FOLDER"  # the worker's own, if it runs on another machine
LOADED_SIZE = 3  # times its files: about what loading a converted model takes
IDLE, IN_TRANSFER = 0, -1  # what a worker is doing, if it is not at work on a numbered request
# Long enough that the parent's own limit always comes first. It ends a hung worker whose parent was killed.
ORPHAN_FACTOR, ORPHAN_SECONDS = 4, 600


class Server:
    """Each public method is a request."""

    def __init__(self) -> None:
        self.home = Path.cwd()
        self.held: dict[int, tuple[Engine, Values]] = {}
        self.kept: dict[tuple[object, ...], Loaded] = {}
        self.engines: dict[tuple[tuple[str, str], ...], Engine] = {}  # by the options that differ from the user's
        self.supervised = False
        # Shared with the supervisor: what this process is doing, and whether it has been asked to leave.
        self.doing = memoryview(mmap.mmap(-1, 16)).cast("q")
        self.lifeline = -1  # a pipe whose closing wakes the supervisor

    def start(self, adapter: str, options: dict[str, str], path: list[str]) -> dict[str, Any]:
        sys.path.extend(entry for entry in path if entry not in sys.path)
        module, _, name = adapter.partition(":")
        self.engines[()] = engine = getattr(importlib.import_module(module), name)(options, self._printed)
        self.supervised = engine.forkable and sys.platform == "linux"
        gc.freeze()
        gc.enable()
        return {
            "description": engine.describe(),
            "faithful": bool(engine.faithful),
            "patchable": bool(engine.patchable),
            "rounding": float(engine.rounding),
            "exact_ops": sorted(engine.exact_ops),
            "run_options": list(engine.run_options),
            "static_ways": {name: dict(options) for name, options in engine.static_ways.items()},
            "half": bool(engine.half),
            "float32": dict(engine.float32),
            "true_half": dict(engine.true_half),
            "can_cut": bool(engine.can_cut),
            "can_spare": bool(engine.can_spare),
            "cleanup": list(engine.cleanup),
            "pace": resources.pace(),
            "stages": {key: list(names) for key, names in engine.stages.items()},
            "passes": list(engine.passes),
            "noise": engine.noise,
            "renewable": self.supervised,
        }

    def convert(self, model: str, folder: str, variant: dict[str, str], whole: bool) -> str:
        engine, private = self._engine(variant), self._enter(folder)
        try:
            program = engine.convert(self.home / model, private)
        finally:
            resources.require_room(private)
        if whole:
            engine.verify(Path(program))
            heap.give_back(LOADED_SIZE * sum(file.stat().st_size for file in private.iterdir()))
        return str(program)

    def run(self, program: dict[str, Any], feeds: Values, outputs: Sequence[str], keep: bool) -> tuple[Values, float]:
        """With `keep` the model stays loaded, and the next call runs it if it asks for the same."""
        is_stateless = keep and self._engine(program["variant"]).faithful
        loaded = self._loaded(program, feeds, outputs, beside=is_stateless)
        start = time.perf_counter()
        if is_stateless:  # also if it rejects these feeds
            self.kept[_key(program, feeds, outputs)] = loaded
        results = dict(loaded(feeds))
        if keep:
            self.kept[_key(program, feeds, outputs)] = loaded
        return results, time.perf_counter() - start

    def hold(self, handle: int, program: dict[str, Any], feeds: Values, outputs: Sequence[str]) -> list[str]:
        results = self._loaded(program, feeds, outputs)(feeds)
        self.held[handle] = self._engine(program["variant"]), results
        return list(results)

    def fetch(self, handle: int, name: str) -> tuple[Value, Any]:
        if handle not in self.held:
            raise Refused("run")  # this process has replaced the one that held it
        engine, results = self.held[handle]
        return results[name], engine.layouts.get(name)

    def tensors(self, location: str) -> list[str] | None:
        names = self.engines[()].tensors(self.home / location)
        return None if names is None else list(names)

    def switches(self, op_types: Sequence[str]) -> dict[str, dict[str, str]]:
        return {command: dict(options) for command, options in self.engines[()].switches(op_types).items()}

    def without(self, passes: Sequence[str]) -> dict[str, dict[str, str]]:
        return {command: dict(options) for command, options in self.engines[()].without(passes).items()}

    def trace(self, model: str, folder: str, variant: dict[str, str]) -> dict[str, Any] | None:
        trace = self._engine(variant).trace(self.home / model, self._enter(folder))
        return dataclasses.asdict(trace) if trace else None

    def stage_of(self, printed: str) -> str:
        return self.engines[()].stage_of(printed)

    def script(self, feeds: Values, expected: Values) -> dict[str, Any] | None:
        script = self.engines[()].script(feeds, expected)
        return dataclasses.asdict(script) if script else None

    def sizes(self, handle: int) -> dict[str, float]:
        """The sum of magnitudes of each held tensor that can be read as numbers."""
        import numpy as np

        sizes, results = {}, self.held[handle][1]
        for name in results:
            with contextlib.suppress(Refused, CannotExchange, TypeError, ValueError):
                sizes[name] = float(np.abs(results[name]).sum(dtype=np.float64))
        return sizes

    def beyond(self, handle: int, bound: float) -> dict[str, float]:
        """The held float tensors that have an ordinary value beyond `bound`, with the largest."""
        from ...rule import ordinary

        floats = {name: value for name, value in self.held[handle][1].items() if is_float(value) and value.size}
        wide = {name: value for name, value in floats.items() if not -bound <= value.min() <= value.max() <= bound}
        sizes = {name: float(abs(value[ordinary(value) | (value > 0)]).max(initial=0)) for name, value in wide.items()}
        return {name: size for name, size in sizes.items() if bound < size < math.inf}

    def put(self, name: str, content: Value) -> None:
        """A file from another machine. `name` is relative to this worker's folder."""
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        content.tofile(path)

    def take(self, folder: str) -> dict[str, Value]:
        import numpy as np

        files = (file for file in (self.home / folder).rglob("*") if file.is_file())
        return {file.relative_to(self.home / folder).as_posix(): np.fromfile(file, np.uint8) for file in files}

    def drop(self, folder: str) -> None:
        shutil.rmtree(self.home / folder, ignore_errors=True)

    def execute(self, script: str, environment: dict[str, str]) -> tuple[int, str]:
        command, variables = [sys.executable, str(self.home / script)], {**os.environ, **environment}
        done = subprocess.run(command, capture_output=True, env=variables, text=True, errors="replace")
        return done.returncode, done.stdout + done.stderr

    def renew(self) -> None:
        """Leave. The supervisor answers, and puts a clean process in this one's place."""
        self.doing[1] = True
        os.close(self.lifeline)  # giving a large heap back takes longer than the supervisor need wait
        os._exit(0)

    def stir(self) -> None:
        self._ballast = heap.stirred()

    def _enter(self, folder: str) -> Path:
        (path := self.home / folder).mkdir(parents=True, exist_ok=True)
        os.chdir(path)
        return path

    def _engine(self, variant: dict[str, str]) -> Engine:
        key, plain = tuple(variant.items()), self.engines[()]
        if key not in self.engines:
            self.engines[key] = type(plain)({**plain.options, **variant}, self._printed)
        return self.engines[key]

    def _loaded(self, program: dict[str, Any], feeds: Values, outputs: Sequence[str], beside: bool = False) -> Loaded:
        """`beside` leaves the last model loaded too, so that two can take turns."""
        if loaded := self.kept.pop(_key(program, feeds, outputs), None):
            return loaded
        self.kept = dict(list(self.kept.items())[-1:] if beside else [])
        engine = self._engine(program["variant"])
        engine.layouts = program["layouts"]
        return engine.load(self.home / program["location"], feeds, outputs)

    def _printed(self) -> str:
        return (self.home / LOG).read_text("utf-8", "replace")


def _printed_afar() -> str:
    """The log, where the program cannot read it for itself."""
    return Path(os.environ[AFAR], LOG).read_text("utf-8", "replace") if AFAR in os.environ else ""


def _key(program: dict[str, Any], feeds: Values, outputs: Sequence[str]) -> tuple[object, ...]:
    return (program["number"], *program["variant"].items(), *feeds, None, *outputs)


def main(*, is_blank: bool) -> None:
    # Engines print to C's stdout and may read stdin, so the pipes move to descriptors of their own.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if is_blank:
        _settle(requests)
    os.dup2(2, 1)
    resources.prepare()
    heap.keep_freed_memory()
    server, forked = Server(), False
    doing = server.doing
    while True:
        if forked:  # wait without reading: if this process dies meanwhile, the next finds the whole request
            select.select([requests], [], [])
        doing[0] = IN_TRANSFER
        try:
            request = wire.read(requests)
        except EOFError:
            os._exit(0)
        doing[0] = request.number
        reply = _answer(server, request)
        doing[0] = IN_TRANSFER
        wire.write(replies, reply)
        doing[0] = IDLE
        del request, reply
        if server.supervised and not forked:
            forked = True
            server.lifeline = _supervise(replies, doing)


def _settle(requests: IO[bytes]) -> None:
    """A process that was started ahead of need is told its folder and its environment later."""
    with contextlib.suppress(Exception):  # the engine's own import says why
        import numpy  # noqa: F401
    if not (line := requests.readline()):
        os._exit(0)
    folder, environment = json.loads(line)
    os.chdir(folder)
    os.environ.update(environment)
    os.dup2(os.open(LOG, os.O_WRONLY), 2)


def _answer(server: Server, request: wire.Message) -> list[Any]:
    def reply(status: str, payload: Any) -> list[Any]:
        notes = server.engines[()].notes if server.engines else []
        return wire.encode(request.number, [status, payload, list(dict.fromkeys(notes)), _printed_afar()])

    os.ftruncate(2, 0)
    os.lseek(2, 0, os.SEEK_SET)
    try:
        method, arguments, released, seconds, fill = request.content()
        faulthandler.dump_traceback_later(ORPHAN_FACTOR * seconds + ORPHAN_SECONDS, exit=True)
        for handle in released:
            server.held.pop(handle, None)
        with heap.filled(fill):
            result = getattr(server, method)(*arguments)
        return reply("done", result)
    except Refused as error:
        return reply("refused", error.stage)
    except Unsupported as error:
        return reply("unsupported", error.op_types)
    except CannotExchange as error:
        return reply("exchange", str(error))
    except CannotCheck as error:
        return reply("setup", str(error))
    except ImportError as error:
        return reply("missing", str(error))
    except Exception as error:
        if shortage := resources.shortage(error):
            return reply("setup", shortage)
        return reply("raised", str(error) or type(error).__name__)
    finally:
        faulthandler.cancel_dump_traceback_later()
        os.chdir(server.home)


def _supervise(replies: IO[bytes], doing: memoryview) -> int:
    """Returns in a child, with its lifeline, and in a new one after each crash. That takes 2 ms, an interpreter 60."""
    leaving: list[int] = []
    while True:
        ours, theirs = os.pipe()
        if not (child := os.fork()):
            os.close(ours)
            return theirs
        os.close(theirs)
        os.read(ours, 1)
        os.close(ours)
        news: list[Any] = ["done", None, [], ""]
        if doing[1]:
            leaving = [*(other for other in leaving if not os.waitpid(other, os.WNOHANG)[0]), child]
        else:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            # Ended from outside, or with half a message in a pipe: the whole worker ends, and in the same way.
            if doing[0] == IN_TRANSFER or -status in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
                resources.end_like(status)
            news = ["died", status, [], _printed_afar()]
        wire.write(replies, wire.encode(doing[0] or wire.UNASKED, news))
        doing[0], doing[1] = IDLE, False
