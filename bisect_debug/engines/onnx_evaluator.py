"""The reference evaluator that ships with onnx: slow, and as near to the specification as code gets."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..arrays import Values
from .protocol import Engine, Script, Unsupported

FIRST_DEQUANTIZE = 19  # the evaluator has no older DequantizeLinear


class OnnxEvaluator(Engine):
    defaults: ClassVar[Mapping[str, str]] = {"precision": "high", "threads": "1", "device": "cpu"}
    faithful = True

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        super().__init__(options, printed)
        for option, only in self.defaults.items():
            self.choice(option, {only: only})
        import onnx.reference.ops

        self.onnx = onnx

    def describe(self) -> str:
        return f"onnx {self.onnx.__version__} reference evaluator"

    def script(self, feeds: Values, expected: Values) -> Script:
        return Script("import onnx.reference", "return onnx.reference.ReferenceEvaluator(MODEL).run(names, feeds)")

    def run(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Values:
        from ..graph import external
        from ..graph.index import Graph

        model = self.onnx.load(program, load_external_data=False)
        for tensor, _ in external.spans(model):
            tensor.CopyFrom(external.loaded(tensor, program.parent))
        graph = Graph(model)  # the evaluator takes nodes in the order given
        constants = [node for node in graph.constants.values() if isinstance(node, self.onnx.NodeProto)]
        model.graph.CopyFrom(
            self.onnx.helper.make_graph(
                [*constants, *graph.nodes], "sorted", model.graph.input, model.graph.output, model.graph.initializer
            )
        )
        if any(node.op_type == "DequantizeLinear" for node in graph.nodes) and graph.opset < FIRST_DEQUANTIZE:
            model = self.onnx.version_converter.convert_version(model, FIRST_DEQUANTIZE)
        try:
            evaluator = self.onnx.reference.ReferenceEvaluator(model)
        except NotImplementedError as error:
            print(str(error).split(", known")[0])
            raise Unsupported(re.findall(r"(?:operator|Node type) '(\w+)'", str(error))[:1]) from None
        with np.errstate(all="ignore"):
            results = evaluator.run(list(outputs), dict(feeds))
        optional = {value.name for value in model.graph.output if value.type.HasField("optional_type")}
        boxed = optional.intersection(
            name for node in graph.nodes if node.op_type == "Optional" for name in node.output
        )
        values = (value[0] if name in boxed else value for name, value in zip(outputs, results, strict=True))
        return {n: np.asarray(v) if isinstance(v, np.generic) else v for n, v in zip(outputs, values, strict=True)}
