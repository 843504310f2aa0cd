"""Models as exporters write them, and files that have to be refused."""

import resource
import zipfile

import numpy as np
import onnx
import pytest
from numpy.lib import format as npy
from onnx import helper

import fixtures
from bisect_debug import check, debug
from bisect_debug.graph.external import stored_bytes
from bisect_debug.graph.load import MAX_NESTING

from .conftest import blamed, renamed

EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
FAULT = [{"product", "add"}]


def test_external_data_behind_links_in_a_read_only_folder_with_an_odd_name(saved, tmp_path):
    real = saved("matmul_column", "hub/blobs/m.onnx", **EXTERNAL)
    (snapshot := tmp_path / "hub/snapshots/модель 模型").mkdir(parents=True)
    for name, blob in (("model.onnx", "1f"), ("weights.bin", "2e")):
        (real.parent / name.replace("model", "m")).rename(real.parent / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    snapshot.chmod(0o555)
    assert blamed(debug(snapshot / "model.onnx")) == FAULT
    assert len(list(snapshot.iterdir())) == 2


def test_any_characters_in_names():
    names = {"x": "in put/../ü", "b": "a\nb", "c": "'\"$(x)", "y": "输出:0", "product": "p q"}
    assert blamed(debug(renamed(fixtures.load("matmul_column").model, names))) == [{"p q", "add"}]


def test_an_old_model_with_initializers_as_inputs_dead_nodes_and_no_valid_check():
    model = fixtures.load("matmul_column").model
    model.ir_version, model.opset_import[0].version = 3, 7
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    model.graph.node.append(helper.make_node("Abs", ["x"], ["dead"]))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(model)
    assert blamed(debug(model)) == FAULT


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("g (float16[4,4] x, float16[4,4] w_m) => (float16[4,4] y) { a = MatMul (x, w_m)  y = Relu (a) }", "mnn"),
        ("g (float[2,2] x) => (seq(float) y) { a = Neg (x)  y = SequenceConstruct (a, x) }", "mnn"),
        ("g (float[2] x) => (optional(float[2]) y) { a = Neg (x)  y = Optional (a) }", "onnx"),
        ("g (float[2] x, float[2] unused) => (float[2] y, float[2] x) { y = Neg (x) }", "mnn"),
        (
            """<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]> g (float[9] x) => (float[9] y)
                { y = com.microsoft.Gelu (x) }""",
            "mnn",
        ),
    ],
    ids=["float16", "sequence", "optional", "pass-through", "contrib"],
)
def test_healthy_forms_match(text, target):
    report = debug(fixtures.parse(text), target=target)
    assert report.verdict == "match", report


def test_a_fault_behind_a_sequence_is_found():
    model = fixtures.parse("""g (float[2,5,5] x, float[5] w_slope) => (float[1,5,5] y) <int64 one = {1}> {
        s = SplitToSequence (x)  a = SequenceAt (s, one)  [prelu] y = PRelu (a, w_slope) }""")
    assert blamed(debug(model)) == [{"prelu"}]


def assert_refused(done, cause):
    assert (done.status, done.report["verdict"], done.out) == (2, "error", "")
    assert cause in done.err and cause in done.report["error"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (fixtures.load("conv_bias").model.SerializeToString()[:500], "truncated"),
        (b"PK\x03\x04 a zip", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    ],
    ids=["missing", "empty", "truncated", "other", "pointer"],
)
def test_a_bad_file_is_refused(cli, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    assert_refused(cli("m.onnx", "DEBUG"), cause)


def test_external_data_that_is_short_missing_or_elsewhere_is_refused(cli, saved, tmp_path):
    path = saved("matmul_column", "zoo/m.onnx", **EXTERNAL)
    data = path.with_name("weights.bin")
    (tmp_path / "outside.bin").write_bytes(data.read_bytes())
    data.write_bytes(data.read_bytes()[:-4])
    assert_refused(cli(path), "is short")
    data.unlink()
    assert_refused(cli(path), "is missing")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../outside.bin"
    path.write_bytes(model.SerializeToString())
    assert_refused(cli(path), "outside the model's folder")


def test_a_cycle_is_refused():
    model = fixtures.parse("g (float[2] x) => (float[2] y) { [one] a = Add (x, b)  [two] b = Neg (a)  y = Abs (b) }")
    assert "cycle through node 'one'" in check(model).error


def test_the_node_that_the_reference_cannot_run_is_named():
    custom = fixtures.parse("""<ir_version: 9, opset_import: ["" : 17, "mine" : 1]>
        g (float[2] x) => (float[2] y) { a = Neg (x)  [odd] b = mine.Odd (a)  y = Abs (b) }""")
    assert "at node 'odd' (Odd)" in check(custom).error and "--custom-op-library" in check(custom).error
    lookup = fixtures.parse("g (int64[1] i, float[3] w_t) => (float[1] y) { a = Gather (w_t, i)  y = Neg (a) }")
    assert "at node 'Gather -> a'" in check(lookup, inputs={"i": np.array([8])}).error


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def test_inputs_past_the_limit_are_refused_under_a_memory_cap(cli, saved, tmp_path):
    model = saved("g (float[n,m] x) => (float[n,m] y) { y = Neg (x) }")
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("x.npy", "w") as file:
        npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**5, 10**5)})
    for flags in (["--inputs", "huge.npz"], ["--shape", "x:100000,100000"]):
        assert_refused(cli(model, *flags, preexec_fn=capped), "limit for one sample")
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(3 << 30)
    assert_refused(cli("huge.onnx", preexec_fn=capped), "over 2 GB")


def test_nesting_past_the_limit_is_refused_under_a_memory_cap(cli, saved):
    nodes = "y0 = Neg (x)"
    for depth in range(MAX_NESTING + 1):
        other = f"b () => (float[2] z{depth}) {{ z{depth} = Abs (x) }}"
        nodes = (
            f"y{depth + 1} = If (c) <then_branch = a () => (float[2] y{depth}) {{ {nodes} }}, else_branch = {other}>"
        )
    model = saved(f"g (float[2] x, bool c) => (float[2] y{MAX_NESTING + 1}) {{ {nodes} }}")
    assert_refused(cli(model, preexec_fn=capped), f"more than {MAX_NESTING} deep")


@pytest.mark.parametrize(
    ("kind", "size"),
    [("FLOAT", 48), ("BFLOAT16", 24), ("FLOAT8E4M3FN", 12), ("FLOAT6E2M3", 9), ("INT4", 6), ("BOOL", 12)],
)
def test_external_data_is_counted_by_the_width_in_the_file(kind, size):
    if not hasattr(onnx.TensorProto, kind):
        pytest.skip(f"this onnx has no {kind}")
    assert stored_bytes(onnx.TensorProto(data_type=getattr(onnx.TensorProto, kind), dims=[3, 4])) == size
