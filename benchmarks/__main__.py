"""Speed and memory, as ratios to one plain comparison made in the same run."""

from __future__ import annotations

import argparse
import os
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import psutil

import bisect_debug
import fixtures
from bisect_debug.engines.workers import heap

from . import measure, models, peers
from .quantised import requantised, smallest
from .real import real


def minilm():
    return onnx.version_converter.convert_version(onnx.load(models.downloaded("minilm")), 17), models.tokens(1, 128)


HOSTS = {
    "small-convnet": lambda: models.convnet([32, 64, 128, 256], 2),
    "large-convnet": lambda: models.convnet([64, 128, 256, 512], 6),
    "minilm": minilm,
}


def planted(folder: Path, name: str, make, fixture: str, rng: random.Random) -> models.Case:
    """At a random Add of the trunk."""
    model, feeds = make()
    sites = [i for i, node in enumerate(model.graph.node) if node.op_type == "Add" and "LayerNorm" not in node.name]
    return models.saved(folder, name, model, feeds, models.plant(model, fixture, rng.choice(sites)))


def speed(folder: Path, arguments: argparse.Namespace) -> Iterator[str]:
    rng, ratios, right = random.Random(arguments.seed), defaultdict(list), defaultdict(list)
    faults = rng.sample(models.PLANTABLE, len(models.PLANTABLE)) * 2
    for host, make in HOSTS.items():
        for fixture in [faults.pop() for _ in range(4)]:
            case = planted(folder, host, make, fixture, rng)
            if not (base := measure.once(case)).status:
                yield f"{host} with {fixture}: the fault does not reach the output"
                continue
            runs = {"command line": measure.ours(case), "API": (measure.through_api(case), None)}
            if not arguments.no_peers:
                runs["Polygraphy"] = peers.polygraphy(case, base.status)
            if arguments.mnn_script:
                runs["MNN's script"] = peers.mnn_script(case, arguments.mnn_script.absolute())
            for tool, (done, exact) in runs.items():
                ratios[tool].append(done.seconds / base.seconds)
                right[tool] += [] if exact is None else [exact]
            yield f"{host} with {fixture}: once {base.seconds:.2f} s; " + ", ".join(
                f"{t} {ratios[t][-1]:.1f}" for t in runs
            )
    for tool, values in ratios.items():
        answers = f", right in {sum(right[tool])} of {len(right[tool])}" if right[tool] else ""
        yield f"median {tool} / once = {statistics.median(values):.2f}{answers}"
    tiny = fixtures.load("matmul_column")
    case = models.saved(
        folder, "tiny", tiny.model, {"x": np.random.default_rng(0).standard_normal((5, 7), "f")}, tiny.faults[0]
    )
    if not arguments.no_peers:
        theirs, ours = peers.polygraphy(case, 1)[0], measure.ours(case)[0]
        yield f"tiny model: Polygraphy / ours = {theirs.seconds / ours.seconds:.1f}"


def median_ratio(case: models.Case, *flags: str) -> float:
    pairs = [(measure.once(case), measure.ours(case, *flags)[0]) for _ in range(3)]
    return statistics.median(done.seconds / base.seconds for base, done in pairs)


def healthy(folder: Path, _: argparse.Namespace) -> Iterator[str]:
    for host, make in HOSTS.items():
        case = models.saved(folder, host, *make())
        given = median_ratio(case)
        bisect_debug.check(case.model, save_inputs=case.inputs)
        call = sys.executable, "-m", "bisect_debug", case.model, "DEBUG"
        generated = statistics.median(measure.run(*call).seconds / measure.once(case).seconds for _ in range(3))
        yield f"healthy {host} / once = {given:.2f}, and {generated:.2f} on generated inputs"


def extras(folder: Path, arguments: argparse.Namespace) -> Iterator[str]:
    """Each on a model with a planted fault, since on a healthy one most of them have nothing to do."""
    piper = models.downloaded("piper")
    bisect_debug.check(piper, dims={"batch_size": 1}, save_inputs=folder / "piper.npz")
    model = onnx.version_converter.convert_version(onnx.load(piper), 17)
    site = max(i for i, node in enumerate(model.graph.node) if node.op_type == "ConvTranspose")
    cases = {
        "minilm": planted(folder, "minilm", minilm, "prelu_last_axis", random.Random(arguments.seed)),
        "piper": models.saved(
            folder, "piper", model, np.load(folder / "piper.npz"), models.plant(model, "prelu_last_axis", site)
        ),
    }
    for name, case in cases.items():
        plain = median_ratio(case)
        added = (
            f"{flag} {median_ratio(case, flag) - plain:+.2f}"
            for flag in ("--all", "--layers", "--repro=out", "--html=page.html")
        )
        yield f"{name}: DEBUG / once = {plain:.2f}, right: {measure.ours(case)[1]}; on top: {', '.join(added)}"


def triage(folder: Path, _: argparse.Namespace) -> Iterator[str]:
    for label, names in (("96% faulty", fixtures.NAMES), ("10% faulty", ["healthy_decoys"] * 9 + ["matmul_column"])):
        (zoo := folder / label).mkdir()
        for number in range(100):
            onnx.save(fixtures.load(names[number % len(names)]).model, zoo / f"{number}.onnx")
        singles = sum(
            measure.run(sys.executable, "-m", "bisect_debug", path, "DEBUG").seconds for path in zoo.iterdir()
        )
        psutil.cpu_percent()
        together = measure.run(sys.executable, "-m", "bisect_debug", "triage", zoo).seconds
        busy = psutil.cpu_percent()
        yield f"100 models, {label}: triage / single runs = {together / singles:.2f}, cores {busy:.0f}% busy"


