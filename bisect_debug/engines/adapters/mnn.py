"""MNN through its Python wheel.

Never import `MNN.tools`: it installs a logging SDK and reports each conversion. `_tools` is the converter itself.
"""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...arrays import Array, Value, Values, is_float, type_text
from ...errors import CannotCheck
from ..base import HALF_ROUNDING, INT8_ROUNDING, CannotExchange, Engine, Refused, Unsupported
from .mnn_file import require_weights, tensor_names

DEVICES = {"cpu": 0, "metal": 1, "cuda": 2, "opencl": 3, "nn": 5, "opengl": 6, "vulkan": 7}
SWITCHES = {
    "--useGeluApproximation=0": {"Erf", "Gelu", "Tanh"},
    "--convertMatmulToConv=0": {"Einsum", "Gemm", "MatMul"},
    "--useOriginRNNImpl": {"GRU", "LSTM", "RNN"},
    "--groupConvNative": {"Conv", "ConvTranspose"},
}
PRECISIONS = {"normal": 0, "high": 1, "low": 2}


class Mnn(Engine):
    defaults: ClassVar[Mapping[str, str]] = {"args": "", "precision": "normal", "threads": "1", "device": "cpu"}
    patchable = forkable = True

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        super().__init__(options, printed)
        import MNN

        self.mnn = MNN
        self.arguments = shlex.split(self.options["args"])
        self.device, self.precision = self.choice("device", DEVICES), self.choice("precision", PRECISIONS)
        self.threads = self.number("threads") or 1
        self.rounding = _rounding(self.options)
        if self.precision == PRECISIONS["low"] and not self.device and "fp16:0" in printed():
            raise CannotCheck(
                "This CPU has no float16 arithmetic, so precision=low would run in float32. Leave it out."
            )
        # How each tensor that was read lies in its program. A patch has to be fed the same way.
        self.layouts: dict[tuple[Path, str], tuple[list[int], Any]] = {}

    def describe(self) -> str:
        return f"MNN {self.mnn.version()}"

    def convert(self, model: Path, folder: Path) -> Path:
        if model.suffix == ".mnn":
            require_weights(model)
            return model
        program = folder / "model.mnn"
        self.call_converter(["-f", "ONNX", "--modelFile", str(model), "--MNNModel", str(program), *self.arguments])
        printed = self.printed()
        if unknown := re.search(r"Not support option: (\S+)", printed):  # it would go on without
            raise CannotCheck(f"MNN's converter has no option {unknown[1]!r}. Check --convert-args.")
        if unsupported := re.search("These Op Not Support:(.*)", printed):
            raise Unsupported(re.findall(r"::(\S+)", unsupported[1]))
        if not program.exists():  # the converter's own result is always True
            raise Refused("convert")
        return program

    def switches(self, op_types: Collection[str]) -> Mapping[str, Mapping[str, str]]:
        found = {}
        for switch, affected in SWITCHES.items():
            if not affected.isdisjoint(op_types) and switch.split("=")[0] not in self.options["args"]:
                arguments = shlex.join([*self.arguments, switch])
                found[f"MNNConvert -f ONNX --modelFile MODEL.onnx --MNNModel MODEL.mnn {arguments}"] = {
                    "args": arguments
                }
        return found

    def call_converter(self, arguments: list[str]) -> None:
        import _tools

        _tools.mnnconvert(["mnnconvert", *arguments])

    def tensors(self, program: Path) -> Collection[str] | None:
        return tensor_names(program)

    def run(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Values:
        known = tensor_names(program)
        feeds = {name: value for name, value in feeds.items() if name in known}
        variables = [self._variable(program, name, value) for name, value in feeds.items()]
        runtime = None
        if (self.device, self.precision, self.threads) != (0, 0, 1):  # the loader ignores its own thread_num
            config = {"backend": self.device, "precision": self.precision, "numThread": self.threads}
            runtime = self.mnn.nn.create_runtime_manager((config,))
            self.refuse_fallback()
        try:
            net = self.mnn.nn.load_module_from_file(str(program), list(feeds), list(outputs), runtime_manager=runtime)
        except SystemError:
            raise Refused("load") from None
        self.refuse_fallback()
        start = time.perf_counter()
        results = net.forward(variables)
        self.seconds = time.perf_counter() - start
        if len(results) != len(outputs):
            raise Refused("run")
        return _Results(self, program, dict(zip(outputs, results, strict=True)), (net, runtime, variables))

    def refuse_fallback(self) -> None:
        if self.device and re.search("Can't Find type=|Create Backend Failed|Use cpu", self.printed(), re.IGNORECASE):
            raise CannotCheck(
                f"This build of MNN has no {self.options['device']} back end and would run on the CPU instead. "
                "Give a build that has it, as mnn:converter=PATH."
            )

    def read(self, variable: Any) -> Array:
        expr = self.mnn.expr
        if variable.data_format == expr.NC4HW4:
            variable = expr.convert(variable, expr.NCHW)
        try:
            if 0 in variable.shape:  # reading an empty tensor raises
                return np.zeros(variable.shape, np.float32 if variable.dtype == expr.float else np.int32)
            return np.array(variable.read()).reshape(variable.shape)  # copied: `read` does not own its memory
        except (SystemError, RuntimeError, TypeError):
            raise Refused("run") from None

    def _variable(self, program: Path, name: str, value: Value) -> Any:
        expr, array = self.mnn.expr, narrowed(name, value)
        kind = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8, "int8": expr.int8}[array.dtype.name]
        shape, layout = self.layouts.get((program, name), (list(array.shape), expr.NCHW))
        if np.prod(shape) != array.size:
            shape = list(array.shape)
        if not array.size:
            return expr.placeholder(shape, expr.NCHW, kind)
        packed = layout == expr.NC4HW4
        data = array.tobytes() if kind == expr.int8 else array
        variable = expr.const(data, shape, expr.NCHW if packed else layout, kind)
        return expr.convert(variable, layout) if packed else variable


def narrowed(name: str, value: Value) -> Array:
    """As one of the four types that MNN computes in. It would reinterpret the bytes of any other."""
    if not isinstance(value, np.ndarray) or not (is_float(value) or value.dtype.kind in "biu"):
        raise CannotExchange(f"MNN cannot be fed {name!r}, which is a {type_text(value)}")
    dtype = np.float32 if is_float(value) else value.dtype if value.dtype.name in ("int8", "uint8") else np.int32
    with np.errstate(over="ignore"):
        array: Array = value.astype(dtype, order="C", copy=False)
    if not is_float(value) and not np.array_equal(array, value):
        raise CannotExchange(f"MNN cannot be fed {name!r}, which holds integers that need more than 32 bits")
    return array


class _Results(Mapping[str, Value]):
    def __init__(self, engine: Mnn, program: Path, variables: dict[str, Any], owners: object) -> None:
        self._engine, self._program, self._variables, self._owners = engine, program, variables, owners

    def __getitem__(self, name: str) -> Value:
        variable = self._variables[name]
        array = self._engine.read(variable)
        self._engine.layouts[self._program, name] = (list(array.shape), variable.data_format)
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)


def _rounding(options: Mapping[str, str]) -> float:
    if bits := re.search(r"--weightQuantBits[= ]([2-8])", options["args"]):
        return INT8_ROUNDING * float(2 ** (8 - int(bits[1])))
    # On a GPU, "normal" precision stores tensors as float16.
    precision = options["precision"].lower()
    half = precision == "low" or (options["device"].lower() != "cpu" and precision != "high")
    return HALF_ROUNDING if half or "--fp16" in options["args"] else 0.0
