"""The reference with every tensor and constant truly rounded to float16. Each node still computes in float32."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar

from .exposing import Exposing
from .protocol import HALF_ROUNDING


class Float16(Exposing):
    defaults: ClassVar[Mapping[str, str]] = {"keep": "[]", "threads": "0", "libraries": ""}
    can_spare = True

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        super().__init__(options, printed)
        self.half, self.rounding = True, HALF_ROUNDING

    def describe(self) -> str:
        return f"float16 rounding on {self.runtime.describe()}"

    def convert(self, model: Path, folder: Path) -> Path:
        from ..graph import halves

        keep = json.loads(self.options["keep"])
        return halves.save_rounded(model, folder / "rounded.onnx", every_float=True, keep=keep)
