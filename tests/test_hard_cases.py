"""Hangs, flaky faults, bodies, and differences that are no bug."""

import numpy as np
import pytest

import fixtures
from bisect_debug import Options, check, debug
from bisect_debug.run import frame

from .conftest import blamed

pytestmark = pytest.mark.usefixtures("lasting_workers")

CHAIN = "g (float[4,4] x) => (float[4,4] y) { a = Sin (x)  b = Neg (a)  [bad] c = Atan (b)  d = Abs (c)  y = Sin (d) }"
GELU = """g (float[8,32] x) => (float[8,32] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    a = Div (x, root)  [erf] b = Erf (a)  c = Add (b, one)  d = Mul (x, c)  e = Mul (d, half)  y = Neg (e) }"""


@pytest.mark.parametrize(("does", "kind"), [("hang", "timeout"), ("die", "crash"), ("1.5", "value")])
@pytest.mark.slow
def test_hangs_crashes_and_wrong_values_are_located_and_not_confused(does, kind):
    report = debug(fixtures.parse(CHAIN), target=f"saboteur:does={does}", timeout=1)
    assert blamed(report) == [{"bad"}]
    assert (report.findings[0].kind, report.complete) == (kind, True)
    assert does != "die" or "last words" in report.findings[0].failure.message


@pytest.mark.slow
def test_a_fault_in_half_of_all_processes_is_found_and_counted(tmp_path):
    report = debug(fixtures.parse(CHAIN), target=f"saboteur:does=0,counter={tmp_path}")
    assert blamed(report) == [{"bad"}]
    runs = report.findings[0].runs
    assert 0 < runs.wrong < runs.total == 12


def test_trials_repeat_the_whole_comparison():
    report = check(fixtures.load("matmul_column").model, trials=3)
    assert (report.runs.wrong, report.runs.total) == (3, 3)


@pytest.mark.slow
def test_a_search_that_runs_out_of_time_reports_its_interval_as_unproven():
    report = debug(fixtures.parse(CHAIN), target="saboteur:does=hang", timeout=1, max_time=0.5)
    (finding,) = report.findings
    assert "bad" in finding.nodes and not finding.proven and "ran out of time" in finding.proof[0]


def test_a_stopped_search_reports_the_narrowest_set_so_far():
    steps = "  ".join(f"[t{i + 1}] t{i + 1} = {'Atan' if i == 40 else 'Sin'} (t{i})" for i in range(64))
    model = fixtures.parse(f"g (float[4] t0) => (float[4] t64) {{ {steps} }}")

    def interrupt(text):
        if text.startswith("trying a cut"):
            raise KeyboardInterrupt

    report = frame.run(model, Options(target="saboteur:does=die"), search=True, progress=interrupt)
    (finding,) = report.findings
    assert "t41" in finding.nodes and len(finding.nodes) < 8 and not finding.proven and report.unchecked


def test_a_fault_nested_in_a_scan_and_an_if():
    model = fixtures.parse("""g (float[3] start, float[5,3] rows) => (float[3] total) <float limit = {2.5}> {
        [scan] total = Scan <num_scan_inputs = 1, body = step (float[3] sum, float[3] row) => (float[3] next) {
            peak = ReduceMax <keepdims = 0> (row)
            late = Greater (peak, limit)
            [if] item = If (late) <
                then_branch = yes () => (float[3] t) { s = Abs (row)  [bad] t = Atan (s) },
                else_branch = no () => (float[3] u) { u = Neg (row) }>
            next = Add (sum, item)
        }> (start, rows) }""")
    rows = np.repeat(np.arange(5, dtype=np.float32), 3).reshape(5, 3)
    (finding,) = debug(model, target="saboteur", inputs={"rows": rows}).findings
    assert (finding.nodes, finding.scope) == (("bad",), ("scan", "if"))
    assert finding.route == ("iteration 3, counting from 0", "then_branch")


FUNCTION = """<ir_version: 9, opset_import: ["" : 17, "local" : 1]>
    g (float[4,4] x) => (float[4,4] y) { a = Sin (x)  [call] y = local.Block <slope = 0.3> (a) }
    <domain: "local", opset_import: ["" : 17]>
    Block <slope> (i) => (o) { j = LeakyRelu <alpha: float = @slope> (i)  [bad] k = Atan (j)  o = Neg (k) }"""


def test_a_fault_in_a_local_function():
    (finding,) = debug(fixtures.parse(FUNCTION), target="saboteur").findings
    assert (finding.nodes, finding.scope, finding.route) == (("bad",), ("call",), ("function Block",))


def test_an_approximation_is_called_precision_and_its_switch_is_named():
    assert check(fixtures.parse(GELU)).verdict == "match"
    (finding,) = debug(fixtures.parse(GELU), rtol=1e-5).findings
    assert finding.kind == "precision" and "erf" in finding.nodes
    assert "--useGeluApproximation=0" in finding.switch


def test_error_that_builds_up_is_ranked_by_what_reaches_the_output():
    model = fixtures.parse("""g (float[8,64] x, float[64,64] w_a, float[64,64] w_b) => (float[8,64] y)
        <float faint = {0.001}> {
        [quiet] a = MatMul (x, w_a)  b = Sin (a)  c = Mul (b, faint)  [loud] d = MatMul (x, w_b)  y = Sub (c, d) }""")
    (finding,) = debug(model, convert_args="--weightQuantBits 4").findings
    assert finding.kind == "precision"
    assert [item.nodes for item in finding.contributions[:2]] == [("loud",), ("quiet",)]


