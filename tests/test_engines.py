"""One conformance suite for every engine, and the ways of pairing them."""

import contextlib
import platform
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
from .test_mnn import LAYERS

ENGINES = [
    "mnn",
    "native",
    "ort",
    "onnx",
    "mine",
    *(pytest.param(n, marks=pytest.mark.real) for n in ("openvino", "opencv")),
]


@pytest.fixture(params=ENGINES)
def engine(request, native):
    return f"mnn:converter={native}" if request.param == "native" else request.param


@pytest.fixture
def worker(engine):
    with contextlib.closing(Workspace()) as workspace:
        yield workspace.workers(registry.parse(engine, "target"), under_test=True).main


@pytest.fixture
def run(worker, saved):
    return lambda text, feeds, outputs: worker.run(worker.convert(saved(text), routine), feeds, outputs, routine)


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


def test_an_environment_without_the_engine_is_named(tmp_path):
    venv.create(tmp_path / "bare")
    error = check(fixtures.load("conv_bias").model, target=f"mnn:python={tmp_path}/bare/bin/python").error
    assert "cannot be imported" in error and str(tmp_path) in error


STEPS = "g (float[2,4] x) => (float[2,4] y) { a = Sin (x)  b = Sub (a, x)  y = Tanh (b) }"
X = np.arange(8, dtype=np.float32).reshape(2, 4) / 4


def test_a_loaded_model_can_be_called_again(worker, saved):
    program = worker.convert(saved(STEPS), routine)
    for x in (X, -X, X):
        result = worker.run(program, {"x": x}, ["y"], routine, keep=True)["y"]
        np.testing.assert_allclose(result, np.tanh(np.sin(x) - x), atol=1e-4)


def test_what_an_engine_says_of_its_tensors_is_true(worker, saved):
    program = worker.convert(saved(STEPS), routine)
    names = worker.tensors(program)
    assert names is not None or not worker.traits.patchable
    if names is not None:
        assert {"a", "b"} <= names
        np.testing.assert_allclose(worker.run(program, {"x": X}, ["a"], routine)["a"], np.sin(X), atol=1e-5)
    if worker.traits.patchable:
        np.testing.assert_allclose(worker.run(program, {"b": X}, ["y"], routine)["y"], np.tanh(X), atol=1e-4)
    if worker.traits.faithful:
        whole = worker.run(program, {"x": X}, ["y"], routine)["y"]
        exposed = worker.convert(saved(STEPS.replace("y)", "y, float[2,4] b)", 1), "exposed.onnx"), routine)
        np.testing.assert_array_equal(worker.run(exposed, {"x": X}, ["y", "b"], routine)["y"], whole)


@pytest.mark.skipif(platform.machine() == "aarch64", reason="it may act there")
def test_low_precision_that_would_do_nothing_is_refused():
    assert "would run in float32" in check(fixtures.parse(STEPS), target="ort:precision=low").error


@pytest.mark.real
def test_openvino_runs_in_the_precision_that_is_asked_or_not_at_all():
    model = fixtures.parse("""g (float[16,256] x, float[256,64] w_m) => (float[16,64] y)
        <float scale = {0.01}, uint8 zero = {128}> {
        q = QuantizeLinear (w_m, scale, zero)  m = DequantizeLinear (q, scale, zero)  y = MatMul (x, m) }""")
    assert check(model, target="openvino", rtol=1e-5).verdict == "match"
    half = check(fixtures.parse(LAYERS), target="openvino:precision=f16", rtol=2e-3)  # bfloat16 is further off
    assert half.verdict == "match" or "has no f16" in half.error
