"""What float16 does to a model: on the `float16` target, and on MNN's real ARM build under qemu."""

import os
import subprocess

import numpy as np
import onnx
import pytest
from filelock import FileLock

import fixtures
from bisect_debug import check, debug

from .conftest import command
from .test_evidence import reproduce

pytestmark = pytest.mark.usefixtures("lasting_workers")

ARM = "mnn:emulate=cortex-a76,precision=low"
RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 16)).astype(np.float32)
# The nodes, the inputs, the node at fault, and what the finding says.
RANGES = {
    "square": (
        "[bad] a = Mul (x, x)  s = ReduceSum (a, last)  [root] r = Sqrt (s)  y = Div (x, r)",
        X * 300,
        "back in range after root (Sqrt)",
    ),
    "softplus": ("[bad] a = Exp (x)  b = Add (a, one)  [log] y = Log (b)", X * 8, "back in range after log (Log)"),
    "epsilon": (
        "a = Relu (x)  s = ReduceSum (a, last)  [bad] t = Add (s, tiny)  y = Div (a, t)",
        np.concatenate([-np.abs(X[:1]), X[1:]]),
        "its constant of 1e-12 is 0 in float16",
    ),
    "variance": (
        """[bad] q = Mul (x, x)  e = ReduceMean <axes = [1]> (q)  m = ReduceMean <axes = [1]> (x)  p = Mul (m, m)
        v = Sub (e, p)  d = Sqrt (v)  y = Div (x, d)""",
        X * 200 + 20,
        "float16 ends at 65,504",
    ),
    "constant": ("[bad] a = Mul (x, huge)  y = Neg (a)", X / 100, "its constant reaches 3e+05"),
}


def model(nodes):
    constants = "int64[1] last = {-1}, float one = {1}, float tiny = {1e-12}, float huge = {3e5}"
    return fixtures.parse(f"g (float[4,16] x) => (float[4,16] y) <{constants}> {{ {nodes} }}")