def test_a_real_fault_is_found_among_the_noise_of_quantised_weights():
    assert blamed(debug(fixtures.load("matmul_column").model, convert_args="--weightQuantBits 8")) == [
        {"product", "add"}
    ]


def test_a_node_that_amplifies_is_not_called_wrong():
    model = fixtures.parse("""g (float[64] x) => (float[64] y) <float large = {90000}> {
        a = Atan (x)  phase = Mul (a, large)  [sin] y = Sin (phase) }""")
    (finding,) = debug(model, target="saboteur:does=1.000001").findings
    assert (finding.kind, finding.nodes, finding.proven) == ("amplified", ("sin",), True)


def test_a_near_tie_is_named_as_such():
    model = fixtures.parse("""g (float[32] x) => (int64[32] y) <int64[1] axes = {0}> {
        a = Atan (x)  b = Tan (a)  c = Unsqueeze (b, axes)  d = Unsqueeze (x, axes)  e = Concat <axis = 0> (c, d)
        [pick] y = ArgMax <keepdims = 0> (e) }""")
    (finding,) = debug(model, target="saboteur:does=1.000001").findings
    assert (finding.kind, finding.nodes) == ("amplified", ("pick",))
    assert "near-tie" in finding.pattern


def test_random_ops_are_frozen_and_hide_no_fault():
    noisy = (
        "g (float[1,5,5] x, float[5] w_slope) => (float[1,5,5] y) {{ n = RandomNormalLike (x)  a = Add (x, n)  {} }}"
    )
    report = debug(fixtures.parse(noisy.format("y = Mul (a, w_slope)")))
    assert report.verdict == "match" and "frozen" in report.notes[0]
    assert blamed(debug(fixtures.parse(noisy.format("[prelu] y = PRelu (a, w_slope)")))) == [{"prelu"}]


def test_a_healthy_model_with_random_ops_is_judged_as_it_was_converted(monkeypatch):
    monkeypatch.delattr("bisect_debug.experiment.builds.Builder.cut")
    model = fixtures.parse("g (float[n,5] x) => (float[n,5] y) { r = RandomNormalLike (x)  y = Add (x, r) }")
    assert debug(model).verdict == "match"


def test_a_fault_that_only_a_random_op_reads_is_no_match():
    model = fixtures.parse("""g (float[9] x) => (float[9] y) <float ratio = {0.5}, bool training = {1}> {
        [bad] a = Atan (x)  y = Dropout (a, ratio, training) }""")
    assert blamed(debug(model, target="saboteur")) == [{"bad"}]


def test_a_random_op_that_the_target_lacks_is_no_match():
    model = fixtures.parse("g (float[9] x) => (float[9] y) { p = Sigmoid (x)  [coin] y = Bernoulli (p) }")
    assert blamed(debug(model)) == [{"coin"}]


def test_the_second_opinion_says_which_engine_is_the_odd_one():
    model = fixtures.parse(CHAIN)
    assert debug(model, target="saboteur").findings[0].opinion.blames == "target"
    assert debug(model, reference="saboteur", target="ort").findings[0].opinion.blames == "reference"


def test_behaviour_that_the_specification_leaves_open_is_said_to_be():
    model = fixtures.parse("g (float[4] x) => (int64[4] y) { y = Cast <to = 7> (x) }")
    (finding,) = debug(model, inputs={"x": np.array([1, 2, 1e30, 3], np.float32)}).findings
    assert finding.opinion.blames == "neither"


@pytest.mark.parametrize(
    ("kind", "nodes"),
    [
        ("float", "t = Dropout (x, ratio, training)"),
        ("float", "p = Sigmoid (x)  t = Bernoulli (p)"),
        ("float", "m = Multinomial <sample_size = 16> (x)  t = Cast <to = 1> (m)"),
        ("double", "a = Neg (x)  r = RandomUniformLike (a)  t = Add (a, r)"),
        ("float", "r = RandomNormal <shape = [16]> ()  t = Add (x, r)"),
    ],
    ids=["Dropout", "Bernoulli", "Multinomial", "RandomUniformLike", "RandomNormal"],
)
def test_random_ops_in_a_body_are_frozen_too(kind, nodes):
    model = fixtures.parse(f"""g ({kind}[4,16] x, bool c) => ({kind}[4,16] y)
        <float ratio = {{0.5}}, bool training = {{1}}> {{
        y = If (c) <then_branch = a () => ({kind}[4,16] t) {{ {nodes} }},
                    else_branch = b () => ({kind}[4,16] e) {{ e = Neg (x) }}> }}""")
    report = check(model, target="ort", inputs={"c": np.array(True)})
    assert report.verdict == "match" and "frozen" in report.notes[0], report


def test_a_stray_read_that_is_fatal_only_in_a_cut_is_located():
    model = fixtures.parse("g (float[3,4,5] x) => (float[3,4,5] y) { y = LogSoftmax (x) }")
    assert blamed(debug(model)) == [{"LogSoftmax -> y"}]
