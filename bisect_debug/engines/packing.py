"""What an engine's converter does to weights, for the search and for `--fix`. It reads files and runs nothing."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..arrays import Array
from .spec import EngineSpec

Format = tuple[int, int]  # bits, 0 for floats; and the input channels that share a scale, 0 for all


@dataclass(frozen=True, eq=False)
class Layer:
    """An op with weights in a converted file, in ONNX's terms."""

    name: str  # begins with the name of a tensor of the ONNX model, if any
    source: str  # its operand and result in the converted file; empty if they cannot be read
    result: str
    op_type: str  # Conv or ConvTranspose
    attributes: Mapping[str, Any]
    shape: tuple[int, ...]
    bits: int  # 0 for float32
    weights: Callable[[], Array | None]  # those that it really holds; None in a form that cannot be read
    bias: Array
    clip: tuple[float, float]


@dataclass(frozen=True)
class Recipe:
    """A way to convert. With neither field it keeps the weights as they are."""

    flags: tuple[str, ...] = ()
    layers: tuple[tuple[str, Format], ...] = ()  # those that differ from what the flags say


class Packing(abc.ABC):
    """For one set of the user's options."""

    suffix: str  # of a converted file
    given: Recipe  # the user's
    can_spare: bool  # single layers can be left in floats under it
    rounds_operands: bool  # at run time, to 8 bits
    least_span: float  # weights that share a scale and span less may all become one value
    whole_model: Sequence[Recipe]  # worth trying
    for_layers: Sequence[tuple[str, ...]]  # flags that go with a format for each layer, the quickest to convert first

    @abc.abstractmethod
    def beside(self, lossless: EngineSpec) -> Packing:
        """The same choices for the weights, with these other options."""

    @abc.abstractmethod
    def label(self, recipe: Recipe) -> str:
        """Its flags in short, without those that its layers' own formats overrule."""

    @abc.abstractmethod
    def layers(self, program: Path) -> list[Layer]: ...

    @abc.abstractmethod
    def with_weights(self, exact: Path, weights: Mapping[str, Array], copy: Path) -> None:
        """Copies a file of float weights, with these in their place."""

    @abc.abstractmethod
    def formats(self, layer: Layer) -> dict[Format, int]:
        """Those that the layer can have, with the bytes that each takes."""

    @abc.abstractmethod
    def options(self, recipe: Recipe) -> dict[str, str]:
        """Under which the engine's `convert` follows it, from the ONNX file or from a converted one in floats."""

    @abc.abstractmethod
    def command(self, recipe: Recipe, model: Path, out: Path, plan: Path) -> tuple[str, str]:
        """For a shell, and the content of the file `plan` if it needs one."""

    @abc.abstractmethod
    def companions(self, program: Path) -> list[Path]:
        """Further files that belong to it. Their names begin with its own."""