@pytest.fixture(scope="session")
def arm(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    cache = (folder.parent if folder.name.startswith("popen-") else folder) / "cache"
    with FileLock(f"{cache}.lock"):
        subprocess.run(command("setup", "arm64"), env={**os.environ, "XDG_CACHE_HOME": str(cache)}, check=True)
    return cache


@pytest.fixture
def emulated(arm, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(arm))
    return ARM


@pytest.fixture(params=["float16", pytest.param("emulated", marks=pytest.mark.real)])
def target(request):
    return request.getfixturevalue("emulated") if request.param == "emulated" else "float16"


@pytest.mark.parametrize("name", RANGES)
def test_the_first_node_out_of_range_is_named_and_repaired(target, name, tmp_path):
    nodes, x, words = RANGES[name]
    report = debug(model(nodes), inputs={"x": x}, target=target, fix=tmp_path / "fixed.onnx")
    finding = report.findings[0]
    assert (finding.kind, finding.nodes, finding.proven) == ("range", ("bad",), True), report
    assert words in finding.pattern and {item.kind for item in report.findings} == {"range"}
    if name != "constant":  # on generated inputs its result itself does not fit
        assert report.repair.written, report.repair
        assert check(tmp_path / "fixed.onnx", inputs={"x": x * 1.5}, target=target).verdict == "match"


def test_whole_numbers_that_are_no_longer_exact_are_named_and_their_sine_is_innocent(target):
    far = fixtures.parse("g (int64[8] p) => (float[8] y) { [cast] a = Cast <to = 1> (p)  y = Sin (a) }")
    (finding,) = debug(far, inputs={"p": np.arange(5001, 5009)}, target=target, all_faults=True).findings
    assert (finding.kind, finding.nodes) == ("range", ("cast",)) and "skips some" in finding.pattern


def test_a_mask_that_is_merely_clamped_is_no_finding(target):
    masked = fixtures.parse("""g (float[2,4] x) => (float[2,4] y) <float[4] mask = {0, 0, 0, -1e9}> {
        a = Add (x, mask)  y = Softmax (a) }""")
    report = debug(masked, target=target)
    assert report.verdict == "match" and not report.notes


def test_cancellation_is_no_bug():
    nodes = "[a] a = Add (x, one)  [b] b = Sin (a)  [c] c = Sin (one)  [sub] y = Sub (b, c)"
    (finding,) = debug(model(nodes), inputs={"x": X / 300}, target="float16").findings
    assert finding.kind in ("amplified", "precision") and "cancel" in finding.pattern


def test_the_nodes_to_keep_in_float32_are_listed_and_tried():
    nodes = "[bad] a = Mul (x, x)  [sum] s = ReduceSum (a, last)  [root] r = Sqrt (s)  y = Div (x, r)"
    report = debug(model(nodes), inputs={"x": X * 300}, target="float16", all_faults=True)
    assert report.keep_float32 == ("bad", "sum", "root")
    assert "the model agrees: node_block_list=['bad', 'sum', 'root']" in report.notes[-1]


def test_a_match_notes_values_that_would_not_fit():
    report = debug(model(RANGES["square"][0]), inputs={"x": X * 300})
    assert report.verdict == "match" and "would not fit float16" in report.notes[0]


def test_a_float16_model_does_not_match_because_it_was_computed_in_float32(saved):
    text = "g (float[4,16] x) => (float[4,16] y) { [bad] a = Mul (x, x)  y = Sqrt (a) }"
    half = fixtures.parse(text.replace("float", "float16"))
    assert check(half, against=saved(text), target="ort", inputs={"x": X.astype("f2")}).verdict == "match"
    report = debug(half, against=saved(text), target="ort", inputs={"x": (X * 300).astype("f2")})
    assert report.verdict == "diverged" and report.findings[0].nodes == ("bad",)


def test_an_emulator_that_is_not_set_up_says_how_to(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert "bisect-debug setup arm64" in check(model("y = Neg (x)"), target=ARM).error
    assert "Did you mean 'cortex-a76'" in check(model("y = Neg (x)"), target="mnn:emulate=cortex-a77").error
    done = subprocess.run(command("setup", "arm64"), env={**os.environ, "PATH": ""}, capture_output=True, text=True)
    assert done.returncode == 2 and "qemu-user-static" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.real
def test_a_sum_that_stops_growing_is_named_reproduced_and_repaired(emulated, tmp_path, monkeypatch):
    pool = fixtures.parse(
        "g (float[1,4,96,96] x) => (float[1,4,1,1] y) { a = Abs (x)  [pool] y = GlobalAveragePool (a) }"
    )
    report = debug(pool, target=emulated, fix=tmp_path / "fixed.onnx", repro=tmp_path / "out")
    (finding,) = report.findings
    assert (finding.kind, finding.nodes) == ("precision", ("pool",)) and "stops growing" in finding.pattern
    assert report.repair.written and report.reproducers[0].verified, report
    assert reproduce(tmp_path / "out").returncode == 0  # this machine has no float16


@pytest.mark.real
def test_a_real_bug_is_not_put_down_to_float16(emulated):
    (finding,) = debug(fixtures.load("matmul_column").model, target=emulated).findings
    assert (finding.kind, finding.nodes) == ("value", ("product", "add"))


@pytest.mark.real
def test_a_cpu_without_float16_is_refused_and_triage_runs_on_one_with_it(emulated, cli, saved):
    assert "no float16" in check(model("y = Neg (x)"), target="mnn:emulate=cortex-a53,precision=low").error
    onnx.save(model("y = Neg (x)"), saved("healthy_decoys", "zoo/a.onnx"))
    saved("matmul_column", "zoo/b.onnx")
    assert [item["status"] for item in cli("triage", "zoo", "--target", emulated).report["models"]] == ["match", "new"]
