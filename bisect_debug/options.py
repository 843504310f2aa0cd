"""Everything that a run can be told. Each field is a keyword of the API and a flag of the command line."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from . import files
from .arrays import Values
from .errors import CannotCheck

PathLike: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "PathLike | Values"
Metric: TypeAlias = "str | Callable[[Any, Any], float] | tuple[Callable[[Any, Any], float], float]"
Metrics: TypeAlias = "Metric | Sequence[Metric] | Mapping[str, Metric] | None"
Fill = Literal["random", "ones", "zeros", "arange"]


@dataclass(frozen=True, kw_only=True)
class Options:
    tensors: Sequence[str] = ()
    all_faults: bool = False

    inputs: Source | Sequence[Source] = ()
    seed: int = 0
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    fill: Fill = "random"
    trials: int = 1
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool = False
    sample_rate: int = 16000
    tokenizer: PathLike | None = None

    reference: str = "ort"
    target: str = "mnn"
    against: PathLike | None = None
    convert_args: str = ""
    custom_op_libraries: Sequence[PathLike] = ()

    rtol: float | None = None
    atol: float | None = None
    metric: Metrics = None
    timeout: float | None = None
    max_time: float | None = None
    memory_mb: int = 2048

    json: PathLike | None = None
    html: PathLike | None = None
    layers: bool = False
    csv: PathLike | None = None
    save_inputs: PathLike | None = None
    save_tensors: PathLike | None = None
    repro: PathLike | None = None
    anonymize: bool = False
    fix: PathLike | None = None

    @property
    def sources(self) -> list[Source]:
        return [self.inputs] if isinstance(self.inputs, (str, os.PathLike, Mapping)) else list(self.inputs)

    @property
    def names(self) -> list[str]:
        return [self.tensors] if isinstance(self.tensors, str) else list(dict.fromkeys(self.tensors))

    @property
    def output_files(self) -> list[tuple[Path, files.Kind]]:
        flags = [(self.json, files.REPORT), (self.html, files.PAGE), (self.csv, files.LAYER_TABLE)]
        flags += [(self.save_inputs, files.ARRAYS), (self.save_tensors, files.ARRAYS)]
        if self.fix:
            made, plan, source = self.fix_files
            flags += [(source, files.MODEL), *[(made, files.CONVERTED), (plan, files.PLAN)] * (made != source)]
        return [(Path(path), kind) for path, kind in flags if path]

    @property
    def fix_files(self) -> tuple[Path, Path, Path]:
        """What `fix` names; and for a converted file, its compression file and the ONNX model that it is made from."""
        path = Path(self.fix or "")
        return path, Path(f"{path}.json"), Path(f"{path}.onnx") if path.suffix.lower() == ".mnn" else path

    @property
    def wants_layers(self) -> bool:
        return bool(self.layers or self.csv or self.html)

    def validate(self) -> None:
        least = {"rtol": 0, "atol": 0, "seed": 0, "trials": 1, "memory_mb": 1, "timeout": 0.001, "max_time": 0.001}
        for name, bound in {**least, "sample_rate": 1000}.items():
            if (value := getattr(self, name)) is not None and not bound <= value < math.inf:
                raise CannotCheck(f"--{name.replace('_', '-')} must be a number of at least {bound}, not {value}.")
        if self.fill not in get_args(Fill):
            raise CannotCheck(f"--fill must be one of {', '.join(get_args(Fill))}, not {self.fill!r}.")
        if self.anonymize and not self.repro:
            raise CannotCheck("--anonymize changes what --repro writes. Add --repro DIR.")
