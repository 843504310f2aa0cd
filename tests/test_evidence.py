import csv
import subprocess
import sys

import numpy as np
import onnx
import pytest

import fixtures
from bisect_debug import check, debug

from .conftest import renamed

pytestmark = pytest.mark.usefixtures("lasting_workers")

HOSTILE = {
    "x": "../../in",
    "b": "=1+1",
    "c": "</script><script>window.hit=1</script>",
    "add": "\"'\x1b[2J```",
    "product": "onnx::Conv_266",
}
BIG = """g (float[1,3,96,96] x, float[96,3,1,1] w_stem, float[96,96,3,3] w_conv, float[96] w_bias, float[96] w_add)
    => (float[1,96,96,96] y) {
    a = Conv (x, w_stem)  b = Tanh (a)  [conv] c = Conv <pads = [1, 1, 1, 1]> (b, w_conv, w_bias)
    large = Constant <value = float {30}> ()  k = Mul (w_add, large)  [add] d = Add (c, k)  y = Neg (d) }"""


def reproduce(folder):
    """With this package made impossible to import."""
    code = """import runpy, sys; sys.modules['bisect_debug'] = sys.modules['onnx'] = None;
runpy.run_path(sys.argv.pop(), run_name='__main__')"""
    return subprocess.run([sys.executable, "-c", code, folder / "reproduce.py"], capture_output=True, text=True)


@pytest.mark.parametrize("name", ["matmul_rank", "bare_lstm", "two_isnan", "in_loop", "tied_topk", "relu_beside_sum"])
def test_a_reproducer_fails_by_itself_and_holds_only_the_faulty_nodes(tmp_path, name):
    report = debug(fixtures.load(name).model, repro=tmp_path / "out")
    assert report.reproducers[0].verified, report.reproducers
    model = onnx.load(tmp_path / "out/model.onnx")
    onnx.checker.check_model(model)
    assert {node.op_type for node in model.graph.node} == set(report.findings[0].op_types)
    assert reproduce(tmp_path / "out").returncode == 1


def test_tensors_shrink_and_the_script_passes_once_the_fault_is_gone(tmp_path):
    folder = tmp_path / "out"
    debug(fixtures.parse(BIG), repro=folder)
    assert sum((folder / name).stat().st_size for name in ("model.onnx", "inputs.npz")) < 20_000
    readme = (folder / "README.md").read_text()
    assert all(
        text in readme for text in ("MNN 3.", "ONNX Runtime 1.", "Machine:", "= Conv", "## Expected", "## Actual")
    )
    assert check(folder / "model.onnx", inputs=folder / "testdir").verdict == "diverged"
    debug(folder / "model.onnx", inputs=folder / "inputs.npz", fix=tmp_path / "fixed.onnx")
    (tmp_path / "fixed.onnx").replace(folder / "model.onnx")
    assert reproduce(folder).returncode == 0


def test_further_findings_go_to_subfolders_and_only_our_own_files_are_replaced(tmp_path):
    folder = tmp_path / "out"
    debug(fixtures.load("two_in_series").model, all_faults=True, repro=folder)
    assert reproduce(folder / "finding-2").returncode == 1
    debug(fixtures.load("conv_bias").model, repro=folder)
    assert not (folder / "finding-2").exists()
    (folder / "README.md").write_text("my notes")
    assert "holds other things" in debug(fixtures.load("conv_bias").model, repro=folder).error
    assert (folder / "README.md").read_text() == "my notes"


def test_an_anonymous_reproducer_holds_nothing_of_the_original(tmp_path):
    model = renamed(
        fixtures.load("matmul_column").model, {name: f"secret_{name}" for name in ("a", "c", "add", "w_matrix")}
    )
    model.graph.node[1].doc_string = "secret source path"
    report = debug(model, repro=tmp_path / "out", anonymize=True)
    content = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert b"secret" not in content and not any(tensor.raw_data[:8] in content for tensor in model.graph.initializer)
    assert report.reproducers[0].notes == ("Names, weights and inputs are synthetic.",)
    assert reproduce(tmp_path / "out").returncode == 1


def test_a_fault_that_needs_the_originals_says_so_and_leaks_nothing(tmp_path):
    model = fixtures.parse("g (int64[40] x) => (int64[40] y) { y = Mul (x, x) }")  # 46341 squared only just overflows
    report = debug(model, inputs={"x": np.array([46341, *[1] * 39])}, repro=tmp_path / "out", anonymize=True)
    assert "needs the original" in report.reproducers[0].notes[0]
    assert not (tmp_path / "out").exists()


def test_hostile_names_stay_text_in_every_file(tmp_path):
    (work := tmp_path / "a/b").mkdir(parents=True)
    model = renamed(fixtures.load("matmul_column").model, HOSTILE)
    report = debug(model, repro=work / "out", csv=work / "t.csv", html=work / "p.html")
    assert report.reproducers[0].verified
    assert all(work in path.parents for path in tmp_path.rglob("*") if path.is_file())
    assert "'=1+1" in [row["tensor"] for row in csv.DictReader((work / "t.csv").open())]
    assert "window.hit=1</script>" not in (work / "p.html").read_text()
    assert not any(
        b"\x1b" in (work / name).read_bytes() for name in ("t.csv", "p.html", "out/README.md", "out/reproduce.py")
    )


def test_layers_tell_added_error_from_carried():
    layers = {layer.tensor: layer for layer in check(fixtures.load("conv_bias").model, layers=True).layers}
    assert list(layers) == ["a", "b", "c", "d", "e", "scores"]
    assert [layer.status for layer in layers.values()] == [
        "agrees",
        "agrees",
        "fused away",
        "wrong",
        "differs",
        "differs",
    ]
    assert layers["e"].carried_error > 0.1 > 1e-4 > layers["e"].added_error
    assert layers["a"].cosine > 0.999999 > layers["d"].cosine and layers["a"].sqnr_db > 100 > layers["d"].sqnr_db


def test_a_name_that_survives_with_another_meaning_is_not_shown_as_wrong():
    model = fixtures.parse("""g (float[5,5] x, float[5,5] w_m, float[5] w_b) => (float[5,5] y) {
        a = MatMul (x, w_m)  b = Add (a, w_b)  c = Tanh (b)  y = Sub (c, x) }""")
    assert {layer.status for layer in check(model, layers=True).layers} == {"agrees", "fused away"}


def test_chosen_tensors_are_saved_from_both_sides(tmp_path):
    check(fixtures.load("matmul_column").model, tensors=["a", "c"], save_tensors=tmp_path / "t.npz")
    tensors = np.load(tmp_path / "t.npz")
    assert np.allclose(tensors["a.reference"], tensors["a.target"], atol=1e-5)
    assert not np.allclose(tensors["c.reference"], tensors["c.target"], atol=0.1)
