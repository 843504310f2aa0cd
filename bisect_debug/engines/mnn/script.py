"""MNN's part of a reproducer."""

from __future__ import annotations

import inspect
import json
import shlex
from collections.abc import Mapping, Sequence

from ...arrays import Values, is_float
from ..protocol import Script
from . import testdir
from .phone import Phone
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
return open_session(MNN, "model.mnn", {config!a}, {hints!a}, names)(dict(zip(feeds, variables)))"""
MODULE = """\
runtime = MNN.nn.create_runtime_manager(({config!a},))
for hint in {hints!a}.items():
    runtime.set_hint(*hint)
net = MNN.nn.load_module_from_file("model.mnn", list(feeds), names, runtime_manager=runtime{dynamic})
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


DEVICE = """\
phone = Phone(os.environ.get("ANDROID_SERIAL", ""), {tools!a}, "/data/local/tmp/bisect-debug-" + os.urandom(4).hex())
try:
    dumped = phone.run(expr, Path("model.mnn"), dict(zip(feeds, variables)), names, {arguments!a})[1]
except ConnectionError as error:
    print(error)
    sys.exit(CANNOT_TELL)
finally:
    subprocess.run(phone.cleanup)
results = [dumped[name] for name in names]
"""


def by_module(config: Mapping[str, int], hints: Mapping[int, int], dynamic: bool) -> str:
    return WHEEL + MODULE.format(config=dict(config), hints=dict(hints), dynamic=", dynamic=True" * dynamic) + READ


def by_session(config: Mapping[str, int], hints: Mapping[int, int]) -> str:
    return f"{WHEEL}\n{inspect.getsource(open_session)}\n{SESSION.format(config=dict(config), hints=dict(hints))}"


def by_converter(config: Mapping[str, int]) -> str:
    return NATIVE.format(config=json.dumps(config)) + READ


def by_phone(tools: str, arguments: Sequence[str]) -> str:
    run = DEVICE.format(tools=tools, arguments=list(arguments))
    return f"import shlex\nimport tempfile\n\n{inspect.getsource(Phone)}\n{WHEEL}{run}{READ}"


def script(arguments: Sequence[str], run: str, programs: dict[str, str], feeds: Values, expected: Values) -> Script:
    tensors = {
        name: value for name, value in {**feeds, **expected}.items() if is_float(value) or value.dtype.kind in "biu"
    }
    files = {f"testdir/{name}.txt": testdir.numbers(value) for name, value in tensors.items()}
    command = ["MNNConvert", "-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn", *arguments]
    return Script(
        IMPORTS,
        CONVERT.format(arguments=list(arguments)) + run,
        programs,
        {**files, "testdir/input.json": testdir.index(feeds, list(expected))},
        shlex.join([*command, "--testdir", "testdir"]) + "  # compares values, but not shapes",
    )
