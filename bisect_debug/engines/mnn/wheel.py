"""MNN through its Python wheel.

Never import `MNN.tools`: it installs a logging SDK and reports each conversion. `_tools` is the converter itself.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...arrays import Array, Value, Values, is_float, type_text
from ...errors import CannotCheck
from ..protocol import HALF_ROUNDING, INT8_ROUNDING, CannotExchange, Engine, Loaded, Refused, Script, Trace, Unsupported
from . import compression
from . import options as given
from . import script as scripts
from . import trace as traces
from .file import require_weights, tensor_names, weight_file, weighted_layers
from .session import open_session

DEVICES = {"cpu": 0, "metal": 1, "cuda": 2, "opencl": 3, "nn": 5, "opengl": 6, "vulkan": 7}
SWITCHES = {
    "--targetVersion=1.0": {"Clip", "Erf", "InstanceNormalization", "MatMul", "ReduceMean", "Tanh"},  # older fusions
    "--useGeluApproximation=0": {"Erf", "Gelu", "Tanh"},
    "--convertMatmulToConv=0": {"Einsum", "Gemm", "MatMul"},
    "--useOriginRNNImpl": {"GRU", "LSTM", "RNN"},
    "--groupConvNative": {"Conv", "ConvTranspose"},
}
PRECISIONS = {"normal": 0, "high": 1, "low": 2}
WINOGRAD_LEVEL, GEOMETRY_MASK, ALL_BUT_REGION_FUSION = 3, 4, 0xFFFE  # of MNN's hints
# As an application turns each off.
CALLS = {
    ("fusion", "off"): "region fusion off: set_hint(4, 65534) on the runtime manager",
    ("winograd", "off"): "Winograd convolution off: set_hint(3, 0) on the runtime manager",
    ("loading", "dynamic"): "op-by-op loading: load_module_from_file(..., dynamic=True)",
}
STAGES = {
    "winograd": ("kernel", "Winograd convolution"),
    "fusion": ("geometry", "region fusion"),
    "loading": ("geometry",),
}
LAYOUTS = ("NCHW", "NHWC", "NC4HW4")
ROUTINE = (
    "The device supports|CPU Group|Don't has bizCode|Start to |ONNX Model (ir|opset) version|(in|out)putTensors"
    "|Converted Success|Check convert result|output: |Check it out|Use While to|The model has subgraphs"
)
LEFT_TO_THE_CPU = re.compile(r"[Dd]on't support (?:type \[?|\d+, |for .*, type=)(\w+)")


class Mnn(Engine):
    defaults: ClassVar[Mapping[str, str]] = {
        "args": "",
        "precision": "normal",
        "threads": "1",
        "device": "cpu",
        "api": "module",
        "memory": "normal",
        "winograd": "on",
        "fusion": "on",
        "loading": "static",
        "plan": "",  # a compression file's text, or "none". With either, a .mnn file is converted again.
    }
    run_options = ("api", "memory", "precision", "threads", "winograd", "fusion", "loading")
    stages = STAGES
    takes_hints = True
    patchable = forkable = True
    noise = rf"^(\[\d\d:\d\d:\d\d\] \S*:\d+: )?(({ROUTINE}).*)?"

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        super().__init__(options, printed)
        import _tools
        import MNN

        self.mnn, self.tools = MNN, _tools
        self.arguments = shlex.split(self.options["args"])
        plan = given.value_of(self.arguments, given.PLAN)
        self.plan = compression.read_plan(Path(plan)) if plan else None
        self.device, self.precision = self.choice("device", DEVICES), self.choice("precision", PRECISIONS)
        self.threads = self.number("threads") or 1
        self.session = self.choice("api", {"module": False, "session": True})
        self.memory = self.choice("memory", {"normal": 0, "low": 2})
        self.patchable = self.patchable and not self.session
        self.static_ways = {} if self.session else {"MNN's Session API (mnn:api=session)": {"api": "session"}}
        # On a GPU, "normal" precision stores tensors as float16.
        self.half = self.precision == PRECISIONS["low"] or bool(self.device and self.precision != PRECISIONS["high"])
        self.rounding = self._rounding()
        self.notes += given.surprises(self.arguments)
        self.winograd = self.choice("winograd", {"on": True, "off": False})
        self.fusion = self.choice("fusion", {"on": True, "off": False})
        self.dynamic = self.choice("loading", {"static": False, "dynamic": True})
        self.is_plain = not (
            self.session or self.half or self.device or self.memory or self.threads > 1 or self.hints()
        )
        if self.dynamic and not self.is_plain:
            raise CannotCheck("With loading=dynamic MNN ignores its other run-time options. Leave them out.")
        self.patchable = self.patchable and not self.dynamic
        self.float32 = {"precision": "high"}
        self.check_precision()
        if self.device:
            self.notes.append(
                f"MNN runs on the CPU any op that its {self.options['device']} back end lacks. Most builds do not "
                "say which, so some nodes may have been judged on the CPU."
            )

    def describe(self) -> str:
        return f"MNN {self.mnn.version()}"

    def convert(self, model: Path, folder: Path) -> Path:
        plan, is_converted = self.options["plan"], model.suffix == ".mnn"
        if is_converted and not plan:
            require_weights(model)
            return model
        program, arguments = folder / "model.mnn", self.arguments
        if plan.startswith("{"):
            (folder / "plan.json").write_text(plan)
            arguments = [*arguments, given.PLAN, str(folder / "plan.json")]
        kind = "MNN" if is_converted else "ONNX"
        self.call_converter(["-f", kind, "--modelFile", str(model), "--MNNModel", str(program), *arguments])
        printed = self.printed()
        if unknown := re.search(r"Not support option: (\S+)", printed):  # it would go on without
            raise CannotCheck(f"MNN's converter has no option {unknown[1]!r}. Check --convert-args.")
        if self.plan and (complaint := re.search(r"status.message.*?=s? ?(.*)|Failed to parse compression", printed)):
            raise compression.unreadable(self.plan.path, (complaint[1] or "it cannot be parsed").split(" in ")[0])
        if unsupported := re.search("These Op Not Support:(.*)", printed):
            raise Unsupported(re.findall(r"::(\S+)", unsupported[1]))
        if not program.exists():  # the converter's own result is always True
            raise Refused("convert")
        if weight_file(program).exists():
            require_weights(program)
        return program

    def verify(self, program: Path) -> None:
        if self.plan:
            self.plan.require_applied(weighted_layers(program))

    def switches(self, op_types: Collection[str]) -> Mapping[str, Mapping[str, str]]:
        found = {}
        for switch, affected in SWITCHES.items():
            if not affected.isdisjoint(op_types) and switch.split("=")[0] not in self.options["args"]:
                arguments = shlex.join([*self.arguments, switch])
                found[f"MNNConvert -f ONNX --modelFile MODEL.onnx --MNNModel MODEL.mnn {arguments}"] = {
                    "args": arguments
                }
        useful = {
            "winograd": "Conv" in op_types,
            "fusion": self.takes_hints,
            "loading": self.takes_hints and self.is_plain,
        }
        for (key, value), call in CALLS.items():
            if useful[key] and self.options[key].lower() != value:
                found[f"{call}, or mnn:{key}={value} here"] = {key: value}
        return found

    def trace(self, model: Path, folder: Path) -> Trace | None:
        program = folder / "model.mnn"
        self.call_converter(
            ["-f", "ONNX", "--modelFile", str(model), "--MNNModel", str(program), *self.arguments, "--dumpPass"]
        )
        if "[DumpPass]" not in (printed := self.printed()):  # before MNN 3.4
            return None
        return traces.read(printed, program) if program.exists() else Trace(stage=self.stage_of(printed))

    def stage_of(self, printed: str) -> str:
        return traces.stage_of(printed)

    def call_converter(self, arguments: list[str]) -> None:
        self.tools.mnnconvert(["mnnconvert", *arguments])

    def tensors(self, program: Path) -> Collection[str] | None:
        return tensor_names(program)

    def config(self) -> dict[str, int]:
        return {"backend": self.device, "precision": self.precision, "numThread": self.threads, "memory": self.memory}

    def hints(self) -> dict[int, int]:
        return {
            **({} if self.winograd else {WINOGRAD_LEVEL: 0}),
            **({} if self.fusion else {GEOMETRY_MASK: ALL_BUT_REGION_FUSION}),
        }

    def load(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Loaded:
        known = tensor_names(program)
        inputs = [name for name in feeds if name in known]
        for name in inputs:  # a model that cannot be fed is not judged, even by whether it loads
            narrowed(name, feeds[name])
        if self.session:
            return self._session(program, inputs, outputs)
        # Without a runtime manager the loader takes four threads, whatever it is told.
        runtime = self.mnn.nn.create_runtime_manager((self.config(),))
        for hint in self.hints().items():
            runtime.set_hint(*hint)
        self.check_device()
        try:
            net = self.mnn.nn.load_module_from_file(
                str(program), inputs, list(outputs), runtime_manager=runtime, dynamic=self.dynamic
            )
        except SystemError:
            raise Refused("load") from None
        self.check_device()

        layouts = dict(self.layouts)

        def call(feeds: Values) -> Values:
            variables = [self.variable(name, feeds[name], layouts.get(name)) for name in inputs]
            results = net.forward(variables)
            self.check_device()
            if len(results) != len(outputs):
                raise Refused("run")
            return _Results(self, dict(zip(outputs, results, strict=True)), (net, runtime, variables))

        return call

    def _session(self, program: Path, inputs: Sequence[str], outputs: Sequence[str]) -> Loaded:
        run = open_session(self.mnn, str(program), self.config(), self.hints(), outputs)

        def call(feeds: Values) -> Values:
            results = run({name: self.variable(name, feeds[name], None) for name in inputs})
            self.check_device()
            if not results:
                raise Refused("run")
            return dict(zip(outputs, results, strict=True))

        return call

    def script(self, feeds: Values, expected: Values) -> Script:
        return scripts.script(self.arguments, *self.script_parts(), feeds, expected)

    def script_parts(self) -> tuple[str, dict[str, str]]:
        """The lines that convert and run the model, and the programs that they need."""
        if self.session:
            return scripts.by_session(self.config(), self.hints()), {}
        return scripts.by_module(self.config(), self.hints(), self.dynamic), {}

    def check_precision(self) -> None:
        if self.precision == PRECISIONS["low"] and not self.device and "fp16:0" in self.printed():
            raise CannotCheck(
                "This CPU has no float16 arithmetic, so precision=low would run in float32. Leave it out, or see "
                "what a phone does with mnn:emulate=cortex-a76,precision=low."
            )

    def check_device(self) -> None:
        """Refuse a run that is wholly on the CPU, and note the single ops that are, if the build names them."""
        printed, device = self.printed() if self.device else "", self.options["device"]
        if re.search("Can't Find type=|Create Backend Failed|Use cpu", printed, re.IGNORECASE):
            raise CannotCheck(
                f"This build of MNN has no {device} back end and would run on the CPU instead. "
                "Give a build that has it, as mnn:converter=PATH."
            )
        self.notes += [
            f"MNN ran {op} on the CPU, not on {device}." for op in sorted({*LEFT_TO_THE_CPU.findall(printed)})
        ]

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

    def variable(self, name: str, value: Value, as_read: Any) -> Any:
        expr, array = self.mnn.expr, narrowed(name, value)
        kind = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8, "int8": expr.int8}[array.dtype.name]
        shape, layout_name = as_read or (list(array.shape), "NCHW")
        layout = getattr(expr, layout_name)
        if np.prod(shape) != array.size:
            shape = list(array.shape)
        if not array.size:
            return expr.placeholder(shape, expr.NCHW, kind)
        packed = layout == expr.NC4HW4
        data = array.tobytes() if kind == expr.int8 else array
        variable = expr.const(data, shape, expr.NCHW if packed else layout, kind)
        return expr.convert(variable, layout) if packed else variable

    def _rounding(self) -> float:
        half_weights = given.value_of(self.arguments, "--fp16") is not None
        planned = [*self.plan.bits.values(), 8 * self.plan.activations] if self.plan and not half_weights else []
        if bits := [min(max(bits, 2), 8) for bits in (given.weight_bits(self.arguments), *planned) if bits]:
            return INT8_ROUNDING * float(2 ** (8 - min(bits)))
        return HALF_ROUNDING if self.half or half_weights else 0.0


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
    def __init__(self, engine: Mnn, variables: dict[str, Any], owners: object) -> None:
        self._engine, self._variables, self._owners = engine, variables, owners

    def __getitem__(self, name: str) -> Value:
        variable = self._variables[name]
        array = self._engine.read(variable)
        layout = next(item for item in LAYOUTS if getattr(self._engine.mnn.expr, item) == variable.data_format)
        self._engine.layouts[name] = [list(array.shape), layout]
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)
