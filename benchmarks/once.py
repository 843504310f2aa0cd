"""The yardstick: one plain comparison of MNN with ONNX Runtime. `python benchmarks/once.py MODEL INPUTS.npz`

Exits 0 if they agree within 1% of the largest value, 1 if not, and otherwise if MNN fails.
"""

import os
import sys
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import _tools
import MNN
import numpy as np
import onnxruntime


def on_mnn(model, feeds, outputs, flags):
    expr = MNN.expr
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", model, "--MNNModel", "once.mnn", *flags])
        module = MNN.nn.load_module_from_file("once.mnn", list(feeds), outputs)
        typed = [
            (x.astype("f4"), expr.float) if x.dtype.kind == "f" else (x.astype("i4"), expr.int) for x in feeds.values()
        ]
        results = module.forward([expr.const(x, x.shape, expr.NCHW, kind) for x, kind in typed])
        plain = [expr.convert(result, expr.NCHW) for result in results]
        return [result.read().copy() for result in plain]


def main(model, inputs, *flags):
    reference, arrays = onnxruntime.InferenceSession(model), np.load(inputs)
    feeds = {item.name: arrays[item.name] for item in reference.get_inputs()}
    right = reference.run(None, feeds)
    try:
        got = on_mnn(os.path.abspath(model), feeds, [item.name for item in reference.get_outputs()], flags)
    except SystemError:
        got = []
    if len(got) < len(right):
        return 3
    pairs = zip(right, got, strict=True)
    return int(any(a.shape != b.shape or not np.abs(a - 1.0 * b).max() <= 0.01 * np.abs(a).max() for a, b in pairs))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
