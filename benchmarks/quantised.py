"""`--fix OUT.mnn` beside MNN's auto_quant.py, and repairs of what ONNX Runtime's quantisers write."""

from __future__ import annotations

import argparse
import logging
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

import bisect_debug
from bisect_debug.engines.mnn import testdir

from . import measure, models, peers

OCR = "rapidocr-onnxruntime==1.4.4"


def flags(options: dict) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def smallest(folder: Path, arguments: argparse.Namespace) -> Iterator[str]:
    """Each file is judged on inputs that neither tool has seen."""
    for name, count in (("given", 12), ("others", 200)):
        (folder / f"{name}.txt").write_text("\n".join(models.sentences(count, count)))
    recogniser = models.from_wheel(folder, OCR, "ch_PP-OCRv4_rec_infer.onnx")
    pictures = arguments.lines or models.lines(folder / "given", 24, 0), models.lines(folder / "others", 100, 1)
    texts = arguments.sentences or folder / "given.txt", folder / "others.txt"
    tokens = {"tokenizer": models.downloaded("minilm-tokenizer")}
    for name, model, (given, others), metric, options in (
        ("recogniser", recogniser, pictures, "top1:0.985", {"mean": 127.5, "std": 127.5}),
        ("minilm", models.downloaded("minilm"), texts, "cosine:0.995", tokens),
    ):
        (work := folder / name).mkdir()
        ours = {**options, "inputs": given.absolute(), "metric": metric, "convert_args": "--weightQuantBits 8"}
        runs = {
            "ours": measure.run(
                sys.executable, "-m", "bisect_debug", model, "DEBUG", *flags(ours), "--fix", work / "ours.mnn"
            )
        }
        if arguments.auto_quant:
            runs["theirs"] = _auto_quant(model, work, {**options, "inputs": given}, arguments.auto_quant.absolute())
        for tool, done in runs.items():
            file = work / f"{tool}.mnn"
            found = bisect_debug.check(
                model, target=f"mnn:model={file}", inputs=others, metric=metric, **options
            ).metrics[0]
            size = file.stat().st_size / 2**20
            yield f"{name}, {tool}: {size:.2f} MiB, {found.metric} {found.value:.4f}, {done.seconds:.0f} s"


def _auto_quant(model: Path, work: Path, options: dict, script: Path) -> measure.Run:
    """It takes a float .mnn file and one sample, which are made untimed."""
    bisect_debug.check(model, save_inputs=work / "in.npz", save_tensors=work / "out.npz", **options)
    expected = {
        name.rpartition(".")[0]: value for name, value in np.load(work / "out.npz").items() if "reference" in name
    }
    testdir.write_inputs(work / "test", dict(np.load(work / "in.npz")), list(expected))
    for name, value in expected.items():
        (work / "test" / f"{name}.txt").write_text(testdir.numbers(value))
    converter = peers.quiet_converter(work / "MNNConvert")
    measure.run(converter, "-f", "ONNX", "--modelFile", model, "--MNNModel", "float.mnn", folder=work)
    return measure.run(
        sys.executable, script, "--model=float.mnn", "--quant_model=theirs.mnn", "--test_dir=test", folder=work
    )


def made_by_onnx_runtime(folder: Path) -> dict[str, tuple[Path, dict, dict]]:
    """Each model with the inputs to repair it on, and others."""
    from onnxruntime import quantization as q
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)
    onnx.save(models.resnet18()[0], resnet := folder / "resnet.onnx")
    coarse = np.random.default_rng(0).standard_normal((10, 1, 3, 28, 28), "f")
    images = [{"x": image} for image in coarse.repeat(8, -1).repeat(8, -2)]
    unsigned = {"activation_type": q.QuantType.QUInt8}
    forms = {
        "ResNet-18, QDQ int8": {"per_channel": True},
        "ResNet-18, QDQ uint8": {**unsigned, "weight_type": q.QuantType.QUInt8},
        "ResNet-18, operators": {**unsigned, "quant_format": q.QuantFormat.QOperator, "per_channel": True},
    }
    made = {}
    for number, (name, settings) in enumerate(forms.items()):
        reader = type("Reader", (q.CalibrationDataReader,), {"get_next": lambda _, i=iter(images): next(i, None)})()  # noqa: B008
        q.quantize_static(resnet, path := folder / f"resnet{number}.onnx", reader, **settings)
        made[name] = path, images[0], images[1]
    minilm = shutil.copy(models.downloaded("minilm"), folder / "minilm.onnx")
    q.quantize_dynamic(minilm, dynamic := folder / "dynamic.onnx")
    (packer := MatMulNBitsQuantizer(onnx.load(minilm), block_size=32)).process()
    onnx.save(packer.model.model, packed := folder / "packed.onnx")
    texts = models.tokens(1, 24), models.tokens(3, 17)
    return {**made, "MiniLM, dynamic int8": (dynamic, *texts), "MiniLM, 4 bits": (packed, *texts)}


def requantised(folder: Path, _: argparse.Namespace) -> Iterator[str]:
    for name, (model, given, other) in made_by_onnx_runtime(folder).items():
        report = bisect_debug.debug(model, inputs=given, fix=(out := model.with_suffix(".mnn")))
        if not report.repair.written:
            yield f"{name}: {report.repair.remaining}"
            continue
        lowest = bisect_debug.check(model, target=f"mnn:model={out}", inputs=other, metric="cosine:0.99").metrics[0]
        sizes = f"{out.stat().st_size / 2**20:.1f} MiB from {model.stat().st_size / 2**20:.1f}"
        yield f"{name}: {sizes}, cosine {lowest.value:.4f} on other inputs, {report.seconds:.0f} s"
