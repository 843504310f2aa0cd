"""A match holds for what an application sends, and no output hides an error behind its other values."""

import numpy as np
import pytest

import fixtures
from bisect_debug import check, debug

from .conftest import blamed
from .test_evidence import reproduce
from .test_quirks import quirk

pytestmark = pytest.mark.usefixtures("lasting_workers")

IMAGE = "g (float[n,3,h,w] x) => (float[n,3,h,w] y) { [a] a = Atan (x)  y = Neg (a) }"
BRANCHES = """g (float[8] x, {kind} k) => (float[8] y) <{kind} c = {{{constant}}}> {{ {condition}
    [if] y = If (p) <then_branch = one () => (float[8] t) {{ [t] t = Sin (x) }},
                     else_branch = two () => (float[8] e) {{ [e] e = Atan (x) }}> }}"""
SELECTED = BRANCHES.format(kind="int64", constant=7, condition="p = Equal (k, c)")
POOL = "MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>"


def test_a_match_lists_its_calls(cli, saved):
    done = cli(saved(IMAGE))
    sizes = ["2,3,224,224", "1,3,224,224", "1,3,161,127", "2,3,224,224"]
    assert done.report["covered"] == [f"x float32[{size}]" for size in sizes]
    assert "call 3: x float32[1,3,161,127]" in done.out


def test_sizes_are_as_uneven_as_the_model_accepts_and_the_flags_allow():
    model = fixtures.parse("""g (float[1,4,h,w] x) => (float[1,16,?,?] y) { y = SpaceToDepth <blocksize = 2> (x) }""")
    assert check(model, target="ort").covered[1] == "x float32[1,4,160,128]"
    assert set(check(fixtures.parse(IMAGE), target="ort", shapes={"x": [4, 3, 8, 8]}).covered) == {"x float32[4,3,8,8]"}


def test_a_cache_is_tried_filled_and_empty():
    model = fixtures.parse("""g (float[1,2,past,4] past_key, float[1,2,1,4] x) => (float[1,2,total,4] y) {
        y = Concat <axis = 2> (past_key, x) }""")
    assert {text.split(", x")[0] for text in check(model, target="ort").covered} == {
        "past_key float32[1,2,6,4]",
        "past_key float32[1,2,0,4]",
    }


def test_a_real_fault_at_odd_sizes_only_is_found():
    model = fixtures.parse(f"g (float[1,2,h,w] x) => (float[1,2,?,?] y) {{ [pool] y = {POOL} (x) }}")
    assert check(model, shapes={"x": [1, 2, 8, 8]}).verdict == "match"
    assert blamed(debug(model)) == [{"pool"}]


@pytest.mark.parametrize(
    "text",
    [
        SELECTED,
        BRANCHES.format(kind="bool", constant=1, condition="p = And (k, c)"),
        BRANCHES.format(kind="float", constant=50, condition="p = Less (k, c)"),
        BRANCHES.format(kind="float", constant=0, condition="m = ReduceMin <keepdims = 0> (x)  p = Less (m, c)"),
    ],
    ids=["selector", "flag", "threshold", "data"],
)
@pytest.mark.parametrize("node", ["t", "e"])
def test_each_branch_that_an_input_selects_is_run(simulate, text, node):
    assert blamed(simulate(text, [quirk("wrong", node)])) == [{node}]


def test_a_fault_in_each_branch_is_found_and_one_alone_does_not_explain_everything(simulate):
    script = [quirk("wrong", "t"), quirk("wrong", "e")]
    assert simulate(SELECTED, script).complete is False
    report = simulate(SELECTED, script, all_faults=True)
    assert sorted(map(sorted, blamed(report))) == [["e"], ["t"]] and report.complete


def test_a_branch_that_never_ran_is_named_also_inside_a_loop(simulate):
    given = {"x": np.ones(8, "f"), "k": np.array(7)}
    assert simulate(SELECTED, [], inputs=given).unrun_branches == ("if, else_branch",)
    assert simulate(SELECTED, []).unrun_branches == ()
    looped = """g (float[4] x) => (float[4] y) <int64 trips = {3}, int64 late = {9}> {
        [loop] y = Loop (trips, , x) <body = step (int64 i, bool go, float[4] s) => (bool more, float[4] c) {
            more = Identity (go)  p = Greater (i, late)
            [if] c = If (p) <then_branch = a () => (float[4] t) { t = Sin (s) },
                             else_branch = b () => (float[4] e) { e = Neg (s) }> }> }"""
    assert simulate(looped, []).unrun_branches == ("loop > if, then_branch",)


def test_a_fault_that_needs_an_earlier_call_is_found_with_the_fewest_calls(simulate):
    samples = [{"x": np.ones((1, 3, side, side), "f")} for side in (4, 4, 4, 6)]
    report = simulate(IMAGE, [quirk("stale", "a")], inputs=samples)
    assert blamed(report) == [{"a"}] and report.findings[0].proven
    assert "earlier calls to the same loaded model: x float32[1,3,4,4]." in report.notes[0]
    assert blamed(simulate(IMAGE, [quirk("stale", "a")])) == [{"a"}]


