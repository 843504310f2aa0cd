"""From `NAME[:option=value,...]` to the adapter that a worker loads."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import CannotCheck, suggest

ENTRY_POINTS = "bisect_debug.engines"
_ADAPTERS = "bisect_debug.engines.adapters"
BUILT_IN = {
    "mnn": f"{_ADAPTERS}.mnn:Mnn",
    "ort": f"{_ADAPTERS}.ort:OnnxRuntime",
    "onnx": f"{_ADAPTERS}.onnx_evaluator:OnnxEvaluator",
    "openvino": f"{_ADAPTERS}.openvino:OpenVino",
    "opencv": f"{_ADAPTERS}.opencv:OpenCv",
}


@dataclass(frozen=True)
class EngineSpec:
    name: str
    adapter: str  # module:class
    options: tuple[tuple[str, str], ...] = ()
    python: str = ""  # the interpreter of another environment
    program: str = ""  # a converted file that stands for the whole model

    def option(self, key: str) -> str:
        return dict(self.options).get(key, "")

    def with_option(self, key: str, value: str) -> EngineSpec:
        return replace(self, options=tuple(sorted({**dict(self.options), key: value}.items())))


def parse(text: str, role: str, convert_args: str = "", custom_op_libraries: Sequence[Path] = ()) -> EngineSpec:
    """Paths become absolute here, because workers run in folders of their own."""
    name, _, rest = text.partition(":")
    name, options = name.strip().lower(), {}
    for item in re.split(r",\s*(?=\w+=)", rest) if rest else []:
        key, equals, value = item.partition("=")
        if not equals:
            raise CannotCheck(f"The {role} {text!r} is not valid. Write it as NAME:option=value,option=value.")
        options[key.strip()] = value.strip()
    adapter = _adapter(name)
    python = _executable(options.pop("python")) if "python" in options else ""
    program = _existing(options.pop("model")) if name == "mnn" and "model" in options else ""
    if program and not program.endswith(".mnn"):
        raise CannotCheck(f"model={program} must name a .mnn file.")
    if name == "mnn":
        options["args"] = _converter_arguments(f"{options.get('args', '')} {convert_args}")
        found = [file for file in ("./MNNConvert", "./MNNConvert.exe") if os.path.isfile(file)]
        converter = options.pop("converter", found[0] if found and not python else "pymnn")
        if converter != "pymnn":
            adapter, options["converter"] = f"{_ADAPTERS}.mnn_native:NativeMnn", _executable(converter)
    elif convert_args.strip() and role == "target":
        raise CannotCheck(f"--convert-args is for MNN's converter, and the target is {name}. Leave it out.")
    if name == "ort":
        options.setdefault("optimize", "none" if role == "reference" else "all")
        if custom_op_libraries:
            options["libraries"] = os.pathsep.join(_existing(str(path)) for path in custom_op_libraries)
    return EngineSpec(name, adapter, tuple(sorted(options.items())), python, program)


def _adapter(name: str) -> str:
    if name in BUILT_IN:
        return BUILT_IN[name]
    from importlib.metadata import entry_points

    plugins = {entry.name.lower(): entry.value for entry in entry_points(group=ENTRY_POINTS)}
    if name not in plugins:
        known = [*BUILT_IN, *plugins]
        raise CannotCheck(f"There is no engine {name!r}.{suggest(name, known)} Installed: {', '.join(known)}.")
    return plugins[name]


def _converter_arguments(text: str) -> str:
    try:
        words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise CannotCheck(f"The converter arguments {text.strip()!r} cannot be split: {error}.") from None
    for i, word in enumerate(words):
        flag, equals, value = word.rpartition("=")
        if (flag or word) in ("-f", "--framework", "--modelFile", "--MNNModel", "--testdir", "--JsonFile"):
            raise CannotCheck(f"Leave {flag or word} out of the converter arguments: it is set for each conversion.")
        # The converter passes over both of these in silence, and the model checked would not be the one meant.
        if not word.startswith("-") and not (i and re.fullmatch(r"-[\w-]+", words[i - 1])):
            raise CannotCheck(f"The converter argument {word!r} is no option and follows none. Write it as --{word}.")
        if (
            word.startswith("--weightQuantBits")
            and not (value if equals else "".join(words[i + 1 : i + 2])).isdecimal()
        ):
            raise CannotCheck("--weightQuantBits needs a number, as in --weightQuantBits 8.")
        if os.path.isfile(value) and not value.isdecimal():
            words[i] = flag + equals + os.path.abspath(value)
    return shlex.join(words)


def _existing(path: str) -> str:
    if not os.path.isfile(path := os.path.expanduser(path)):
        raise CannotCheck(f"There is no file {path}. Check the path.")
    return os.path.abspath(path)


def _executable(command: str) -> str:
    command = os.path.expanduser(command)
    found = shutil.which(os.path.abspath(command) if os.path.isfile(command) else command)
    if not found:
        raise CannotCheck(f"{command} is not a program that can be run. Check the path and its permissions.")
    return os.path.abspath(found)  # not resolved: a virtual environment's python is a link
