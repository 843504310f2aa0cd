"""One conformance suite for every engine, and the ways of pairing them."""

import contextlib
import subprocess
import sys
import venv

import numpy as np
import pytest

import fixtures
from bisect_debug import check, debug
from bisect_debug.engines import registry
from bisect_debug.engines.workers.connection import EngineFailed
from bisect_debug.engines.workers.limits import routine
from bisect_debug.engines.workers.workspace import Workspace

from .conftest import blamed

ENGINES = [
    "mnn",
    "native",
    "ort",
    "onnx",
    "mine",
    *(pytest.param(n, marks=pytest.mark.real) for n in ("openvino", "opencv")),
]


@pytest.fixture
def native(tmp_path):
    """The wheel's converter behind MNNConvert's command line."""
    path = tmp_path / "MNNConvert"
    path.write_text(f"#!{sys.executable}\nimport sys, _tools\n_tools.mnnconvert(sys.argv)\n")
    path.chmod(0o755)
    return path


@pytest.fixture(params=ENGINES)
def engine(request, native):
    return f"mnn:converter={native}" if request.param == "native" else request.param


@pytest.fixture
def run(engine, saved):
    with contextlib.closing(Workspace()) as workspace:
        worker = workspace.workers(registry.parse(engine, "target"), under_test=True).main

        def run(text, feeds, outputs):
            return worker.run(worker.convert(saved(text), routine), feeds, outputs, routine)

        yield run


def test_feeds_and_outputs_go_by_name_in_onnx_layout(run):
    x, z = np.random.default_rng(0).standard_normal((2, 1, 5, 4, 6)).astype(np.float32)
    text = """g (float[1,5,4,6] x, float[1,5,4,6] z) => (float[1,5,2,3] pooled, float[1,5,4,6] rest) {
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)  rest = Sub (x, z) }"""
    results = run(text, {"z": z, "x": x}, ["rest", "pooled"])
    np.testing.assert_allclose(results["rest"], x - z, atol=1e-6)
    np.testing.assert_allclose(results["pooled"], x.reshape(1, 5, 2, 2, 3, 2).max((3, 5)))


def test_integers_and_three_axes_pass_unchanged(run):
    x = np.arange(24).reshape(2, 3, 4) - 7
    results = run("g (int64[2,3,4] x) => (int64[2,3,4] y) { y = Add (x, x) }", {"x": x}, ["y"])
    np.testing.assert_array_equal(results["y"], 2 * x)


def test_an_unknown_op_is_a_failure_and_the_engine_goes_on(run):
    x = {"x": np.ones((2, 2), np.float32)}
    text = """<ir_version: 9, opset_import: ["" : 17, "odd" : 1]> g (float[2,2] x) => (float[2,2] y)
        { y = odd.Nonsense (x) }"""
    with pytest.raises(EngineFailed) as error:
        run(text, x, ["y"])
    assert error.value.failure.kind == "unsupported" and error.value.failure.op_types == ("Nonsense",)
    assert (run("g (float[2,2] x) => (float[2,2] y) { y = Neg (x) }", x, ["y"])["y"] == -1).all()


def test_a_missing_device_is_an_error_and_no_match(engine):
    report = check(fixtures.load("healthy_decoys").model, target=f"{engine}{',' if ':' in engine else ':'}device=cuda")
    assert report.verdict == "error" and "cuda" in report.error


def test_it_serves_as_the_reference(engine):
    other = "ort" if engine.startswith("mnn") else "mnn"
    assert blamed(debug(fixtures.load("default_epsilon").model, reference=engine, target=other)) == [{"norm"}]


def test_a_converter_in_the_working_folder_is_used_and_its_crashes_located(cli, saved, native):
    done = cli(saved("pool_without_strides"), "DEBUG")
    assert str(native) in done.report["target"]
    assert (done.report["findings"][0]["nodes"], done.report["failure"]["signal"]) == (["pool"], "SIGFPE")
    assert cli(saved("matmul_rank"), "DEBUG").report["findings"][0]["kind"] == "shape"


def test_an_environment_without_the_engine_is_named(tmp_path):
    venv.create(tmp_path / "bare")
    error = check(fixtures.load("conv_bias").model, target=f"mnn:python={tmp_path}/bare/bin/python").error
    assert "cannot be imported" in error and str(tmp_path) in error


def converted(native, model, *flags):
    program = model.with_suffix(".mnn")
    subprocess.run(
        [native, "-f", "ONNX", "--modelFile", model, "--MNNModel", program, *flags],
        cwd=model.parent,
        capture_output=True,
    )
    return f"mnn:model={program}"


LAYERS = """g (float[1,4,6,6] x, float[4,4,1,1] w_a, float[4,4,1,1] w_b) => (float[1,4,6,6] y) {
    [one] a = Conv (x, w_a)  b = Sin (a)  [two] c = Conv (b, w_b)  y = Sin (c) }"""


def edited(model):
    model.graph.initializer[1].raw_data = model.graph.initializer[0].raw_data
    return model


def test_a_converted_file_is_checked_against_its_source(saved, native):
    source = saved(LAYERS)
    assert check(source, target=converted(native, source)).verdict == "match"
    stale = converted(native, saved(edited(fixtures.parse(LAYERS)), "stale.onnx"))
    report = debug(source, target=stale)
    assert blamed(report) == [{"two"}] and report.findings[0].proven


def test_a_converted_file_without_its_weights_is_refused(saved, native, tmp_path):
    source = saved(LAYERS)
    target = converted(native, source, "--saveExternalData")
    assert check(source, target=target).verdict == "match"
    (tmp_path / "model.mnn.weight").unlink()
    assert "missing or short" in check(source, target=target).error


def test_against_names_the_nodes_in_both_models(saved):
    before = saved(
        LAYERS.replace("[two] c = Conv (b, w_b)", "[two] t = Conv (b, w_b)  [copy] c = Identity (t)"), "before.onnx"
    )
    assert check(fixtures.parse(LAYERS), against=before, target="ort").verdict == "match"
    (finding,) = debug(edited(fixtures.parse(LAYERS)), against=before, target="ort").findings
    assert (finding.nodes, finding.reference_nodes) == (("two",), ("two", "copy"))
