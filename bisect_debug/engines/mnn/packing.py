"""MNN's ways of storing weights."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ...arrays import Array
from ..packing import Format, Layer, Packing, Recipe
from ..spec import EngineSpec
from . import compression, layers
from . import options as given
from .file import weight_file

EIGHT = ("--weightQuantBits", "8")
BITS, BLOCKS = (8, 6, 5, 4, 3, 2), (16, 32, 64, 128)
SCALE_BYTES = 8  # of each block: its lowest weight and its step


class MnnPacking(Packing):
    suffix = ".mnn"
    least_span = 3e-4

    def __init__(self, spec: EngineSpec) -> None:
        words = shlex.split(spec.option("args"))
        lossy, self._others = given.split(words, given.LOSSY)
        self._storage, self._others = given.split(self._others, (given.EXTERNAL,))
        self.given, self._exact = Recipe(tuple(lossy) if spec.exact else ()), spec.exact
        self.can_spare = given.value_of(words, "--fp16") is None
        self.rounds_operands = spec.option("memory").lower() == "low"
        blocks = [Recipe((*EIGHT, "--weightQuantBlock", block, "--hqq")) for block in ("64", "32", "16")]
        self.whole_model = [Recipe(EIGHT), Recipe((*EIGHT, "--hqq")), *blocks, Recipe(("--fp16",))]
        self.for_layers = [EIGHT, (*EIGHT, "--hqq")]

    def beside(self, lossless: EngineSpec) -> Packing:
        flags = shlex.join([*self.given.flags, *self._storage])
        return MnnPacking(
            replace(lossless.with_option("args", f"{lossless.option('args')} {flags}"), exact=self._exact)
        )

    def label(self, recipe: Recipe) -> str:
        return " ".join(given.split(recipe.flags, EIGHT[:1])[1] if recipe.layers else recipe.flags)

    def layers(self, program: Path) -> list[Layer]:
        return layers.read(program)

    def with_weights(self, exact: Path, weights: Mapping[str, Array], copy: Path) -> None:
        layers.with_weights(exact, weights, copy)

    def formats(self, layer: Layer) -> dict[Format, int]:
        """With `memory=low` only 4 and 8 bits have kernels of their own."""
        count, (rows, channels, *_) = math.prod(layer.shape), layer.shape
        is_plain = layer.op_type == "Conv" and layer.attributes["group"] == 1
        blocks = [0, *(block for block in BLOCKS if is_plain and block < channels and not channels % block)]
        sizes = {
            (bits, block): count * bits // 8 + 2**bits + SCALE_BYTES * rows * (channels // block if block else 1)
            for bits in ((8, 4) if self.rounds_operands else BITS)
            for block in blocks
        }
        return {(0, 0): 4 * count, **(sizes if layer.source else {(8, 0): sizes[8, 0]})}

    def options(self, recipe: Recipe) -> dict[str, str]:
        flags, plan = self._planned(recipe)
        return {"args": shlex.join([*self._others, *flags, *self._storage]), "plan": plan or "none"}

    def command(self, recipe: Recipe, model: Path, out: Path, plan: Path) -> tuple[str, str]:
        flags, text = self._planned(recipe)
        words = ["MNNConvert", "-f", "ONNX", "--modelFile", str(model), "--MNNModel", str(out), *self._others, *flags]
        return shlex.join([*words, *self._storage, *[given.PLAN, str(plan)] * bool(text)]), text

    def companions(self, program: Path) -> list[Path]:
        return [path for path in [weight_file(program)] if path.exists()]

    def _planned(self, recipe: Recipe) -> tuple[list[str], str]:
        """The flags, and one compression file for both its layers and any that the flags name."""
        if not recipe.layers:
            return list(recipe.flags), ""
        named, flags = given.split(recipe.flags, (given.PLAN,))
        entries = compression.read_plan(Path(given.value_of(named, given.PLAN) or "")).entries if named else {}
        for layer, (bits, block) in recipe.layers:
            name, _, graph = layer.partition(layers.INSIDE)
            entries[graph, name] = {"name": name, "bits": bits, "asymmetric": True, "blockSize": block}
        listed = [
            {"opName": name, **({"subgraphName": graph} if graph else {}), "weight": [weight]}
            for (graph, name), weight in entries.items()
        ]
        plan = {"version": "0.0.0", "forGuide": True, "algo": [{"type": "QUANTIZE", "quantParams": {"layer": listed}}]}
        return flags, json.dumps(plan, indent=1) + "\n"
