"""MNN through a native `MNNConvert`, whose own run time computes the tensors.

Its test mode runs a model on a folder of text files. With a negative threshold the test always fails and
dumps the outputs, which the wheel then reads. Its verdict is never used: it compares no shapes.
"""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from ...arrays import Values
from ...errors import CannotCheck
from ..base import CannotExchange, Refused
from .mnn import Mnn, narrowed
from .mnn_file import tensor_names
from .mnn_testdir import write_inputs

EXACT_INTEGERS = 2**24  # every tensor passes through float32 on its way in and out


class NativeMnn(Mnn):
    defaults: ClassVar[Mapping[str, str]] = {**Mnn.defaults, "converter": ""}
    patchable = False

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
        if status < 0:  # die the same death, so that it is reported as any other crash is
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)

    def run(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Values:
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
            config = {
                "backend": self.device,
                "precision": self.precision,
                **({} if self.device else {"mode": self.threads}),
            }
            (folder / "config.json").write_text(json.dumps(config))
            for index in range(len(outputs)):  # an output with no file to compare against would pass
                (tests / f"{index}.txt").touch()
            home = Path.cwd()
            os.chdir(folder)
            try:
                self.call_converter(
                    [
                        *("-f", "MNN", "--modelFile", str(program), "--MNNModel", "copy.mnn", "--optimizeLevel=0"),
                        *("--testdir", "tests", "--testconfig", "config.json", "--thredhold=-1"),
                    ]
                )
            finally:
                os.chdir(home)
            self.refuse_fallback()
            return self._dumped(folder / ".Error.mnn", outputs)

    def _dumped(self, dump: Path, outputs: Sequence[str]) -> Values:
        if "TEST_SUCCESS" in self.printed():
            raise CannotExchange("MNNConvert does not report outputs that are all empty")
        variables = self.mnn.expr.load_as_dict(str(dump)) if dump.exists() else {}
        if not variables.keys() >= set(outputs):
            raise Refused("run")
        return {name: self.read(variables[name]) for name in outputs}
