"""MNN on an Android device. The wheel converts, and MNN's own `ModuleBasic.out` runs the result through adb."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from ...arrays import Values
from ...errors import CannotCheck
from ..protocol import CannotExchange, Loaded, Refused, Script
from ..workers import resources
from . import script
from .file import tensor_names
from .phone import Phone
from .wheel import Mnn

TENSORS_AS_MNN, NO_WINOGRAD = 128, 512  # of its run mask
NO_TUNING = 1  # on a GPU, the number of threads is a mask


class AndroidMnn(Mnn):
    defaults: ClassVar[Mapping[str, str]] = {**Mnn.defaults, "adb": "", "tools": "/data/local/tmp/MNN"}
    patchable = takes_hints = False
    noise = rf"^(Test |Use |cpuIds|Run for|Skip check|Write |Has input|\w+=\S* in main|main, \d+).*|{Mnn.noise}"

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        self._ran = False
        super().__init__(options, printed)
        self.static_ways = {}
        if self.session or self.dynamic or not self.fusion:
            raise CannotCheck("ModuleBasic.out runs a model in one way only. Leave out api=, fusion= and loading=.")
        if not shutil.which("adb"):
            raise CannotCheck("There is no adb on the PATH. Install Android's platform tools.")
        tools = self.options["tools"]
        # One for each worker, whatever options it is asked to try.
        folder = f"/data/local/tmp/bisect-debug-{hashlib.sha256(os.environ['TMPDIR'].encode()).hexdigest()[:12]}"
        self.phone = Phone(self.options["adb"], tools, folder)
        self.cleanup = self.phone.cleanup
        with self._connected():
            if self.phone.shell(f"test -x {shlex.quote(tools)}/ModuleBasic.out"):
                raise CannotCheck(
                    f"The device has no {tools}/ModuleBasic.out. Push it there with libMNN.so from your Android build "
                    "of MNN, or give their folder as tools=PATH."
                )

    def describe(self) -> str:
        return f"MNN on Android, converted by {self.mnn.version()}"

    def check_precision(self) -> None:
        if self._ran:  # until then it is this machine's CPU that has been described
            super().check_precision()

    def arguments_of_run(self) -> list[str]:
        mask, threads = TENSORS_AS_MNN + NO_WINOGRAD * (not self.winograd), NO_TUNING if self.device else self.threads
        return list(map(str, (mask, self.device, 0, threads, self.precision + 4 * self.memory)))

    def load(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Loaded:
        """Each call is a process of its own, so none can affect the next."""
        known = tensor_names(program)

        def call(feeds: Values) -> Values:
            variables = {name: self.variable(name, value, None) for name, value in feeds.items() if name in known}
            if not variables or not all(variable.size for variable in variables.values()):
                raise CannotExchange("ModuleBasic.out cannot be given an empty input, or none at all")
            with self._connected():
                status, results = self.phone.run(self.mnn.expr, program, variables, outputs, self.arguments_of_run())
            self._ran = True
            self.check_precision()
            self.check_device()
            if resources.cause_of_death(status, "linux").startswith("SIG"):
                print("ModuleBasic.out also dies when its build lacks the back end." * bool(self.device))
                resources.end_like(status)
            if not results.keys() >= set(outputs):
                raise Refused("load" if re.search("can't load module", self.printed()) else "run")
            return {name: self.read(results[name]) for name in outputs}

        return call

    def script(self, feeds: Values, expected: Values) -> Script:
        return replace(super().script(feeds, expected), environment={"ANDROID_SERIAL": self.options["adb"]})

    def script_parts(self) -> tuple[str, dict[str, str]]:
        return script.by_phone(self.options["tools"], self.arguments_of_run()), {}

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except ConnectionError as error:
            raise CannotCheck(
                f"The device {self.options['adb']} cannot be reached ({error}). See `adb devices`."
            ) from None
