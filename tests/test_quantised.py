"""Quantised weights and quantised models: loss told from bugs, and files that are small and right."""

import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fixtures
from bisect_debug import check, debug

from .conftest import blamed

pytestmark = pytest.mark.usefixtures("lasting_workers")

KINDS = """g (float[1,32,9,9] x, float[32,32,3,3] w_a, float[32,1,3,3] w_b, float[32,16,1,1] w_c, float[32,16,2,2] w_d,
    float[16,32] w_e) => (float[1,?,?] y) <int64[3] s = {1, -1, 16}> {
    [full] p = Conv <pads = [1, 0, 1, 2], strides = [2, 1]> (x, w_a)  q = Relu (p)
    [each] r = Conv <group = 32, dilations = [1, 2]> (q, w_b)  [halves] t = Conv <group = 2> (r, w_c)
    [up] u = ConvTranspose <strides = [2, 2]> (t, w_d)  v = Reshape (u, s)  [product] y = MatMul (v, w_e) }"""
TEXT = """g (int64[n,t] ids, float[2000,64] w_t, float[64,64] w_a, float[64,64] w_b, float[64,64] w_c)
    => (float[n,t,64] y) {
    e = Gather (w_t, ids)  [one] p = MatMul (e, w_a)  [two] q = MatMul (p, w_b)  [three] y = MatMul (q, w_c) }"""


def with_outlier():
    """One huge weight, which meets a zero, makes the steps of `two` coarse."""
    model = fixtures.parse(TEXT)
    tensors = {tensor.name[2:]: tensor for tensor in model.graph.initializer}
    a, b = (numpy_helper.to_array(tensors[name]).copy() for name in "ab")
    a[:, 0], b[0] = 0, 300 * np.abs(b).max()
    for name, values in (("a", a), ("b", b)):
        tensors[name].CopyFrom(numpy_helper.from_array(values, f"w_{name}"))
    return model


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ("--weightQuantBits 2", "mnn"),
        ("--weightQuantBits 3 --weightQuantAsymmetric=0 --saveExternalData", "mnn"),
        ("--weightQuantBits 5 --hqq --weightQuantScaleBit 16", "mnn"),
        ("--weightQuantBits 4", "mnn:memory=low"),
    ],
)
def test_every_kind_of_layer_is_right_for_the_weights_that_it_holds(flags, target):
    report = debug(fixtures.parse(KINDS), convert_args=flags, target=target)
    assert [(item.kind, item.proven) for item in report.findings] == [("precision", True)] and report.complete, report


def test_winograd_rounding_in_a_faint_channel_is_no_bug_of_the_weights():
    model = fixtures.parse("""g (float[1,32,60,60] x, float[32,32,3,3] w_a) => (float[1,32,60,60] y) {
        y = Conv <pads = [1, 1, 1, 1]> (x, w_a) }""")
    x = np.random.default_rng(0).standard_normal((1, 32, 60, 60)) * np.where(np.arange(60)[:, None] % 7, 2.5e-2, 1)
    report = debug(model, inputs={"x": x}, convert_args="--weightQuantBits 4")
    assert [(item.kind, item.proven) for item in report.findings] == [("precision", True)]


def test_the_costliest_layer_leads_and_sparing_it_heals():
    (finding,) = debug(with_outlier(), convert_args="--weightQuantBits 8", metric="cosine:0.999").findings
    assert (finding.kind, finding.nodes, finding.proven) == ("precision", ("two",), True)
    assert finding.contributions[0].alone.value < 0.999 < finding.contributions[1].alone.value
    assert "the 1 costliest of 3" in finding.proof[-1]


def test_a_bug_smaller_than_the_rounding_is_still_a_bug():
    report = debug(fixtures.load("conv_bias").model, convert_args="--weightQuantBits 2")
    assert blamed(report) == [{"conv", "add"}] and report.findings[0].kind == "value" and report.complete is None


# It triples the steps of quantised weights: in the file that it writes, or only in the copy that it runs.
SABOTEUR = """#!{python}
import sys, _tools, pathlib, numpy
from bisect_debug.engines.mnn import file, layers
def spoil():
    with file.opened(path := pathlib.Path(sys.argv[sys.argv.index("--MNNModel") + 1])) as net:
        op = next((op for _, op, kind in net.ops() if kind == file.CONVOLUTION), 0)
        quantised = op and net.table(net.table(op, file.OP_PARAMETER), layers.QUANTISED)
        scales = quantised and net.items(quantised, layers.SCALES)
    if scales:
        numpy.memmap(path, "f4", "r+", scales.start, len(scales))[:] *= 3
if {check!r} == "wrong_for_weights" and "--testdir" in sys.argv:
    spoil()
_tools.mnnconvert(sys.argv)
if {check!r} == "weights_garbled" and "--weightQuantBits" in sys.argv:
    spoil()
"""


