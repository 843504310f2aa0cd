"""The worker's side: load one adapter, and answer requests until the pipe closes."""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import pickle
import signal
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from ..arrays import Value, Values
from ..errors import CannotCheck
from .base import CannotExchange, Engine, Refused, Unsupported

LOG = "engine.log"
RENEWED = 77
# Long enough that the parent's own limit always comes first. It ends a hung worker whose parent was killed.
ORPHAN_FACTOR, ORPHAN_SECONDS = 4, 600


class Server:
    def __init__(self) -> None:
        self.home = Path.cwd()
        self.held: dict[int, Values] = {}
        self.engine: Engine
        self.supervised = False

    def start(self, adapter: str, options: dict[str, str], path: list[str]) -> tuple[str, bool, bool, float]:
        sys.path.extend(entry for entry in path if entry not in sys.path)
        module, _, name = adapter.partition(":")
        self.engine = engine = getattr(importlib.import_module(module), name)(options, self.printed)
        gc.freeze()
        gc.enable()
        return engine.describe(), engine.faithful, engine.patchable, engine.rounding

    def convert(self, model: str, folder: str, switch: dict[str, str]) -> str:
        os.chdir(folder)
        engine = type(self.engine)({**self.engine.options, **switch}, self.printed) if switch else self.engine
        return str(engine.convert(Path(model), Path(folder)))

    def switches(self, op_types: Sequence[str]) -> dict[str, dict[str, str]]:
        return {command: dict(options) for command, options in self.engine.switches(op_types).items()}

    def run(self, program: str, feeds: Values, outputs: Sequence[str]) -> tuple[dict[str, Value], float]:
        start = time.perf_counter()
        results = dict(self.engine.run(Path(program), feeds, outputs))
        return results, self.engine.seconds or time.perf_counter() - start

    def hold(self, handle: int, program: str, feeds: Values, outputs: Sequence[str]) -> list[str]:
        self.held[handle] = self.engine.run(Path(program), feeds, outputs)
        return list(self.held[handle])

    def fetch(self, handle: int, name: str) -> Value:
        return self.held[handle][name]

    def tensors(self, program: str) -> Collection[str] | None:
        return self.engine.tensors(Path(program))

    def renew(self) -> bool:
        """Leave, if a supervisor will put a clean process in this one's place."""
        if self.supervised:
            os._exit(RENEWED)
        return False

    def stir(self) -> None:
        # Bytes below 64 are small, finite floats: padding that a kernel multiplies by zero stays harmless.
        blocks = [(size, bytes([size % 64]) * (600 + 16 * size)) for size in os.urandom(128)]
        self.ballast = [block for size, block in blocks if size % 2]

    def printed(self) -> str:
        return (self.home / LOG).read_text("utf-8", "replace")

    def answer(self, method: str, arguments: Sequence[Any], released: Sequence[int]) -> tuple[str, Any]:
        """Only built-in types go back, since the two sides may run different versions of Python."""
        for handle in released:
            self.held.pop(handle, None)
        try:
            return "done", getattr(self, method)(*arguments)
        except Refused as error:
            return "refused", error.stage
        except Unsupported as error:
            return "unsupported", error.op_types
        except CannotExchange as error:
            return "exchange", str(error)
        except CannotCheck as error:
            return "setup", str(error)
        except ImportError as error:
            return "missing", str(error)
        except MemoryError:
            return "setup", "An engine ran out of memory. Use smaller inputs or a machine with more."
        except Exception as error:
            return "raised", str(error) or type(error).__name__
        finally:
            os.chdir(self.home)


def main() -> None:
    # Engines print to C's stdout and may read stdin, so the pipes move to descriptors of their own.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    server = Server()
    while requests.peek(1):
        method, arguments, released, limit = pickle.load(requests)
        os.ftruncate(2, 0)
        os.lseek(2, 0, os.SEEK_SET)
        faulthandler.dump_traceback_later(ORPHAN_FACTOR * limit + ORPHAN_SECONDS, exit=True)
        pickle.dump(server.answer(method, arguments, released), replies, protocol=5)
        replies.flush()
        faulthandler.cancel_dump_traceback_later()
        if method == "start" and sys.platform == "linux" and hasattr(server, "engine") and server.engine.forkable:
            server.supervised = True
            _supervise(replies)
    os._exit(0)


def _supervise(replies: BinaryIO) -> None:
    """Returns in a child, and in a new one after each crash. That takes 2 ms, and a new interpreter 60."""
    while child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if -status in (0, signal.SIGKILL, signal.SIGTERM, signal.SIGINT):  # not a crash: end the same way
            os.kill(os.getpid(), signal.SIGKILL) if status else os._exit(0)
        pickle.dump(("done", True) if status == RENEWED else ("died", status), replies, protocol=5)
        replies.flush()
