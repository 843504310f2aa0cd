"""Metrics as a user gives them. Importing this does not import numpy."""

from __future__ import annotations

import importlib
import re
import runpy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import CannotCheck, suggest
from ..options import Metrics

KINDS = ("top1", "cosine", "detections")
FORM = "Write it as top1:0.99, cosine:0.999, detections:0.95 or FILE.py:FUNCTION:0.9, after OUTPUT= for one output."

Function = Callable[[Any, Any], float]


@dataclass(frozen=True)
class Metric:
    kind: str  # one of `KINDS`, or the name of the user's function
    least: float | None  # None if it is only shown
    outputs: str = ""  # as typed: a name, or several joined by +
    function: Function | None = None


def parse(given: Metrics) -> list[Metric]:
    return list(_each(given, ""))


def _each(given: Any, outputs: str) -> Iterator[Metric]:
    if isinstance(given, str):
        yield _typed(given, outputs)
    elif callable(given):
        yield from _each((given, 1), outputs)
    elif isinstance(given, Mapping):
        yield from (metric for name, item in given.items() for metric in _each(item, name))
    elif isinstance(given, tuple) and len(given) == 2 and callable(given[0]) and isinstance(given[1], (int, float)):
        yield Metric(getattr(given[0], "__name__", "metric"), given[1], outputs, given[0])
    elif isinstance(given, (list, tuple)):
        yield from (metric for item in given for metric in _each(item, outputs))
    elif given is not None:
        raise CannotCheck(f"{given!r} is no metric. {FORM}")


def _typed(text: str, outputs: str) -> Metric:
    match = re.fullmatch(r"\s*(?:(.+?)\s*=\s*)??([^=]+?)\s*[:=]\s*(-?\d*[.,]?\d+)\s*(%?)\s*", text, re.DOTALL)
    if not match:
        raise CannotCheck(f"--metric {text} is not valid. {FORM}")
    outputs, kind, least = match[1] or outputs, match[2], float(match[3].replace(",", ".")) / (100 if match[4] else 1)
    if ":" in kind:
        source, _, name = kind.rpartition(":")
        return Metric(name, least, outputs, _function(source, name))
    if (plain := re.sub(r"[-_\s]", "", kind.lower())) not in KINDS:
        raise CannotCheck(f"There is no metric {kind!r}.{suggest(plain, KINDS)} {FORM}")
    if not 0 < least <= 1 or (plain, least) == ("cosine", 1):
        raise CannotCheck(f"--metric {text} is not valid. Give a share between 0 and 1, as {plain}:0.99.")
    return Metric(plain, least, outputs)


def _function(source: str, name: str) -> Function:
    try:
        found = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except (Exception, SystemExit) as error:
        raise CannotCheck(f"The metric's code in {source} cannot be loaded: {error!r}.") from None
    function: Function | None = found.get(name)
    if not callable(function):
        raise CannotCheck(f"{source} has no function {name!r}.{suggest(name, found)}")
    return function
