"""The protocol that every engine implements. docs/engines.md shows a complete one."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ..arrays import Values
from ..errors import CannotCheck, suggest

T = TypeVar("T")
Loaded = Callable[[Values], Values]

HALF_ROUNDING = 2e-3
STEP_ROUNDING = 2**-8  # a value near a step of an 8-bit tensor may round either way
BFLOAT_ROUNDING = INT8_ROUNDING = 2**-6
# Ops whose float32 kernels are plain arithmetic. An engine may use a polynomial or a table for any other.
ARITHMETIC = """Abs Add AveragePool BatchNormalization Cast Clip Concat ConstantOfShape Conv ConvTranspose CumSum
    DepthToSpace DequantizeLinear Div Einsum Expand Flatten Gather GatherElements GatherND Gemm GlobalAveragePool
    GlobalMaxPool HardSigmoid HardSwish Identity InstanceNormalization LayerNormalization LeakyRelu MatMul Max MaxPool
    Mean Min Mul Neg PRelu Pad Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare
    Relu Reshape Shape Slice SpaceToDepth Split Sqrt Squeeze Sub Sum Tile Transpose Unsqueeze Where"""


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


@dataclass(frozen=True)
class Script:
    """An engine's part of a reproducer.

    `body` is that of a function of `feeds` (a dict) and `names` that returns the outputs as a list. It may use `np`,
    `os`, `subprocess`, `sys`, `Path`, MODEL (the path of the model) and HERE (the reproducer's folder).
    """

    imports: str
    body: str
    programs: dict[str, str] = field(default_factory=dict)  # environment variables that it needs, with their paths
    files: dict[str, str] = field(default_factory=dict)  # further files for the folder, by relative path
    command: str = ""  # shows the fault with the engine's own tool
    environment: dict[str, str] = field(default_factory=dict)  # for trying it here; not written into it


@dataclass(frozen=True)
class Trace:
    """What the converter did to a small model."""

    passes: Sequence[str] = ()  # those that changed it, once for each change; not those that every model meets
    ops: Sequence[str] = ()  # what it became, without constants and changes of layout
    stage: str = ""  # "kernel" or "geometry" if that is one op, with all the node's operands, which this stage computes
    digest: str = ""  # equal for equal converted models


class Engine(abc.ABC):
    """Lives in a worker process, so it may crash, hang, print and change folder. Import the engine in `__init__`.

    Implement `run`, or `load` if a loaded model can be called again. Raise `CannotCheck` for a wrong set-up, such as
    a missing device. Any other exception counts as a crash.
    """

    defaults: ClassVar[Mapping[str, str]] = {}  # every option that the engine takes
    faithful = False  # cutting a model or exposing a tensor never changes a value
    forkable = False  # it has no thread or device open after `__init__`, so a copy of the process can replace it
    patchable = False  # `run` also takes any of `tensors` as a feed
    rounding = 0.0  # the error that the options let one node add, as a share of its scale; 0 for float32
    half = False  # it holds tensors as float16
    float32: Mapping[str, str] = {}  # the options under which it then would not
    true_half: Mapping[str, str] = {}  # those under which it does not compute a float16 model in float32
    can_cut = True  # it runs any model that it is given, not only the user's
    can_spare = False  # it takes the option `keep`: a JSON list of tensors whose nodes stay in float32
    cleanup: Sequence[str] = ()  # a command that is run when the worker has ended, however it did
    exact_ops: Collection[str] = ARITHMETIC.split()  # those that add nothing but float rounding
    run_options: Collection[str] = ()  # those that `convert` does not depend on
    # Other ways that applications run it, by name and as options, which need all shapes settled before the run.
    static_ways: Mapping[str, Mapping[str, str]] = {}
    stages: Mapping[str, Sequence[str]] = {}  # by run option: the stage that a switch of it turns off, and its names
    passes: Sequence[str] = ()  # those that `without` can turn off
    noise = ""  # a pattern for the parts of printed lines that explain no failure

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        for key in options.keys() - self.defaults.keys():
            known = ", ".join(["python", "ssh", *self.defaults])
            raise CannotCheck(f"This engine has no option {key!r}.{suggest(key, self.defaults)} It takes: {known}.")
        if type(self).run is Engine.run and type(self).load is Engine.load:
            raise CannotCheck(f"The engine {type(self).__name__} must implement `run` or `load`.")
        self.options = {**self.defaults, **options}
        self.printed = printed  # all that the engine has printed during the current call
        self.notes: list[str] = []  # for the report: where the engine does not do what its options suggest
        # How tensors lie inside the program. What is entered when one is read comes back when it is fed.
        self.layouts: dict[str, Any] = {}

    @abc.abstractmethod
    def describe(self) -> str:
        """The engine's name and version."""

    def convert(self, model: Path, folder: Path) -> Path:
        """The file that `run` will be given. `folder` is empty, private and the working folder."""
        return model

    def verify(self, program: Path) -> None:  # noqa: B027
        """Given the whole model, converted. Raises `CannotCheck` if the options did not take effect on it."""

    def run(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Values:
        """The outputs by name, in ONNX's layout. The mapping may compute its values when asked."""
        return self.load(program, feeds, outputs)(feeds)

    def load(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Loaded:
        """The model, ready to be called many times. `feeds` are those of the first call."""
        return lambda feeds: self.run(program, feeds, outputs)

    def tensors(self, program: Path) -> Collection[str] | None:
        """The names that `run` can return without a new conversion; None if only the declared outputs."""
        return None

    def switches(self, op_types: Collection[str]) -> Mapping[str, Mapping[str, str]]:
        """Options that may cure these ops, by what a user would type for each. MODEL stands for the file's stem."""
        return {}

    def without(self, passes: Sequence[str]) -> Mapping[str, Mapping[str, str]]:
        """The one switch that turns these of `passes` off."""
        return {}

    def trace(self, model: Path, folder: Path) -> Trace | None:
        """Converts as `convert` does. None if the engine does not tell what it did."""
        return None

    def stage_of(self, printed: str) -> str:
        """Where `trace` was when it failed, by its last lines: "import", or empty."""
        return ""

    def script(self, feeds: Values, expected: Values) -> Script | None:
        """None if the engine has no reproducers."""
        return None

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