def own(done: measure.Run) -> str:
    return f"our own process {done.own_seconds:.1f} s, {done.own_mb:.0f} MB"


def watched(label: str, case: models.Case) -> str:
    base, (done, exact) = measure.once(case, watch=True), measure.ours(case, watch=True)
    time = f"once {base.seconds:.1f} s, ours {done.seconds / base.seconds:.1f} times that"
    memory = f"peak {base.peak_mb:.0f} MB and {done.peak_mb:.0f} MB"
    return f"{label}: right: {exact}; {time}; {memory}; {own(done)}"


def scale(folder: Path, arguments: argparse.Namespace) -> Iterator[str]:
    """MNN's own time is quadratic, so the largest transformer is edited at one node and searched on ONNX Runtime."""
    for make in (models.chain, models.transformer):
        for nodes in arguments.nodes:
            if make is models.transformer and nodes > 10_000:
                model, feeds = make(nodes)
                original = models.saved(folder, "original", model, feeds)
                node = next(node for node in model.graph.node[nodes * 2 // 3 :] if node.op_type == "Add")
                node.op_type = "Mul"
                flags = ("--against", original.model, "--target", "ort:optimize=none")
                done, exact = measure.ours(
                    models.saved(folder, "edited", model, feeds, {node.name}), *flags, watch=True
                )
                yield f"transformer of {nodes}, on ONNX Runtime: right: {exact}; {done.seconds:.0f} s; {own(done)}"
                continue
            case = planted(
                folder, "scale", lambda m=make, n=nodes: m(n), "prelu_last_axis", random.Random(arguments.seed)
            )
            yield watched(f"{make.__name__} of {nodes}", case)


def memory(folder: Path, _: argparse.Namespace) -> Iterator[str]:
    model, feeds = models.heavy()
    case = models.saved(folder, "heavy", model, feeds, models.plant(model, "prelu_last_axis", 65), external=True)
    del model
    yield watched("2.4 GB of weights", case)
    count = psutil.virtual_memory().total * 6 // 5 // (64 << 20)
    model, feeds = models.chain(count, (16, 1024, 1024))
    case = models.saved(folder, "wide", model, feeds, models.plant(model, "prelu_last_axis", count * 2 // 3))
    yield watched(f"{count * 64 >> 10} GB of activations", case)


def kokoro(folder: Path, arguments: argparse.Namespace) -> Iterator[str]:
    style = np.random.default_rng(0).standard_normal((1, 256), "f") / 10
    feeds = {"input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]), "style": style, "speed": np.ones(1, "f")}
    for _ in range(arguments.runs):
        report = bisect_debug.debug(models.downloaded("kokoro"), inputs=feeds, all_faults=True)
        yield from (f"kokoro: {item.kind} {item.nodes} {item.runs or ''}" for item in report.findings)
        yield f"kokoro: {report.seconds:.0f} s, complete: {report.complete}"


def unwritten(folder: Path, arguments: argparse.Namespace) -> Iterator[str]:
    """Exports that read memory which MNN never writes. Each repair is checked apart, on other inputs."""
    np.savez(inputs := folder / "other.npz", **models.tokens(3, 21))
    for name in ("t5_encoder", "reranker"):
        if not (model := arguments.exports / f"{name}_script.onnx").exists():
            yield f"{model} is not there: run `make bench-exports`"
            continue
        report = bisect_debug.debug(model, fix=folder / f"{name}.onnx")
        environments = ({**os.environ, heap.TUNABLES: heap.tunables(fill)} for fill in heap.FILLS)
        case = models.Case(folder / f"{name}.onnx", inputs, set())
        right = [measure.once(case, env=environment).status == 0 for environment in environments]
        causes = [item.cause for item in report.findings]
        yield f"{name}: {causes} in {report.seconds:.0f} s; the repair is right under each heap fill: {right}"


def main() -> None:
    every = (speed, real, healthy, extras, triage, scale, memory, kokoro, unwritten, smallest, requantised)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the planted faults and their places")
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000, 50_000], help="sizes for `scale`")
    parser.add_argument("--mnn-script", type=Path, help="the path of MNN's testMNNFromOnnx.py, to run it too")
    parser.add_argument("--no-peers", action="store_true", help="leave Polygraphy out")
    parser.add_argument("--runs", type=int, default=1, help="how often to run `kokoro`")
    parser.add_argument("--exports", type=Path, default=Path("build/exports"), help="the models for `unwritten`")
    parser.add_argument("--auto-quant", type=Path, help="the path of MNN's auto_quant.py, to run it in `smallest`")
    parser.add_argument("--lines", type=Path, help="images of text for `smallest`, in place of rendered ones")
    parser.add_argument("--sentences", type=Path, help="inputs for MiniLM in `smallest`")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            for line in parts[name](Path(folder), arguments):
                print(line, flush=True)


if __name__ == "__main__":
    main()
