"""Unoptimised ONNX Runtime as the base of a target, with every tensor of the model at hand."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from ..arrays import Values
from ..graph.cut import cut
from ..graph.index import Graph
from ..graph.load import load
from .ort import OnnxRuntime
from .protocol import Engine, Loaded


class Exposing(Engine):
    patchable = forkable = True

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        super().__init__(options, printed)
        passed_on = {key: self.options[key] for key in ("threads", "libraries")}
        self.runtime = OnnxRuntime({"optimize": "none", **passed_on}, printed)

    def tensors(self, program: Path) -> Collection[str] | None:
        return _graph(program).producer.keys()

    def load(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Loaded:
        graph = _graph(program)
        piece = cut(graph, graph.upstream(outputs, feeds), outputs, feeds.__getitem__)
        with tempfile.TemporaryDirectory() as folder:
            return self.runtime.load(piece.save(Path(folder, "exposed.onnx")), feeds, outputs)


@lru_cache(2)
def _graph(program: Path) -> Graph:
    return load(program)
