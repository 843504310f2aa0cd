"""MNN through a native `MNNConvert`, whose own run time computes the tensors.

Its test mode runs a model on a folder of text files. With a negative threshold the test always fails and
dumps the outputs, which the wheel then reads. Its verdict is never used: it compares no shapes.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from ...arrays import Values
from ...errors import CannotCheck
from ..protocol import CannotExchange, Loaded, Refused
from ..workers import resources
from . import script
from .file import tensor_names, weight_file
from .testdir import write_inputs
from .wheel import Mnn, narrowed

EXACT_INTEGERS = 2**24  # every tensor passes through float32 on its way in and out
# The test always follows a conversion, and converting a .mnn file loses its external weights. So the converter gets
# this ONNX model, y = NotAnOp(x), which it refuses without writing. It then tests the file that is already there.
REFUSED_MODEL = (
    b'\x08\x07:6\n\x0f\n\x01x\x12\x01y"\x07NotAnOp\x12\x01gZ\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01'
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)


class NativeMnn(Mnn):
    defaults: ClassVar[Mapping[str, str]] = {**Mnn.defaults, "converter": ""}
    patchable = takes_hints = False
    noise = f".*(NotAnOp|Converted Failed).*|{Mnn.noise}"

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        super().__init__(options, printed)
        self.static_ways = {}
        if self.session or self.hints() or self.dynamic:
            raise CannotCheck(
                "MNNConvert runs a model through the Module API only, with no hints. Add converter=pymnn."
            )

    def script_parts(self) -> tuple[str, dict[str, str]]:
        return script.by_converter(self.config()), {"MNNCONVERT": self.options["converter"]}

    def describe(self) -> str:
        converter = self.options["converter"]
        done = subprocess.run([converter, "--version"], capture_output=True, text=True, errors="replace")
        version = re.search(r"^\d+\.\d+\S*", done.stdout, re.MULTILINE)
        if not version:
            said = (done.stderr or done.stdout).strip()[-300:]
            raise CannotCheck(
                f"{converter} does not answer as MNNConvert ({said}). Fix it, or use mnn:converter=pymnn."
            )
        return f"MNN {version[0]}"

    def call_converter(self, arguments: list[str]) -> None:
        status = subprocess.run([self.options["converter"], *arguments]).returncode
        if resources.cause_of_death(status).startswith("SIG"):
            resources.end_like(status)  # so that it is reported as any other crash is

    def config(self) -> dict[str, int]:
        return {**super().config(), **({} if self.device else {"mode": self.threads})}

    def load(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Loaded:
        """Each call is a process of its own, so none can affect the next."""
        return partial(self._tested, program, outputs)

    def _tested(self, program: Path, outputs: Sequence[str], feeds: Values) -> Values:
        known = tensor_names(program)
        arrays = {name: narrowed(name, value) for name, value in feeds.items() if name in known}
        for name, array in arrays.items():
            if not np.isfinite(array).all() or (
                array.dtype == np.int32 and np.abs(array).max(initial=0) > EXACT_INTEGERS
            ):
                raise CannotExchange(f"MNNConvert's text files cannot carry the values of {name!r}")
        if missing := [name for name in outputs if name not in known]:
            print(f"The converted model has no tensor {missing[0]}")
            raise Refused("load")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            tests = folder / "tests"
            try:
                write_inputs(tests, arrays, outputs)
            except ValueError as error:
                raise CannotExchange(str(error)) from None
            (folder / "config.json").write_text(json.dumps(self.config()))
            (folder / "refused.onnx").write_bytes(REFUSED_MODEL)
            copy = shutil.copyfile(program, folder / "copy.mnn")  # the user's own file is never named as an output
            if weight_file(program).exists():
                (shutil.copyfile if os.name == "nt" else os.symlink)(weight_file(program), weight_file(copy))
            for index in range(len(outputs)):  # an output with no file to compare against would pass
                (tests / f"{index}.txt").touch()
            home = Path.cwd()
            os.chdir(folder)
            try:
                self.call_converter(
                    [
                        *("-f", "ONNX", "--modelFile", "refused.onnx", "--MNNModel", copy.name),
                        *("--testdir", "tests", "--testconfig", "config.json", "--thredhold=-1"),
                    ]
                )
            finally:
                os.chdir(home)
            resources.require_room(folder)
            self.check_device()
            return self._dumped(folder / ".Error.mnn", outputs)

    def _dumped(self, dump: Path, outputs: Sequence[str]) -> Values:
        if "TEST_SUCCESS" in self.printed():
            raise CannotExchange("MNNConvert does not report outputs that are all empty")
        variables = self.mnn.expr.load_as_dict(str(dump)) if dump.exists() else {}
        if not variables.keys() >= set(outputs):
            raise Refused("run")
        return {name: self.read(variables[name]) for name in outputs}