@pytest.mark.parametrize("check", ["weights_garbled", "wrong_for_weights"])
def test_garbled_weights_and_a_wrong_kernel_for_them_are_bugs(tmp_path, check):
    (converter := tmp_path / "MNNConvert").write_text(SABOTEUR.format(python=sys.executable, check=check))
    converter.chmod(0o755)
    model = fixtures.parse(
        "g (float[1,8,5,5] x, float[8,8,1,1] w_a) => (float[1,8,5,5] p) { [conv] p = Conv (x, w_a) }"
    )
    x = {"x": np.random.default_rng(0).standard_normal((1, 8, 5, 5))}
    report = debug(model, inputs=x, target=f"mnn:converter={converter}", convert_args="--weightQuantBits 8")
    assert [(item.kind, item.nodes, item.proven) for item in report.findings] == [("value", ("conv",), True)]
    assert report.findings[0].checks[-1].name == check


def test_the_smallest_file_passes_on_other_inputs_and_its_command_makes_it_again(cli, saved, tmp_path, native):
    path, lossy = saved(with_outlier()), ["--metric", "cosine:0.99", "--convert-args=--weightQuantBits 8"]
    done = cli(path, "DEBUG", *lossy, "--fix", "out.mnn", "--html", "page.html", "--target", "mnn:converter=pymnn")
    repair, size = done.report["repair"], (tmp_path / "out.mnn").stat().st_size
    assert size < path.stat().st_size / 3 and "did not use" in done.out and "tables in 8 bits" in done.out
    assert [item["size"] for item in repair["candidates"] if item["chosen"]] == [pytest.approx(size, rel=0.1)]
    assert "Size against cosine" in (tmp_path / "page.html").read_text()
    (tmp_path / "out.mnn").unlink()
    subprocess.run([native, *shlex.split(repair["command"])[1:]], cwd=tmp_path, capture_output=True)
    assert (tmp_path / "out.mnn").stat().st_size == size
    assert check(path, target=f"mnn:model={tmp_path / 'out.mnn'}", metric="cosine:0.99", seed=7).verdict == "match"


def test_if_no_file_passes_none_is_written_and_the_best_is_shown(tmp_path):
    report = debug(fixtures.parse(TEXT), metric=(lambda a, b: 0.5, 0.9), convert_args="--fp16", fix=tmp_path / "a.mnn")
    assert not report.repair.written and report.repair.remaining and not list(tmp_path.iterdir())


def test_a_converter_switch_is_a_repair_of_a_converted_file(tmp_path):
    model = fixtures.parse("""g (float[5,1,4] x, float[1,12,4] w_a, float[1,12,4] w_r, float[1,24] w_b)
        => (float[5,1,1,4] y) { y = GRU <hidden_size = 4> (x, w_a, w_r, w_b) }""")
    onnx.save(model, path := tmp_path / "gru.onnx")
    repair = debug(path, fix=tmp_path / "out.mnn").repair
    assert "--useOriginRNNImpl" in repair.command and {file.name for file in tmp_path.iterdir()} == {
        "gru.onnx",
        "out.mnn",
    }


def quantised(folder, batch, **settings):
    from onnxruntime import quantization

    text = f"""g (float[{batch},3,12,12] x, float[8,3,3,3] w_a, float[8,8,1,1] w_b, float[10,8] w_c, float[10] w_d)
        => (float[{batch},10] y) {{
        p = Conv (x, w_a)  q = Relu (p)  m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (q)  r = Conv (m, w_b)
        s = Add (m, r)  t = GlobalAveragePool (s)  u = Flatten (t)  y = Gemm <transB = 1> (u, w_c, w_d) }}"""
    onnx.save(fixtures.parse(text), folder / "float.onnx")
    samples = iter([{"x": x} for x in np.random.default_rng(0).standard_normal((9, 1, 3, 12, 12), "f")])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(samples, None)})()
    forms = {"QOperator": quantization.QuantFormat, "QUInt8": quantization.QuantType}
    chosen = {key: getattr(forms[value], value) if value in forms else value for key, value in settings.items()}
    quantization.quantize_static(folder / "float.onnx", folder / "quantised.onnx", reader, **chosen)
    return folder / "quantised.onnx"


@pytest.mark.parametrize(
    ("batch", "settings"),
    [
        (1, {"per_channel": True}),
        ("n", {"activation_type": "QUInt8", "weight_type": "QUInt8"}),
        (1, {"activation_type": "QUInt8", "quant_format": "QOperator"}),
    ],
    ids=["int8", "uint8", "operators"],
)
def test_what_onnx_runtime_quantises_is_repaired_and_no_pair_is_cut_apart(tmp_path, batch, settings):
    path, fixed = quantised(tmp_path, batch, **settings), tmp_path / "fixed.onnx"
    report = debug(path, fix=fixed)
    assert all(("QuantizeLinear" in f.op_types) == ("DequantizeLinear" in f.op_types) for f in report.findings)
    assert report.repair.written, report.repair
    assert check(fixed, against=path, seed=9, metric="cosine:0.99").verdict == "match"
