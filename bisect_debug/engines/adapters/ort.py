"""ONNX Runtime."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ...arrays import Values
from ...errors import CannotCheck
from ..base import CannotExchange, Engine, Refused, Unsupported

CPU = "CPUExecutionProvider"
_NOT_IN_NUMPY = re.compile(r"bfloat16|float[468]|int[24]\b")


class OnnxRuntime(Engine):
    defaults: ClassVar[Mapping[str, str]] = {
        "optimize": "all",
        "provider": "cpu",
        "precision": "high",
        "threads": "0",
        "libraries": "",
    }

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        options = {"provider" if key == "device" else key: value for key, value in options.items()}
        super().__init__(options, printed)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self.ort = onnxruntime
        onnxruntime.set_default_logger_severity(3)
        levels = onnxruntime.GraphOptimizationLevel
        self.level = self.choice(
            "optimize",
            {
                "none": levels.ORT_DISABLE_ALL,
                "basic": levels.ORT_ENABLE_BASIC,
                "extended": levels.ORT_ENABLE_EXTENDED,
                "all": levels.ORT_ENABLE_ALL,
            },
        )
        available = onnxruntime.get_available_providers()
        self.options["provider"] = self.options["provider"].removesuffix("ExecutionProvider")
        self.provider = self.choice("provider", {p.removesuffix("ExecutionProvider").lower(): p for p in available})
        self.fast_math = self.choice("precision", {"high": False, "low": True})
        self.threads = self.number("threads")
        self.faithful = self.level == levels.ORT_DISABLE_ALL and self.provider == CPU and not self.fast_math
        self._session_options()  # a library that does not load is no fault of a model

    def describe(self) -> str:
        return f"ONNX Runtime {self.ort.__version__}"

    def run(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Values:
        provider_options = {"use_tf32": int(self.fast_math)} if self.provider.startswith("CUDA") else {}
        try:
            session = self.ort.InferenceSession(
                str(program), self._session_options(), [self.provider], [provider_options], enable_fallback=False
            )
        except Exception as error:
            print(error)
            if "fallback to CPU EP has been explicitly disabled" in str(error):
                raise CannotCheck(
                    f"{self.provider} would leave some nodes to the CPU, so it cannot be judged."
                ) from None
            if missing := re.search(r"(?:implementation for |Fatal error: \S*:)(\w+)\(-?\d+\)", str(error)):
                raise Unsupported([missing[1]]) from None
            raise Refused("load") from None
        if session.get_providers()[0] != self.provider:
            raise CannotCheck(f"{self.provider} did not start, and the CPU would run instead. Check its libraries.")
        for item in session.get_inputs():
            if _NOT_IN_NUMPY.search(item.type):
                raise CannotExchange(f"ONNX Runtime cannot be fed {item.name!r}, a {item.type}, from Python")
        hidden = {item.name for item in session.get_outputs() if _NOT_IN_NUMPY.search(item.type)}
        names = [name for name in outputs if name not in hidden]
        taken = {item.name for item in session.get_inputs()}
        start = time.perf_counter()
        results = session.run(names, {name: feeds[name] for name in feeds if name in taken}) if names else []
        self.seconds = time.perf_counter() - start
        return dict(zip(names, results, strict=True))

    def _session_options(self) -> Any:
        options = self.ort.SessionOptions()
        options.graph_optimization_level = self.level
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        # A session runs once, beside the other engine: no arena to keep, no spinning on its core.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self.faithful:
            options.add_session_config_entry("session.disable_prepacking", "1")
        if self.fast_math:
            options.add_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
        if self.provider != CPU:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        for library in filter(None, self.options["libraries"].split(os.pathsep)):
            try:
                options.register_custom_ops_library(library)
            except Exception as error:
                raise CannotCheck(f"The custom op library {library} does not load: {error}") from None
        return options
