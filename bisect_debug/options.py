"""Everything that a run can be told. Each field is a keyword of the API and a flag of the command line."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from . import files
from .arrays import Values
from .errors import CannotCheck

PathLike: TypeAlias = "str | os.PathLike[str]"
Source: TypeAlias = "PathLike | Values"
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

    reference: str = "ort"
    target: str = "mnn"
    against: PathLike | None = None
    convert_args: str = ""
    custom_op_libraries: Sequence[PathLike] = ()

    rtol: float | None = None
    atol: float | None = None
    metric: str | None = None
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
        flags += [(self.save_inputs, files.ARRAYS), (self.save_tensors, files.ARRAYS), (self.fix, files.MODEL)]
        return [(Path(path), kind) for path, kind in flags if path]

    @property
    def wants_layers(self) -> bool:
        return bool(self.layers or self.csv or self.html)

    @property
    def least_cosine(self) -> float | None:
        if self.metric is None:
            return None
        match = re.fullmatch(r"\s*cosine\s*[:=]\s*(0?\.\d+)\s*", self.metric, re.IGNORECASE)
        if not match:
            raise CannotCheck(
                f"--metric {self.metric} is not valid. Write cosine: and a number below 1, as cosine:0.999."
            )
        return float(match[1])

    def validate(self) -> None:
        if self.least_cosine is not None and (self.rtol is not None or self.atol is not None):
            raise CannotCheck("--metric replaces the rule that --rtol and --atol adjust. Give one or the other.")
        least = {"rtol": 0, "atol": 0, "seed": 0, "trials": 1, "memory_mb": 1, "timeout": 0.001, "max_time": 0.001}
        for name, bound in least.items():
            if (value := getattr(self, name)) is not None and not bound <= value < math.inf:
                raise CannotCheck(f"--{name.replace('_', '-')} must be a number of at least {bound}, not {value}.")
        if self.fill not in get_args(Fill):
            raise CannotCheck(f"--fill must be one of {', '.join(get_args(Fill))}, not {self.fill!r}.")
        if self.anonymize and not self.repro:
            raise CannotCheck("--anonymize changes what --repro writes. Add --repro DIR.")
