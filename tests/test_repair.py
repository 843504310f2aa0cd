import numpy as np
import onnx
import pytest

import fixtures
from bisect_debug import check, debug
from bisect_debug.repair import rewrites
from bisect_debug.repair.site import Rewrite

from .test_hard_cases import FUNCTION, GELU

pytestmark = pytest.mark.usefixtures("lasting_workers")

BEYOND_REPAIR = {"healthy_decoys", "in_loop", "tied_topk"}


@pytest.mark.parametrize("name", sorted(set(fixtures.NAMES) - BEYOND_REPAIR))
def test_a_repaired_model_agrees_with_the_original_on_other_inputs(saved, tmp_path, name):
    original, fixed = saved(name), tmp_path / "fixed.onnx"
    report = debug(original, fix=fixed)
    assert report.verdict == "diverged" and report.repair.written == str(fixed), report.repair
    onnx.checker.check_model(fixed, full_check=True)
    assert check(fixed, against=original, seed=77).verdict == "match"


def test_what_cannot_be_repaired_is_not_written(cli, saved, tmp_path):
    done = cli(saved("tied_topk"), "DEBUG", "--fix", "fixed.onnx")
    assert done.status == 1 and not (tmp_path / "fixed.onnx").exists()
    assert "TopK (top). Tried:" in done.report["repair"]["remaining"][0]


def test_the_interface_metadata_and_external_data_are_kept(saved, tmp_path):
    model = fixtures.parse("""g (float[batch,5,5] x, float[5] w_slope, float[5,5] w_m) => (float[batch,5,5] y) {
        a = MatMul (x, w_m)  y = PRelu (a, w_slope) }""")
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    original = saved(model, "zoo/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    before = {path: path.read_bytes() for path in original.parent.iterdir()}
    report = debug(original, fix=tmp_path / "fixed.onnx")
    fixed = onnx.load(tmp_path / "fixed.onnx", load_external_data=False)
    assert (fixed.graph.input, fixed.graph.output, fixed.metadata_props) == (
        model.graph.input,
        model.graph.output,
        model.metadata_props,
    )
    assert all(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in fixed.graph.initializer)
    assert check(tmp_path / "fixed.onnx", dims={"batch": 7}).verdict == "match"
    assert report.repair.run_time_ratio > 0 and " sizes" in report.repair.checks[0]
    assert {path: path.read_bytes() for path in original.parent.iterdir()} == before


def test_a_rewrite_that_holds_for_one_size_only_is_no_repair(tmp_path):
    model = fixtures.parse("""g (float[1,16,h,w] x) => (float[1,16,?,?] y) <float[4] scales = {1, 1, 2, 2}> {
        y = Resize <mode = "cubic"> (x, , scales) }""")
    assert debug(model, shapes={"x": [1, 16, 6, 6]}, fix=tmp_path / "fixed.onnx").repair.written is None


def test_a_repaired_nan_check_still_finds_nan_on_the_target(tmp_path):
    model = fixtures.parse("g (float[20] x) => (bool[20] y) { y = IsNaN (x) }")
    debug(model, fix=tmp_path / "fixed.onnx")
    x = np.array([np.nan, -np.nan, np.inf, -np.inf, -2] * 4, np.float32)
    assert check(tmp_path / "fixed.onnx", inputs={"x": x}).verdict == "match"


@pytest.mark.parametrize(
    ("text", "options", "change"),
    [
        (FUNCTION, {}, "inlined its local functions"),
        (GELU, {"rtol": 1e-5}, "broadcast its constant"),
        (
            """<ir_version: 9, opset_import: ["ai.onnx.ml" : 1, "" : 17]> g (float[2,3,4] x) =>
                (float[2,3,4] y) { y = Softmax <axis = 1> (x) }""",
            {},
            "opset first",
        ),
    ],
    ids=["function", "approximation", "opset order"],
)
def test_repairs_beyond_one_node(tmp_path, text, options, change):
    repair = debug(fixtures.parse(text), fix=tmp_path / "fixed.onnx", **options).repair
    assert repair.written and change in repair.changes[0], repair


def test_a_rewrite_that_raises_loses_no_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(rewrites, "SPELLINGS", [Rewrite(lambda site: 1 / 0, (), "divided by zero")])
    report = debug(fixtures.load("prelu_last_axis").model, fix=tmp_path / "fixed.onnx")
    assert report.findings[0].proven and report.repair.written


def test_a_repaired_cast_to_bool_is_right_at_negative_zero(tmp_path):
    debug(fixtures.load("cast_to_bool").model, fix=tmp_path / "fixed.onnx")
    (slot,) = onnx.load(tmp_path / "fixed.onnx").graph.input
    zeros = np.full([dim.dim_value for dim in slot.type.tensor_type.shape.dim], -0.0, np.float32)
    assert check(tmp_path / "fixed.onnx", inputs={slot.name: zeros}).verdict == "match"


def test_a_rewrite_that_is_wrong_at_an_edge_is_passed_over(tmp_path, monkeypatch):
    def naive(site):
        return site.op("Log", site.op("Add", site.op("Exp", site.operand(0)), np.float32(1)))

    monkeypatch.setattr(rewrites, "SPELLINGS", [Rewrite(naive, ("Softplus",), "wrote it naively")])
    model = fixtures.parse("g (float[16] x) => (float[16] y) { y = Softplus (x) }")
    repair = debug(model, target="saboteur:op=Softplus", fix=tmp_path / "fixed.onnx").repair
    assert repair.written and "cannot overflow" in repair.changes[0]


def test_a_repair_that_spreads_nan_further_says_so(tmp_path):
    repair = debug(fixtures.load("cubic_resize").model, fix=tmp_path / "fixed.onnx").repair
    assert any("spreads a NaN" in text for text in repair.checks)


def test_both_branches_are_repaired_whatever_inputs_were_given(tmp_path):
    model = fixtures.parse("""g (float[1,5,5] x, bool c, float[5] w_slope) => (float[1,5,5] y) {
        y = If (c) <then_branch = a () => (float[1,5,5] t) { t = PRelu (x, w_slope) },
                    else_branch = b () => (float[1,5,5] e) { n = Sin (x)  e = PRelu (n, w_slope) }> }""")
    assert debug(model, inputs={"c": np.array(True)}, fix=tmp_path / "fixed.onnx").repair.written
    assert check(tmp_path / "fixed.onnx", inputs={"c": np.array(False)}).verdict == "match"


def test_a_right_target_is_not_rewritten_to_match_a_wrong_reference(tmp_path):
    model = fixtures.parse("g (float[16] x) => (float[16] y) { y = Softplus (x) }")
    repair = debug(model, reference="saboteur:op=Softplus", target="ort", fix=tmp_path / "fixed.onnx").repair
    assert not repair.written and "the reference is the odd one out" in repair.remaining[0]
