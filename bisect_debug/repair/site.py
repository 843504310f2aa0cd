"""A node to be rewritten, and the means to write its replacement at any opset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, defs, helper, numpy_helper

from ..arrays import Array
from ..graph import walk

END = 2**31 - 1  # "to the end", small enough for an engine that computes in 32 bits
Operand = Any  # a tensor's name, or the value of a new constant


class NotApplicable(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise NotApplicable


@dataclass
class Site:
    node: NodeProto
    opset: int
    example: Callable[[str], Array]  # a tensor's value in one run: good for its type and rank
    is_constant: Callable[[str], bool]
    open_axes: Callable[[str], Sequence[int]]  # those whose size may differ from the example's
    tag: str = "fix"  # keeps new names apart from those of earlier rewrites
    nodes: list[NodeProto] = field(default_factory=list)

    def operand(self, position: int) -> str:
        return "".join(self.node.input[position : position + 1])

    def attribute(self, name: str, default: Any = None) -> Any:
        return walk.attribute(self.node, name, default)

    def constant(self, name: str) -> Array:
        require(self.is_constant(name))
        return self.example(name)

    def size(self, name: str, axis: int) -> int:
        """Of an axis whose size is fixed."""
        shape = self.example(name).shape
        require(axis % len(shape) not in self.open_axes(name))
        return int(shape[axis])

    def like(self, name: str, value: Any) -> Array:
        return np.array(value, self.example(name).dtype)

    def new_name(self, hint: str) -> str:
        return f"{next(filter(None, self.node.output))}/{self.tag}{len(self.nodes)}_{hint}"

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        require(defs.has(op_type, self.opset))
        inputs = [self._named(operand) for operand in operands]
        name = self.new_name(op_type)
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def again(self, operands: Sequence[Operand] | None = None, **attributes: Any) -> list[str]:
        """The node itself, with other operands or attributes. An attribute set to None is dropped."""
        inputs = [self._named(operand) for operand in (self.node.input if operands is None else operands)]
        outputs = [name and f"{self.new_name(self.node.op_type)}{i}" for i, name in enumerate(self.node.output)]
        node = helper.make_node(
            self.node.op_type, inputs, outputs, self.node.name, domain=self.node.domain, **attributes
        )
        node.attribute.extend(item for item in self.node.attribute if item.name not in attributes)
        self.nodes.append(node)
        return outputs

    def cast(self, operand: Operand, dtype: Any) -> str:
        return self.op("Cast", operand, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def on_axes(self, op_type: str, operand: Operand, axes: Sequence[int]) -> str:
        """Squeeze or Unsqueeze."""
        if self.opset < 13:
            return self.op(op_type, operand, axes=list(axes))
        return self.op(op_type, operand, np.array(axes, np.int64))

    def mean(self, operand: Operand, axes: Sequence[int]) -> str:
        if self.opset < 18:
            return self.op("ReduceMean", operand, axes=list(axes))
        return self.op("ReduceMean", operand, np.array(axes, np.int64))

    def finish(self, results: str | Sequence[str]) -> list[NodeProto]:
        """The replacement, with `results` under the names of the node's own outputs."""
        new = [results] if isinstance(results, str) else results
        names = {made: output for made, output in zip(new, self.node.output, strict=True) if output}
        for node in walk.all_nodes(self.nodes):
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        return self.nodes

    def _named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(operand, order="C")))


@dataclass(frozen=True)
class Rewrite:
    """`write` returns the new names of the node's results, or raises `NotApplicable`."""

    write: Callable[[Site], str | Sequence[str]]
    op_types: tuple[str, ...]
    description: str
    rounds: bool = False  # on the reference too, some values may fall on the other side of a quantisation step

    def __call__(self, site: Site) -> list[NodeProto] | None:
        is_foreign = site.node.domain not in ("", "ai.onnx", "com.microsoft" * self.rounds)
        if self.op_types and (site.node.op_type not in self.op_types or is_foreign):
            return None
        try:
            return site.finish(self.write(site))
        except Exception:  # also where onnx cannot build or evaluate this form of the op: another rewrite may do
            return None


def rewrite(
    description: str, *op_types: str, rounds: bool = False
) -> Callable[[Callable[[Site], str | Sequence[str]]], Rewrite]:
    """With no op types, it is offered every node."""
    return lambda write: Rewrite(write, op_types, description, rounds)
