"""Public models with faults of their own: the first finding, `--all` and `--fix`, against one plain comparison."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path

import bisect_debug

from . import measure, models
from .quantised import OCR, made_by_onnx_runtime

EIGHT_BITS = ["--weightQuantBits", "8"]


def real(folder: Path, arguments: argparse.Namespace) -> Iterator[str]:
    """A plain comparison ends at a crash, so such a model is held to that of its float form."""
    quantised = made_by_onnx_runtime(folder)
    line = {"inputs": models.lines(folder / "line", 1, arguments.seed), "mean": 127.5, "std": 127.5}
    cases = {
        "MiniLM, quantised": (models.downloaded("minilm-quantized"), {"inputs": models.tokens(1, 24)}, [], None),
        "MiniLM, 8-bit weights": (models.downloaded("minilm"), {"inputs": models.tokens(1, 24)}, EIGHT_BITS, None),
        "recogniser, 8-bit weights": (models.from_wheel(folder, OCR, "*_rec_*.onnx"), line, EIGHT_BITS, None),
        "Magika": (models.from_wheel(folder, "magika", "*.onnx"), {}, [], None),
        **{
            name: (path, {"inputs": given}, [], folder / "resnet.onnx")
            for name, (path, given, _) in quantised.items()
            if "ResNet" in name
        },
    }
    for name, (model, options, flags, healthy) in cases.items():
        bisect_debug.check(model, save_inputs=(inputs := folder / "inputs.npz"), target="ort", **options)
        base = statistics.median(
            measure.once(models.Case(healthy or model, inputs, set()), *flags).seconds for _ in range(3)
        )
        case, lossy = models.Case(model, inputs, set()), [f"--convert-args={' '.join(flags)}"] * bool(flags)
        fix = ["--fix=out.mnn", "--metric=cosine:0.99"] if flags else ["--fix=out.onnx"]
        runs = [measure.ours(case, *lossy, *more)[0] for more in ([], ["--all"], fix)]
        first, every, fixed = (f"{done.seconds / base:.1f}" for done in runs)
        written = "" if "wrote out" in runs[-1].output else ", which wrote nothing"
        yield f"{name}: once {base:.2f} s; first finding {first}, --all {every}, --fix {fixed}{written}"
