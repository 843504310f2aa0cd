"""The protocol that every engine implements. docs/engines.md shows a complete one."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, TypeVar

from ..arrays import Values
from ..errors import CannotCheck, suggest

T = TypeVar("T")

HALF_ROUNDING = 2e-3
BFLOAT_ROUNDING = INT8_ROUNDING = 2**-6


class Refused(Exception):
    """The engine turned the model down at `stage` (convert, load or run). Its message is what it printed."""

    def __init__(self, stage: str) -> None:
        self.stage = stage


class Unsupported(Exception):
    """The engine has no implementation of these op types."""

    def __init__(self, op_types: Collection[str]) -> None:
        self.op_types = tuple(op_types)


class CannotExchange(Exception):
    """A tensor cannot be passed to or from the engine. That says nothing about the model."""


class Engine(abc.ABC):
    """Lives in a worker process, so it may crash, hang, print and change folder. Import the engine in `__init__`.

    Raise `CannotCheck` for a wrong set-up, such as a missing device. Any other exception counts as a crash.
    """

    defaults: ClassVar[Mapping[str, str]] = {}  # every option that the engine takes
    faithful = False  # cutting a model or exposing a tensor never changes a value
    forkable = False  # it has no thread or device open after `__init__`, so a copy of the process can replace it
    patchable = False  # once `run` has returned one of `tensors`, it also takes that tensor as a feed
    rounding = 0.0  # the error that the options let one node add, as a share of its scale; 0 for float32

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        for key in options.keys() - self.defaults.keys():
            known = ", ".join(["python", *self.defaults])
            raise CannotCheck(f"This engine has no option {key!r}.{suggest(key, self.defaults)} It takes: {known}.")
        self.options = {**self.defaults, **options}
        self.seconds: float | None = None  # `run` may set this to the time it took without loading
        self.printed = printed  # all that the engine has printed during the current call

    @abc.abstractmethod
    def describe(self) -> str:
        """The engine's name and version."""

    def convert(self, model: Path, folder: Path) -> Path:
        """The file that `run` will be given. `folder` is empty, private and the working folder."""
        return model

    @abc.abstractmethod
    def run(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Values:
        """The outputs by name, in ONNX's layout. The mapping may compute its values when asked."""

    def tensors(self, program: Path) -> Collection[str] | None:
        """The names that `run` can return without a new conversion; None if only the declared outputs."""
        return None

    def switches(self, op_types: Collection[str]) -> Mapping[str, Mapping[str, str]]:
        """Options that change how these ops are converted, by the command line that a user would type for each."""
        return {}

    def choice(self, option: str, meanings: Mapping[str, T]) -> T:
        value = self.options[option]
        if value.lower() not in meanings:
            raise CannotCheck(f"The option {option}={value} is not valid. Use one of: {', '.join(meanings)}.")
        return meanings[value.lower()]

    def number(self, option: str) -> int:
        value = self.options[option]
        if not value.isdecimal():
            raise CannotCheck(f"The option {option}={value} is not valid. Use a whole number.")
        return int(value)
