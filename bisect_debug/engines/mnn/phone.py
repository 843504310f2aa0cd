"""MNN's `ModuleBasic.out` on an Android device. Reproducers hold a copy of the class."""

import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class Phone:
    """Works in a private `folder` on the device. Raises `ConnectionError` if adb loses the device."""

    def __init__(self, serial: str, tools: str, folder: str) -> None:
        self.command, self.tools, self.folder = ["adb", *["-s", serial] * bool(serial)], tools, folder
        self.cleanup = [*self.command, "shell", f"rm -rf {shlex.quote(folder)}"]

    def adb(self, *words: str) -> str:
        done = subprocess.run([*self.command, *words], capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise ConnectionError((done.stderr or done.stdout).strip())
        return done.stdout

    def shell(self, line: str) -> int:
        """Prints what it printed. Old versions of adb exit with 0 whatever happened, so the status is echoed."""
        printed, marked, status = self.adb("shell", f"({line}) 2>&1; echo status:$?").rpartition("status:")
        if not marked or not status.strip().isdecimal():
            raise ConnectionError("the device did not finish a command")
        print(printed)
        return int(status)

    def run(
        self, expr: "Any", model: Path, inputs: "Mapping[str, Any]", names: "Sequence[str]", arguments: "Sequence[str]"
    ) -> "tuple[int, dict[str, Any]]":
        """The exit status, and the outputs as variables. There are none after a failure, though the status may be 0."""
        folder, tools = shlex.quote(self.folder), shlex.quote(self.tools)
        if self.shell(f"umask 077; mkdir -p {folder} && cd {folder} && rm -rf output test && mkdir output test"):
            raise ConnectionError(f"no folder can be made at {self.folder}")
        source = shlex.quote(f"{model.absolute()} {model.stat().st_mtime_ns}")
        if self.shell(f'test "$(cat {folder}/source 2>/dev/null)" = {source}'):
            self.shell(f"rm -f {folder}/source {folder}/model.mnn*")
            for suffix in ("", ".weight"):
                if Path(f"{model}{suffix}").exists():
                    self.adb("push", f"{model}{suffix}", f"{self.folder}/model.mnn{suffix}")
            self.shell(f"echo {source} >{folder}/source")
        with tempfile.TemporaryDirectory() as scratch:
            wanted = {name: expr.const([0.0], [1]) for name in names}  # only their names count
            for file, variables in (("input.mnn", inputs), ("output.mnn", wanted)):
                for name, variable in variables.items():
                    variable.name = name
                expr.save(list(variables.values()), str(Path(scratch, file)), False)
                self.adb("push", str(Path(scratch, file)), f"{self.folder}/test/{file}")
            program = f"LD_LIBRARY_PATH={tools} {tools}/ModuleBasic.out ./model.mnn test {' '.join(arguments)}"
            log = "logcat -d --pid=$! 2>/dev/null"  # most Android builds print there
            status = self.shell(f"cd {folder}; {program} & wait $!; status=$?; {log}; exit $status")
            if status or self.shell(f"test -f {folder}/output/output.mnn"):
                return status, {}
            self.adb("pull", f"{self.folder}/output/output.mnn", str(Path(scratch, "result.mnn")))
            return status, dict(expr.load_as_dict(str(Path(scratch, "result.mnn"))))
