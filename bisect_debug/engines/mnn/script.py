"""MNN's part of a reproducer."""

from __future__ import annotations

import inspect
import json
import shlex
from collections.abc import Mapping, Sequence

from ...arrays import Values, is_float
from ..protocol import Script
from . import testdir
from .session import open_session

IMPORTS = """\
import _tools  # the converter without MNN.tools, which reports usage
import MNN
from MNN import expr"""
CONVERT = 'convert = ["-f", "ONNX", "--modelFile", MODEL, "--MNNModel", "model.mnn", *{arguments!a}]\n'
WHEEL = """\
_tools.mnnconvert(["mnnconvert", *convert])
variables = []
for value in feeds.values():
    small = {"uint8": expr.uint8, "int8": expr.int8}.get(value.dtype.name)
    dtype, kind = (value.dtype, small) if small else ("f4", expr.float) if value.dtype.kind == "f" else ("i4", expr.int)
    data, shape = value.tobytes() if kind == expr.int8 else value.astype(dtype, order="C"), list(value.shape)
    variables.append(expr.const(data, shape, expr.NCHW, kind) if value.size else expr.placeholder(shape, expr.NCHW, kind))
"""  # noqa: E501
SESSION = """\
return open_session(MNN, "model.mnn", {config!a}, names)(dict(zip(feeds, variables)))"""
MODULE = """\
runtime = MNN.nn.create_runtime_manager(({config!a},))
net = MNN.nn.load_module_from_file("model.mnn", list(feeds), names, runtime_manager=runtime)
results = net.forward(variables)
"""
NATIVE = """\
Path("config.json").write_text({config!a})
# A negative threshold makes the test fail, and dump its outputs.
test = ["--testdir", str(HERE / "testdir"), "--testconfig", "config.json", "--thredhold=-1"]
subprocess.run([os.environ["MNNCONVERT"], *convert, *test], check=True)
dumped = expr.load_as_dict(".Error.mnn")
results = [dumped[name] for name in names]
"""
READ = """\
results = [expr.convert(result, expr.NCHW) for result in results]
return [np.array(item.read()).reshape(item.shape) if item.size else np.zeros(item.shape) for item in results]"""


def script(
    arguments: Sequence[str], config: Mapping[str, int], converter: str, session: bool, feeds: Values, expected: Values
) -> Script:
    """`converter` is the path of a native one, if that is what runs the model."""
    if converter:
        run = NATIVE.format(config=json.dumps(config)) + READ
    elif session:
        run = f"{WHEEL}\n{inspect.getsource(open_session)}\n{SESSION.format(config=dict(config))}"
    else:
        run = WHEEL + MODULE.format(config=dict(config)) + READ
    tensors = {
        name: value for name, value in {**feeds, **expected}.items() if is_float(value) or value.dtype.kind in "biu"
    }
    files = {f"testdir/{name}.txt": testdir.numbers(value) for name, value in tensors.items()}
    command = ["MNNConvert", "-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn", *arguments]
    return Script(
        IMPORTS,
        CONVERT.format(arguments=list(arguments)) + run,
        {"MNNCONVERT": converter} if converter else {},
        {**files, "testdir/input.json": testdir.index(feeds, list(expected))},
        shlex.join([*command, "--testdir", "testdir"]) + "  # compares values, but not shapes",
    )
