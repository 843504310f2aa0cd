"""What a model declares about each of its inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper

from ..errors import CannotCheck
from ..graph.index import Graph

MAX_INPUT_BYTES = 2 << 30  # of one sample; a batch of 256 images at 640 x 640 takes 1.3 GB


@dataclass(frozen=True)
class Slot:
    """In `shape`, a string is a dynamic dimension, empty if it has no name. None: not even the rank is declared."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    sequence: bool = False
    optional: bool = False

    def fits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(isinstance(dim, str) or dim == size for dim, size in pairs)

    def __str__(self) -> str:
        dims = "any shape" if self.shape is None else ",".join("?" if dim == "" else str(dim) for dim in self.shape)
        return f"{'string' if self.dtype.kind == 'O' else self.dtype.name}[{dims}]"


def slots(graph: Graph) -> dict[str, Slot]:
    return {name: _slot(value) for name, value in graph.inputs.items()}


def require_within_limit(what: str, size: float) -> None:
    if size > MAX_INPUT_BYTES:
        raise CannotCheck(
            f"{what} would take {size / 2**30:.3g} GiB, and the limit for one sample is "
            f"{MAX_INPUT_BYTES >> 30} GiB. Use a smaller batch or size."
        )


def bytes_of(shape: Sequence[int], dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * dtype.itemsize


def _slot(value: ValueInfoProto) -> Slot:
    kind = value.type
    if optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    tensor = kind.tensor_type
    if not tensor.elem_type:
        raise CannotCheck(
            f"The input {value.name!r} is not declared as a tensor or a sequence of them, so it cannot be fed."
        )
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _symbol(dim.dim_param)
        for dim in tensor.shape.dim
    )
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return Slot(value.name, dtype, dims if tensor.HasField("shape") else None, sequence, optional)


def _symbol(text: str) -> str:
    return "" if text in ("?", "-1", "None", "*") else text
