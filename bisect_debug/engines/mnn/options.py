"""MNN's options as a user types them, settled before a worker starts. Importing this does not import numpy."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from ...errors import CannotCheck
from .. import paths
from ..spec import EngineSpec
from . import arm

WHEEL, NATIVE = f"{__package__}.wheel:Mnn", f"{__package__}.native:NativeMnn"
ANDROID = f"{__package__}.android:AndroidMnn"
SET_BY_US = ("-f", "--framework", "--modelFile", "--MNNModel", "--testdir", "--JsonFile")
BY_PRESENCE = ("--fp16", "--hqq", "--saveExternalData", "--saveStaticModel", "--transformerFuse")
PLAN = "--compressionParamsFile"
EXTERNAL = "--saveExternalData"
LOSSY = ("--fp16", "--hqq", "--weightQuant", PLAN)  # as prefixes


def resolved(spec: EngineSpec, convert_args: str) -> EngineSpec:
    if "model" in dict(spec.options):
        spec = replace(spec.without("model"), converted=paths.existing(spec.option("model")))
        if not spec.converted.endswith(".mnn"):
            raise CannotCheck(f"model={spec.converted} must name a .mnn file.")
    spec = spec.with_option("args", _checked(f"{spec.option('args')} {convert_args}"))
    words = shlex.split(spec.option("args"))
    if weight_bits(words) or any(value_of(words, flag) is not None for flag in ("--fp16", PLAN)):
        spec = replace(spec, exact=(("args", shlex.join(split(words, (*LOSSY, EXTERNAL))[1])),))
    spec, given = replace(spec, packing=f"{__package__}.packing:MnnPacking"), dict(spec.options)
    places = [key for key in ("emulate", "adb") if key in given]
    if places and (places[1:] or spec.ssh or (spec.python and "emulate" in given) or "converter" in given):
        raise CannotCheck(f"mnn:{places[0]}= says where MNN runs, and so does another of its options. Give only one.")
    if cpu := given.get("emulate"):
        native = EngineSpec(spec.name, WHEEL, (("args", spec.option("args")),))
        python = arm.interpreter(cpu.lower())
        return replace(spec.without("emulate"), python=python, converter=native, shown=f"emulate={cpu}")
    if "adb" in given:
        return replace(spec, adapter=ANDROID)
    if spec.ssh:  # a converter is a path on that machine
        return (
            spec.without("converter") if given.get("converter", "pymnn") == "pymnn" else replace(spec, adapter=NATIVE)
        )
    here = [file for file in ("./MNNConvert", "./MNNConvert.exe") if os.path.lexists(file) and not os.path.isdir(file)]
    converter = dict(spec.options).get("converter", here[0] if here and not spec.python else "pymnn")
    if converter == "pymnn":
        return spec.without("converter")
    return replace(spec.with_option("converter", paths.executable(converter)), adapter=NATIVE)


def value_of(words: Sequence[str], flag: str) -> str | None:
    """What the converter's arguments give for a flag: None if it is absent, and empty if it stands alone."""
    for word, following in reversed(list(zip(words, [*words[1:], "--"], strict=False))):
        name, equals, value = word.partition("=")
        if name == flag:
            return value if equals or following.startswith("--") else following
    return None


def split(words: Sequence[str], prefixes: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The flags that begin so, with their values; and the others."""
    chosen, others, taking = list[str](), list[str](), False
    for word in words:
        taking = word.startswith(prefixes) if word.startswith("--") else taking
        (chosen if taking else others).append(word)
    return chosen, others


def weight_bits(words: Sequence[str]) -> int:
    """As the converter applies them; 0 for floats."""
    bits = int(value_of(words, "--weightQuantBits") or 0)
    return min(max(bits, 2), 8) if bits and value_of(words, "--fp16") is None else 0


def surprises(words: Sequence[str]) -> list[str]:
    """Where the converter will not do what its arguments suggest."""
    notes = [
        f"{flag}={value} turns {flag} on: MNN looks only at whether it is there."
        for flag in BY_PRESENCE
        if (value := value_of(words, flag)) in ("0", "false", "False")
    ]
    asked, block = int(value_of(words, "--weightQuantBits") or 0), value_of(words, "--weightQuantBlock")
    quantised = asked or value_of(words, PLAN) is not None
    if quantised and value_of(words, "--fp16") is not None:
        notes.append("--fp16 cancels all weight quantisation, so the model that was checked has float16 weights.")
    elif asked != weight_bits(words):
        notes.append(
            f"MNN stores weights in 2 to 8 bits, and takes --weightQuantBits {asked} for {weight_bits(words)}."
        )
    if value_of(words, "--weightQuantAsymmetric") not in (None, "0") and "--weightQuantAsymmetric=1" not in words:
        notes.append(
            "Written this way, --weightQuantAsymmetric turns asymmetric quantisation off, and --hqq with it. "
            "Leave it out, or write --weightQuantAsymmetric=1."
        )
    if block and block.isdecimal() and int(block) % 16:
        notes.append(f"MNN ignores --weightQuantBlock {block}: a block must be a multiple of 16.")
    idle = [flag for flag in ("--weightQuantBlock", "--hqq") if value_of(words, flag) is not None and not quantised]
    return notes + [f"{flag} does nothing without --weightQuantBits, so the weights are floats." for flag in idle]


def _checked(text: str) -> str:
    """The converter passes over each of these mistakes in silence, and the model checked would not be the one meant."""
    try:
        words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise CannotCheck(f"The converter arguments {text.strip()!r} cannot be split: {error}.") from None
    for i, word in enumerate(words):
        flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        if flag in SET_BY_US:
            raise CannotCheck(f"Leave {flag} out of the converter arguments: it is set for each conversion.")
        if not flag and not (i and re.fullmatch(r"-[\w-]+", words[i - 1])):
            raise CannotCheck(f"The converter argument {word!r} is no option and follows none. Write it as --{word}.")
        if os.path.isfile(path := os.path.expanduser(value)) and not value.isdecimal():
            words[i] = flag + equals + os.path.abspath(path)
    if (bits := value_of(words, "--weightQuantBits")) is not None and not bits.isdecimal():
        raise CannotCheck("--weightQuantBits needs a number, as in --weightQuantBits 8.")
    if (plan := value_of(words, PLAN)) is not None and not os.path.isfile(plan):
        raise CannotCheck(f"There is no file {plan!r}, which {PLAN} names. MNN would convert without it.")
    return shlex.join(words)
