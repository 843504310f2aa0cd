"""Polygraphy's reducer and MNN's script, each given all the set-up that it needs, untimed."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from . import measure
from .models import Case

LIMIT = 120


def polygraphy(case: Case, failing_status: int) -> tuple[measure.Run, bool]:
    """And whether exactly the faulty nodes were left."""
    import onnxruntime
    from polygraphy.json import save_json

    onnxruntime.set_default_logger_severity(3)
    model, feeds = onnx.load(case.model), dict(np.load(case.inputs))
    declared = {value.name for value in model.graph.output}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=n) for node in model.graph.node for n in node.output if n not in declared
    )
    values = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder, "every.npz"), **feeds, **{o.name: v for o, v in zip(model.graph.output, values, strict=True)}
        )
        save_json([feeds], os.path.join(folder, "feeds.json"))
        shapes = [f"{name}:[{','.join(map(str, value.shape))}]" for name, value in feeds.items()]
        done = measure.run(
            *(Path(sys.executable).with_name("polygraphy"), "debug", "reduce", case.model, "--output=left.onnx"),
            *("--load-inputs", "feeds.json", "--model-input-shapes", *shapes, f"--fail-code={failing_status}"),
            *("--check", sys.executable, measure.ONCE, "polygraphy_debug.onnx", "every.npz"),
            folder=folder,
            limit=LIMIT,
        )
        left = onnx.load(path).graph.node if (path := Path(folder, "left.onnx")).exists() else []
    return done, {node.name for node in left if node.op_type != "Constant"} == case.fault


def quiet_converter(path: Path) -> Path:
    """MNN's converter without the wrapper that reports usage."""
    path.write_text(f"#!{sys.executable}\nimport sys, _tools\n_tools.mnnconvert(sys.argv)\n")
    path.chmod(0o755)
    return path


def mnn_script(case: Case, script: Path) -> tuple[measure.Run, bool]:
    """And whether the node that it names is at fault."""
    with tempfile.TemporaryDirectory() as folder:
        quiet_converter(Path(folder, "mnnconvert"))
        environment = {**os.environ, "PATH": folder + os.pathsep + os.environ["PATH"]}
        done = measure.run(
            sys.executable, script, case.model, "DEBUG", folder=folder, limit=LIMIT, capped=True, env=environment
        )
    named = re.findall(r"(?:Node is : |between .* and ) (\S+)", done.output)
    return done, bool(named) and named[-1] in case.fault
