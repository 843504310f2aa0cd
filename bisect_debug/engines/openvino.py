"""OpenVINO."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..arrays import Values, type_text
from ..errors import CannotCheck
from .protocol import BFLOAT_ROUNDING, HALF_ROUNDING, CannotExchange, Engine, Loaded, Refused, Script, Unsupported

PRECISION = "INFERENCE_PRECISION_HINT"
ROUNDING = {"f32": 0.0, "f16": HALF_ROUNDING, "bf16": BFLOAT_ROUNDING}
IMPORTS = 'sys.modules["openvino_telemetry"] = None\nimport openvino'
SCRIPT = """\
results = openvino.Core().compile_model(MODEL, {device!a}, {config!a})(feeds)
return [results[name] for name in names]"""


class OpenVino(Engine):
    # Left to itself it computes in bf16 on CPUs that have it, which buries small faults.
    defaults: ClassVar[Mapping[str, str]] = {"precision": "f32", "threads": "0", "device": "cpu"}

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        super().__init__(options, printed)
        # The import sends an event if it can import this module, and uses a stub if it cannot.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        self.version, self.core = openvino.__version__, openvino.Core()
        self.rounding = self.choice("precision", ROUNDING)
        self.device = self.choice("device", {name.lower(): name for name in self.core.available_devices})
        self.precision = self.options["precision"].lower()
        # Unless the group size is 0 it quantises the activations that meet quantised weights, in f32 too.
        self.config: dict[str, str | int] = {PRECISION: self.precision, "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
        if self.device == "CPU":
            self.config["INFERENCE_NUM_THREADS"] = self.number("threads")

    def describe(self) -> str:
        return f"OpenVINO {self.version.split('-')[0]}"

    def script(self, feeds: Values, expected: Values) -> Script:
        return Script(IMPORTS, SCRIPT.format(device=self.device, config=self.config))

    def load(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Loaded:
        for name, value in feeds.items():
            if not isinstance(value, np.ndarray):
                raise CannotExchange(f"OpenVINO cannot be fed {name!r}, which is a {type_text(value)}")
        try:
            compiled = self.core.compile_model(self.core.read_model(program), self.device, self.config)
        except Exception as error:
            print(error)
            if missing := re.search("No conversion rule found for operations: (.*)", str(error)):
                raise Unsupported(re.findall(r"(\w+)(?:-\d+)?(?:,|\s*$)", missing[1])) from None
            raise Refused("load") from None
        if not all(device.startswith(self.device) for device in np.ravel(compiled.get_property("EXECUTION_DEVICES"))):
            raise CannotCheck(f"OpenVINO would not run this model on {self.device}, so that device cannot be judged.")
        if (used := compiled.get_property(PRECISION).get_type_name()) != self.precision:
            raise CannotCheck(f"OpenVINO has no {self.precision} on this {self.device}, and would run in {used}.")

        def call(feeds: Values) -> Values:
            given = {port: feeds[name] for port in compiled.inputs for name in port.get_names() if name in feeds}
            results = compiled(given)
            return {name: np.array(results[name]) for name in outputs}

        return call
