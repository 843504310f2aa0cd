"""A worker as the rest of the program sees it: it converts and runs, and outlives its processes."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...arrays import Lazy, Value, Values
from ...errors import CannotCheck
from ..protocol import Script, Trace
from .connection import Connection, EngineFailed, Traits
from .limits import Allowance
from .scratch import Scratch

Variant = tuple[tuple[str, str], ...]  # engine options that differ from the user's
_handles = itertools.count()


@dataclass(frozen=True, eq=False)
class Program:
    """A converted model, which any worker of its engine can run. Its files last as long as this does."""

    location: str  # means something to the engine only
    variant: Variant = ()
    size: int = 0  # bytes of scratch disk
    owners: object = None
    number: int = field(default_factory=lambda: next(_handles))


class Held(Lazy):
    """Results that stay in their worker. Only what is looked up is copied out."""

    def __init__(self, connection: Connection, handle: int, names: Sequence[str], fill: int) -> None:
        self._connection, self._handle, self._replaced = connection, handle, connection.replaced
        self.layouts = layouts = dict[str, Any]()  # of the tensors looked up so far, for feeding them back

        def fetch(name: str) -> Value:  # no method, since a cycle would keep the results in the worker
            value, layouts[name] = connection.call("fetch", handle, name, fill=fill)
            return value

        super().__init__(names, fetch)
        weakref.finalize(self, connection.released.append, handle)

    @property
    def lost(self) -> bool:
        return not self._connection.alive or self._connection.replaced > self._replaced

    def sizes(self) -> dict[str, float]:
        return dict(self._connection.call("sizes", self._handle))

    def beyond(self, bound: float) -> dict[str, float]:
        return dict(self._connection.call("beyond", self._handle, bound))


@dataclass(eq=False)
class Worker:
    """One process at a time, replaced when it dies. Converting and running raise `EngineFailed` or `CannotExchange`."""

    connect: Callable[[], Connection]
    scratch: Callable[[], Scratch]
    notes: dict[str, None]  # collects the engine's, in order
    converter: Worker | None = None  # converts in this one's place
    seconds: float = 0.0  # what the last run took, without loading
    peak: int = 0  # the memory that it was seen to take
    _connection: Connection | None = None
    _used: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def start(self) -> Connection:
        """Without waiting, so that the engine's import overlaps other work."""
        with self._lock:
            if self._connection is None or not self._connection.alive:
                self.stop()
                self._connection, self._used = self.connect(), False
            return self._connection

    @property
    def traits(self) -> Traits:
        return self.start().traits

    def convert(
        self,
        model: Path,
        allowed: Allowance,
        *,
        variant: Variant = (),
        fill: int = 0,
        whole: bool = False,
        owner: object = None,
    ) -> Program:
        """`owner` keeps the model's file, which some engines run as it is."""
        if self.converter:
            converting = tuple(item for item in variant if item[0] not in self.traits.run_options) if variant else ()
            program = self.converter.convert(model, allowed, variant=converting, fill=fill, whole=whole, owner=owner)
            return replace(program, variant=variant)
        scratch, model = self.scratch(), model.absolute()
        location = self.convert_to(model, scratch.path, dict(variant), whole, allowed, fill)
        return Program(location, variant, scratch.size(), (scratch, owner))

    def convert_to(
        self, model: Path, folder: Path, variant: dict[str, str], whole: bool, allowed: Allowance, fill: int
    ) -> str:
        return str(self._work("convert", str(model), str(folder), variant, whole, allowed=allowed, fill=fill))

    def located(self, program: Program) -> str:
        """Where this worker finds it."""
        return program.location

    def execute(self, script: Path, environment: Mapping[str, str], python: str) -> tuple[int, str]:
        """A reproducer, run where the engine is: its exit status and what it printed."""
        scratch = self.scratch()
        variables = {**os.environ, **environment, "TARGET_PYTHON": python, "TMPDIR": str(scratch.path)}
        done = subprocess.run(
            [python or sys.executable, str(script)], capture_output=True, env=variables, text=True, errors="replace"
        )
        return done.returncode, done.stdout + done.stderr

    def run(
        self,
        program: Program,
        feeds: Values,
        outputs: Sequence[str],
        allowed: Allowance,
        *,
        fill: int = 0,
        keep: bool = False,
        layouts: Mapping[str, Any] | None = None,
    ) -> Values:
        """With `keep`, the next run of the same program is a further call of the model that is loaded now."""
        request = self._described(program, layouts), dict(feeds), list(outputs), keep
        results, self.seconds = self._work("run", *request, allowed=allowed, fill=fill)
        return dict(results)

    def hold(
        self,
        program: Program,
        feeds: Values,
        outputs: Sequence[str],
        allowed: Allowance,
        *,
        fill: int = 0,
        layouts: Mapping[str, Any] | None = None,
    ) -> Held:
        handle = next(_handles)
        request = handle, self._described(program, layouts), dict(feeds), list(outputs)
        names = self._work("hold", *request, allowed=allowed, fill=fill)
        return Held(self.start(), handle, names, fill)

    def tensors(self, program: Program) -> frozenset[str] | None:
        names = self._routine("tensors", self.located(program))
        return None if names is None else frozenset(names)

    def switches(self, op_types: Sequence[str]) -> dict[str, Variant]:
        return _variants(self._routine("switches", list(op_types)))

    def without(self, passes: Sequence[str]) -> dict[str, Variant]:
        return _variants(self._routine("without", list(passes)))

    def trace(self, model: Path, allowed: Allowance, variant: Variant = ()) -> Trace | None:
        """Of a conversion that fails, only the stage that it was in."""
        if self.converter:
            return self.converter.trace(model, allowed, variant)
        scratch = self.scratch()
        try:
            fields = self._work("trace", *self.places(model, scratch.path), dict(variant), allowed=allowed, fill=0)
        except EngineFailed as error:
            return Trace(stage=self._routine("stage_of", error.failure.message))
        return Trace(**fields) if fields else None

    def places(self, model: Path, folder: Path) -> tuple[str, str]:
        """Where this worker finds a model, and a folder whose content is not needed here."""
        return str(model.absolute()), str(folder)

    def script(self, feeds: Values, expected: Values) -> Script | None:
        fields = self._routine("script", dict(feeds), dict(expected))
        return Script(**fields) if fields else None

    def stir(self) -> None:
        """Lay the heap out anew."""
        self._routine("stir")

    def renew(self, *, if_quick: bool = False) -> None:
        """From here on, a process that has run nothing else."""
        if self.converter:
            self.converter.renew(if_quick=if_quick)
        connection = self._connection
        if connection and connection.alive and self._used:
            if connection.traits.renewable:
                with contextlib.suppress(EngineFailed):  # a process that died of it is replaced just the same
                    connection.call("renew")
                self._used = False
            elif not if_quick:
                self.stop()

    def stop(self) -> None:
        if self._connection:
            self._connection.stop()

    def close(self) -> None:
        for worker in filter(None, (self, self.converter)):
            worker.stop()

    def _work(self, method: str, *arguments: Any, allowed: Allowance, fill: int) -> Any:
        connection, self._used = self.start(), True
        try:
            return connection.call(method, *arguments, allowed=allowed, fill=fill)
        finally:
            self.notes.update(dict.fromkeys(connection.notes))
            self.peak = connection.peak

    def _routine(self, method: str, *arguments: Any) -> Any:
        """No model runs in these, so a crash comes of a heap that an earlier one left corrupt."""
        with contextlib.suppress(EngineFailed):
            return self.start().call(method, *arguments)
        self.stop()
        try:
            return self.start().call(method, *arguments)
        except EngineFailed as error:
            raise CannotCheck(f"The engine's adapter fails in `{method}`: {error}") from None

    def _described(self, program: Program, layouts: Mapping[str, Any] | None) -> dict[str, Any]:
        return {
            "number": program.number,
            "location": self.located(program),
            "variant": dict(program.variant),
            "layouts": dict(layouts or {}),
        }


def _variants(switches: Mapping[str, Mapping[str, str]]) -> dict[str, Variant]:
    return {command: tuple(options.items()) for command, options in switches.items()}
