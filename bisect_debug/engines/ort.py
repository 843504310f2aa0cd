"""ONNX Runtime."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..arrays import Values
from ..errors import CannotCheck, suggest
from .protocol import HALF_ROUNDING, CannotExchange, Engine, Loaded, Refused, Script, Unsupported

CPU = "CPUExecutionProvider"
_NOT_IN_NUMPY = re.compile(r"bfloat16|float[468]|int[24]\b")
# The names by which its optimisers are turned off. It ignores one that it does not know.
OPTIMISERS = """EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination
    CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion
    GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion MatMul_BatchNormalization
    LabelEncoderFusion ClipQuantRewrite ReluQuantRewrite DoubleQDQPairsRemover ConstantSharing
    CommonSubexpressionElimination ConstantFolding MatMulAddFusion ReshapeFusion FreeDimensionOverrideTransformer
    QDQPropagationTransformer WeightBiasQuantization WhereDummyDq TransposeOptimizer
    TransposeOptimizer_CPUExecutionProvider QDQS8ToU8Transformer QDQSelectorActionTransformer GemmActivationFusion
    MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion ConvActivationFusion GeluFusion GeluFusionL1 GeluFusionL2
    LayerNormFusion LayerNormFusionL1 LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion
    GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion GroupQueryAttentionFusion
    SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion QuickGeluFusion SwiGluFusion BiasSoftmaxFusion
    BiasDropoutFusion MatMulScaleFusion MatMulActivationFusion MatMulNBitsFusion DQMatMulNBitsFusion
    SliceConcatToSpaceToDepthFusion QDQFinalCleanupTransformer NchwcTransformer NhwcTransformer
    ConvAddActivationFusion Avx2WeightS8ToU8Transformer FuseFp16InitializerToFp32NodeTransformer"""
SCRIPT = """\
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{level}
options.intra_op_num_threads = {threads}
{settings}feeds = {{name: value.astype(object) if value.dtype.kind == "U" else value for name, value in feeds.items()}}
return onnxruntime.InferenceSession(MODEL, options, {providers!a}{disabled}).run(names, feeds)"""


class OnnxRuntime(Engine):
    defaults: ClassVar[Mapping[str, str]] = {
        "optimize": "all",
        "provider": "cpu",
        "precision": "high",
        "threads": "0",
        "libraries": "",
        "float16": "widened",
        "disable": "",
    }

    run_options = ("disable",)

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        options = {"provider" if key == "device" else key: value for key, value in options.items()}
        super().__init__(options, printed)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self.ort = onnxruntime
        onnxruntime.set_default_logger_severity(3)
        onnxruntime.set_seed(0)  # so that a run with random ops can be repeated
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
        if self.fast_math and not (self.provider.startswith("CUDA") or (self.provider == CPU and _has_bfloat16())):
            raise CannotCheck(
                "ort:precision=low acts only with CUDA, and on arm64 Linux with bfloat16. Here ONNX Runtime would "
                "run in float32, so leave it out."
            )
        self.disabled = re.findall(r"\w+", self.options["disable"])
        self.passes = [
            name for name in OPTIMISERS.split() if name not in self.disabled and self.level != levels.ORT_DISABLE_ALL
        ]
        for name in set(self.disabled).difference(OPTIMISERS.split()):
            self.notes.append(
                f"ONNX Runtime may have no optimiser {name}, and would ignore it.{suggest(name, self.passes)}"
            )
        self.forkable = self.provider == CPU
        self.threads = self.number("threads")
        self.faithful = self.level == levels.ORT_DISABLE_ALL and self.provider == CPU and not self.fast_math
        self.true_half = {"float16": "true"} if self.provider == CPU else {}
        self.half = self.choice("float16", {"widened": False, "true": True})
        self.faithful = self.faithful and not self.half
        self.rounding = HALF_ROUNDING * self.half
        self._session_options()  # a library that does not load is no fault of a model

    def describe(self) -> str:
        return f"ONNX Runtime {self.ort.__version__}"

    def convert(self, model: Path, folder: Path) -> Path:
        """On a CPU, ONNX Runtime computes most float16 ops in float32, and keeps float32 between them."""
        if not self.half:
            return model
        from ..graph import halves

        return halves.save_rounded(model, folder / "rounded.onnx", every_float=False)

    def load(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Loaded:
        try:
            session = self.ort.InferenceSession(
                str(program),
                self._session_options(),
                [self.provider],
                [self._provider_options()],
                enable_fallback=False,
                disabled_optimizers=self.disabled,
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
        session.disable_fallback()  # 1.20 ignores the argument above
        if session.get_providers()[0] != self.provider:
            raise CannotCheck(f"{self.provider} did not start, and the CPU would run instead. Check its libraries.")
        for item in session.get_inputs():
            if _NOT_IN_NUMPY.search(item.type):
                raise CannotExchange(f"ONNX Runtime cannot be fed {item.name!r}, a {item.type}, from Python")
        hidden = {item.name for item in session.get_outputs() if _NOT_IN_NUMPY.search(item.type)}
        names = [name for name in outputs if name not in hidden]
        taken = {item.name for item in session.get_inputs()}

        def call(feeds: Values) -> Values:
            results = session.run(names, {name: feeds[name] for name in feeds if name in taken}) if names else []
            return dict(zip(names, results, strict=True))

        return call

    def without(self, passes: Sequence[str]) -> Mapping[str, Mapping[str, str]]:
        names = [*self.disabled, *passes]
        call = f"InferenceSession(..., disabled_optimizers={names!a}), or ort:disable={'+'.join(names)} here"
        return {call: {"disable": "+".join(names)}}

    def script(self, feeds: Values, expected: Values) -> Script:
        settings = [f"options.add_session_config_entry({key!a}, '1')\n" for key in self._settings()]
        providers = [(self.provider, self._provider_options())]
        body = SCRIPT.format(
            level=self.level.name,
            threads=self.threads,
            settings="".join(settings),
            providers=providers,
            disabled=f", disabled_optimizers={self.disabled!a}" * bool(self.disabled),
        )
        return Script("import onnxruntime", body)

    def _provider_options(self) -> dict[str, int]:
        return {"use_tf32": int(self.fast_math)} if self.provider.startswith("CUDA") else {}

    def _settings(self) -> list[str]:
        """Those to turn on."""
        wanted = {
            "session.disable_prepacking": self.faithful,
            "mlas.enable_gemm_fastmath_arm64_bfloat16": self.fast_math,
            "session.disable_cpu_ep_fallback": self.provider != CPU,
        }
        return [key for key, on in wanted.items() if on]

    def _session_options(self) -> Any:
        options = self.ort.SessionOptions()
        options.graph_optimization_level = self.level
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        # A session runs once, beside the other engine: no arena to keep, no spinning on its core.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        for key in self._settings():
            options.add_session_config_entry(key, "1")
        for library in filter(None, self.options["libraries"].split(os.pathsep)):
            try:
                options.register_custom_ops_library(library)
            except Exception as error:
                raise CannotCheck(f"The custom op library {library} does not load: {error}") from None
        return options


def _has_bfloat16() -> bool:
    return platform.machine() == "aarch64" and " bf16" in Path("/proc/cpuinfo").read_text()
