"""Why a fault is there: its stage, its cure, the nodes that matter, and the versions that have it."""

import sys

import onnx
import pytest

import fixtures
from bisect_debug import check, debug, triage_models
from bisect_debug.report import terminal

from .conftest import renamed

pytestmark = pytest.mark.usefixtures("lasting_workers")

CARRIED = """g (float[2,4,6,1] x, float[4,4,1,1] w_a) => (float[2,4,6] y)
    <int64[1] last = {3}, float[1,1,1] one = {1}> {
    [conv] c = Conv (x, w_a)  [squeeze] s = Squeeze (c, last)  [square] m = Mul (s, s)  [sum] a = Add (s, m)
    [tanh] t = Tanh (a)  [add] y = Add (one, t) }"""
DIVIDED = """g (float[3] x, float[3] z) => (float[3] y) <float one = {1}> {
    [inverse] i = Div (one, x)  [product] y = Mul (i, z) }"""


@pytest.mark.parametrize(
    ("name", "stage", "names", "proven"),
    [
        ("conv_bias", "pass", ("ConvBiasAdd",), False),
        ("matmul_column", "pass", ("FuseMatMulBias",), True),
        ("gated_gelu", "pass", ("FuseGeLu",), True),
        ("transposed_pool", "geometry", ("region fusion",), True),
        ("dilated_pool", "import", (), False),
        ("default_epsilon", "import", (), False),
        ("bare_lstm", "import", (), False),
        ("two_isnan", "import", (), True),
        ("cubic_resize", "kernel", (), False),
        ("prelu_last_axis", "unknown", (), False),
    ],
)
def test_the_stage_is_named_only_on_evidence(name, stage, names, proven):
    origin = debug(fixtures.load(name).model).findings[0].origin
    assert (origin.stage, origin.names, origin.proven) == (stage, names, proven)


def test_a_cure_at_run_time_is_a_call_and_an_option():
    model = fixtures.load("transposed_pool").model
    report = debug(model)
    assert "set_hint(4, 65534)" in report.findings[0].switch and "mnn:fusion=off" in report.findings[0].switch
    assert "Transpose + MaxPool became Permute + Pooling" in terminal.as_text(terminal.report_lines(report))
    assert [check(model, target=f"mnn:{option}").verdict for option in ("fusion=off", "loading=dynamic")] == [
        "match"
    ] * 2
    assert "ignores its other" in check(model, target="mnn:loading=dynamic,threads=2").error


def test_onnx_runtimes_optimisers_are_bisected_to_the_one_that_must_be_off():
    model, x = fixtures.parse(DIVIDED), {"x": [1e-39, 2, 3], "z": [1e-10, 1, 1]}  # 1 / x overflows, and z / x does not
    (finding,) = debug(model, target="ort", inputs=x).findings
    assert (finding.origin.names, finding.origin.proven) == (("DivMulFusion",), True)
    assert "disabled_optimizers=['DivMulFusion']" in finding.switch
    assert check(model, target="ort:disable=DivMulFusion", inputs=x).verdict == "match"
    assert "'DivMulFusion'" in check(model, target="ort:disable=DivMulFuson", inputs=x).notes[0]


def test_nodes_that_only_carry_a_tensor_come_last_and_are_left_out_of_the_reproducer(tmp_path):
    model = fixtures.parse(CARRIED)
    renamed(model, {node.name: f"a/long/exported/scope/{node.name}" for node in model.graph.node})
    report = debug(model, repro=tmp_path / "out")
    (finding,), text = report.findings, terminal.as_text(terminal.report_lines(report))
    assert len(finding.nodes) == 6 and [kind for _, kind in finding.leading] == ["Conv", "Squeeze", "Add"]
    assert "1. Wrong values: Conv + Squeeze + Add\n   .../conv\n" in text and "a/long/exported/scope\n" in text
    assert [node.name for node in onnx.load(tmp_path / "out/model.onnx").graph.node] == ["conv", "squeeze", "add"]
    assert "- Origin: " in (tmp_path / "out/README.md").read_text()


def test_each_environment_says_whether_it_has_the_fault(tmp_path):
    (broken := tmp_path / "python").write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    target = "mnn:" + ",".join(f"python={path}" for path in (sys.executable, sys.executable, broken))
    (finding,) = debug(fixtures.load("conv_bias").model, target=target).findings
    assert [item.fails for item in finding.versions] == [True, True, None]


def test_triage_takes_one_pass_for_one_cause_across_op_types(saved):
    saved("transposed_pool", "zoo/max.onnx")
    model = fixtures.load("transposed_pool").model
    next(node for node in model.graph.node if node.op_type == "MaxPool").op_type = "AveragePool"
    (cause,) = triage_models([saved(model, "zoo/mean.onnx").parent], jobs=1).causes
    assert (cause.cause, len(cause.models)) == ("geometry: region fusion", 2)