HIDING = {
    "one box": "k = Constant <value = float[4] {12, 40, 600, 630}> ()  s = Sigmoid (b)  y = Concat <axis = 0> (k, s)",
    "class ids": """k = Constant <value = float[4] {12, 40, 600, 630}> ()  o = Constant <value = float {500}> ()
        s = Add (b, o)  r = Round (s)  y = Concat <axis = 0> (k, r)""",
    "offset": "k = Constant <value = float {1000}> ()  y = Sub (b, k)",
    "mask": "k = Constant <value = float[8] {-1000, 0, 0, 0, 0, 0, 0, 0}> ()  y = Add (b, k)",
    "sentinel": "k = Constant <value = float[1] {1e9}> ()  y = Concat <axis = 0> (k, b)",
    "tiny": "k = Constant <value = float {1e-8}> ()  s = Exp (b)  y = Mul (s, k)",
}


@pytest.mark.parametrize("hiding", HIDING)
@pytest.mark.parametrize("does", ["wrong", "vanishes"])
def test_no_output_hides_a_wrong_node(simulate, hiding, does):
    text = f"g (float[8] x) => (float[?] y) {{ [a] a = Sin (x)  [b] b = Atan (a)  {HIDING[hiding]} }}"
    nodes = "b" if does == "wrong" else "a b"
    report = simulate(text, [quirk(does, nodes)])
    assert blamed(report) == [set(nodes.split())] and report.findings[0].proven and report.complete
    assert simulate(text, [quirk("wrong", "b", factor=1.00001)]).verdict == "match"


def test_a_hidden_fault_inside_a_branch_and_one_behind_another_are_found(simulate):
    text = f"""g (float[8] x, bool p) => (float[12] z) {{ z = If (p) <
        then_branch = one () => (float[12] y) {{ [b] b = Atan (x)  {HIDING["one box"]} }},
        else_branch = two () => (float[12] e) {{ e = Constant <value = float[12] {{{"1," * 11}1}}> () }}> }}"""
    assert blamed(simulate(text, [quirk("wrong", "b")])) == [{"b"}]
    text = f"g (float[8] x) => (float[12] y, float[8] z) {{ [z] z = Sin (x)  [b] b = Atan (x)  {HIDING['one box']} }}"
    assert blamed(simulate(text, [quirk("wrong", "z"), quirk("wrong", "b")], all_faults=True)) == [{"z"}, {"b"}]


def test_a_reproducer_judges_by_the_same_rule(tmp_path):
    model = fixtures.parse("""g (float[8,8] x, float[8,8] w_m) => (float[8,8] y)
        <float[8,1] c = {900, 901, 902, 903, 904, 905, 906, 907}> { [mm] m = MatMul (x, w_m)  [add] y = Add (m, c) }""")
    report = debug(model, repro=tmp_path / "out")
    assert blamed(report) == [{"mm", "add"}] and reproduce(tmp_path / "out").returncode == 1


def test_nothing_but_nan_on_both_sides_is_no_match():
    model = fixtures.parse("g (float[4] x) => (float[4] y) { y = Sqrt (x) }")
    assert "nothing but NaN" in check(model, inputs={"x": -np.ones(4, "f")}).error


def test_a_model_that_the_session_api_cannot_run_is_noted_found_and_reproduced(tmp_path):
    model = fixtures.parse("""g (float[12,4] x, int64[1] length) => (float[?,4] y) <int64[1] zero = {0}> {
        a = Tanh (x)  [slice] b = Slice (a, zero, length, zero)  y = Neg (b) }""")
    given = {"length": np.array([5])}
    assert "Session API" in check(model, inputs=given).notes[0]
    assert blamed(debug(model, inputs=given, target="mnn:api=session", repro=tmp_path / "out")) == [{"slice"}]
    assert reproduce(tmp_path / "out").returncode == 1
    healthy = check(fixtures.load("healthy_decoys").model, target="mnn:api=session")
    assert healthy.verdict == "match" and not check(fixtures.parse(IMAGE)).notes


def test_low_memory_quantises_activations_too():
    model = fixtures.parse("g (float[8,64] x, float[64,64] w_m) => (float[8,64] y) { y = MatMul (x, w_m) }")
    errors = [
        check(model, target=f"mnn:memory={memory}", convert_args="--weightQuantBits 8").tensors[0].max_error
        for memory in ("normal", "low")
    ]
    assert errors[0] < errors[1]


def test_calls_that_were_not_searched_leave_the_diagnosis_open(simulate):
    samples = [{"x": np.ones((1, 3, 2, side), "f")} for side in range(1, 12)]
    report = simulate(IMAGE, [quirk("wrong", "a")], inputs=samples)
    assert report.complete is None and "2 more calls" in report.unchecked[0].reason


def test_a_limit_on_the_search_leaves_a_match_alone():
    assert debug(fixtures.parse(SELECTED), max_time=0.001).verdict == "match"
