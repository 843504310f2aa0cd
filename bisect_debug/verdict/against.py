"""Holding a model against another one: what they must share, and what the first has lost."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from onnx import TensorProto

from ..engines.protocol import HALF_ROUNDING, INT8_ROUNDING
from ..errors import CannotCheck, suggest
from ..graph import walk
from ..graph.index import Graph
from ..options import Options
from ..records import Difference


@dataclass(frozen=True)
class Missing:
    """A tensor that the other model makes and this one needs, but does not make."""

    tensor: str
    makers: tuple[str, ...]  # in the other model
    readers: tuple[tuple[str, str], ...] = ()  # label and op type, in this one; none for an output

    @classmethod
    def of(cls, tensor: str, other: Graph, *readers: tuple[str, str]) -> Missing:
        return cls(tensor, tuple(other.labels[node] for node in other.producers([tensor])), readers)

    @property
    def difference(self) -> Difference:
        return Difference(self.tensor, "shape", "a tensor", "nothing", score=math.inf)


class Broken(Exception):
    """The model cannot run for lack of a tensor, which is a verdict on whatever made it from the other."""

    def __init__(self, missing: Missing) -> None:
        self.missing = missing


def require_same_interface(graph: Graph, other: Graph, options: Options) -> list[Missing]:
    """Gives the outputs that the model has lost, unless only named tensors are compared."""
    for name in other.inputs.keys() - graph.inputs.keys():
        raise CannotCheck(
            f"{options.against} takes an input {name!r} that the model does not.{suggest(name, graph.inputs)}"
        )
    made = other.producer.keys() | other.outputs
    unknown = [name for name in graph.outputs if name not in made]
    if unknown and (not options.names or len(unknown) == len(graph.outputs)):
        raise CannotCheck(
            f"{options.against} has no tensor {unknown[0]!r}, which is an output of the model."
            f"{suggest(unknown[0], made)} Tensors are matched by name, so rename it in one of the two."
        )
    for name in graph.outputs:
        if name in other.producer and not (name in graph.producer or name in graph.inputs or name in graph.constants):
            raise Broken(Missing.of(name, other))
    return [Missing.of(name, other) for name in other.outputs if name not in graph.outputs and not options.names]


def rounding(graph: Graph) -> float:
    """As `Engine.rounding`, for a model that is itself quantised or float16."""
    if any(re.search("Quantize|QLinear|Integer", node.op_type, re.IGNORECASE) for node in graph.nodes):
        return INT8_ROUNDING
    return HALF_ROUNDING if is_half(graph) else 0.0


def is_half(graph: Graph) -> bool:
    kinds = {tensor.data_type for tensor in walk.all_tensors(graph.model)}
    kinds |= {value.type.tensor_type.elem_type for value in graph.inputs.values()}
    kinds |= {walk.attribute(node, "to") for node in graph.nodes if node.op_type == "Cast"}
    return TensorProto.FLOAT16 in kinds
