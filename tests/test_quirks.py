"""What real engines do to mislead a search, one quirk at a time, on the simulated engine."""

import numpy as np
import pytest

from bisect_debug.experiment.observation import Observation
from bisect_debug.records import Runs

from .conftest import blamed

CHAIN = """g (float[4,6] x) => (float[4,6] y) {
    [a] a = Sin (x)  [b] b = Atan (a)  [c] c = Sub (b, x)  [d] d = Neg (c)  [e] e = Sin (d)  [y] y = Add (e, x) }"""
LOOP = """g (float[4] x, int64 trips) => (float[4] y) <float one = {1}> {
    [loop] y = Loop (trips, , x) <body = step (int64 i, bool go, float[4] s) => (bool more, float[4] c) {
        more = Identity (go)  [a] a = Neg (s)  [b] b = Sub (one, a)  [c] c = Abs (b) }> }"""
TRIPS = {"x": np.zeros(4, np.float32), "trips": np.array(6)}


def quirk(does, to, **more):
    return {"does": does, "to": to.split(), **more}


def chain(length):
    steps = "\n".join(f"[t{i + 1}] t{i + 1} = Neg (t{i})" for i in range(length))
    return f"g (float[4,6] t0) => (float[4,6] t{length}) {{ {steps} }}"


def checks(finding):
    return {check.name: check.holds for check in finding.checks}


def test_the_verdict_comes_from_the_untouched_file(simulate):
    report = simulate(CHAIN, [quirk("vanishes", "b c")])
    assert blamed(report) == [{"b", "c"}] and report.findings[0].proven and report.complete


def test_a_name_with_another_meaning_misleads_nobody(simulate):
    assert simulate(CHAIN, [quirk("renamed", "b c")]).verdict == "match"
    assert blamed(simulate(CHAIN, [quirk("renamed", "b c"), quirk("wrong", "e")], all_faults=True)) == [{"e"}]


@pytest.mark.parametrize("readable", ["yes", "no"])
def test_a_node_that_breaks_only_as_an_output_is_not_blamed(simulate, readable):
    script = [quirk("as_output", name) for name in "abc"] + [quirk("wrong", "e")]
    assert blamed(simulate(CHAIN, script, readable, all_faults=True)) == [{"e"}]


@pytest.mark.parametrize("first", [3, 6, 12, 18])
def test_a_fusion_never_falls_between_two_segments(simulate, first):
    pair = f"t{first} t{first + 1}"
    assert blamed(simulate(chain(25), [quirk("crash", pair, stage="convert")])) == [set(pair.split())]


def test_a_fusion_that_reading_undoes_is_bisected_on_the_products_alone(simulate):
    layers = (
        f"m{i} = MatMul (t{i}, w_square)  [a{i}] a{i} = Atan (m{i})  [b{i}] b{i} = Mul (a{i}, small)"
        f"  t{i + 1} = Add (t{i}, b{i})"
        for i in range(60)
    )
    head = "g (float[4,6] t0, float[6,6] w_square) => (float[4,6] t60) <float small = {0.01}>"
    report = simulate(f"{head} {{ {' '.join(layers)} }}", [quirk("vanishes", "a41 b41", factor=99)])
    assert blamed(report) == [{"a41", "b41"}] and report.findings[0].proven
    assert {probe.method for probe in report.probes} == {"read"}


def test_a_draw_that_cannot_be_fed_past_its_op_is_frozen_in_a_model_of_its_own(simulate):
    model = "g (float[4,6] x) => (float[4,6] y) { n = RandomNormalLike (x)  a = Atan (n)  y = Add (a, x) }"
    assert simulate(model, [quirk("unfeedable", "n")]).verdict == "match"


def test_a_different_symptom_is_a_different_fault(simulate):
    report = simulate(CHAIN, [quirk("wrong", "b"), quirk("crash", "e", stage="run")], all_faults=True)
    assert [(item.kind, item.nodes) for item in report.findings] == [("value", ("b",)), ("crash", ("e",))]


def test_a_fault_above_one_that_swallows_it_is_found(simulate):
    report = simulate(CHAIN, [quirk("vanishes", "b c"), quirk("wrong", "e", factor=0)], all_faults=True)
    assert blamed(report) == [{"b", "c"}, {"e"}] and report.complete


def test_the_reader_of_a_value_that_cannot_be_fed_is_unchecked_and_not_blamed(simulate):
    report = simulate(CHAIN, [quirk("wrong", "b"), quirk("unfeedable", "b"), quirk("wrong", "e")], all_faults=True)
    assert blamed(report) == [{"b"}, {"e"}] and report.complete is None
    assert [item.nodes for item in report.unchecked] == [("c",)]


def test_a_cut_is_not_called_minimal_if_a_smaller_one_could_not_run(simulate):
    (finding,) = simulate(CHAIN, [quirk("wrong", "d"), quirk("unfeedable", "c")]).findings
    assert "d" in finding.nodes and checks(finding)["minimal"] is None and not finding.proven


def test_an_op_that_converts_only_in_its_pattern_is_blamed_with_it(simulate):
    script = [quirk("refused", "b", unless=["c"]), quirk("wrong", "b")]
    (finding,) = simulate(CHAIN, script).findings
    assert (finding.kind, finding.nodes) == ("value", ("b", "c"))


def test_memory_that_is_never_written_is_provoked_and_named(simulate):
    for _ in range(3):
        (finding,) = simulate(CHAIN, [quirk("stray", "c")]).findings
        assert finding.nodes == ("c",) and finding.proven and checks(finding)["follows_fill"] and not finding.runs


@pytest.mark.slow
def test_two_flaky_places_are_both_found_beside_rounding_that_the_model_amplifies(simulate):
    model = """g (float[4,6] x) => (float[4,6] e) <float large = {1e8}> {
        [a] a = Sin (x)  [b] b = Atan (a)  [c] c = Mul (b, large)  [d] d = Cos (c)  [e] e = Sin (d) }"""
    script = [quirk("flaky", "a"), quirk("wrong", "b", factor=1 + 3e-7), quirk("flaky", "e", factor=0)]
    findings = simulate(model, script, all_faults=True).findings
    assert [item.nodes for item in findings if item.runs and item.proven] == [("a",), ("e",)]
    assert [item.kind for item in findings if not item.runs] == ["amplified"]


@pytest.mark.parametrize("wrong", range(2, 12))
def test_a_rare_flaky_fault_is_cleared_by_luck_no_more_often_than_a_common_one(wrong):
    tries = Observation(runs=Runs(wrong, 12)).tries_to_clear
    assert (1 - wrong / 12) ** tries <= 1 / 250


def test_a_second_fault_in_a_later_iteration_is_found_or_owned_up_to(simulate):
    script = [quirk("wrong", "a", factor=0, above=-1.5), quirk("wrong", "c", above=4.5)]
    report = simulate(LOOP, script, inputs=TRIPS, all_faults=True)
    assert blamed(report) == [{"a"}, {"c"}] and report.findings[1].route == ("iteration 4, counting from 0",)
    assert simulate(LOOP, script, inputs=TRIPS).complete is False


def test_a_fault_that_needs_its_loop_is_narrowed_inside_it(simulate):
    (finding,) = simulate(LOOP, [quirk("in_body", "b")], inputs=TRIPS).findings
    assert (finding.nodes, finding.scope) == (("b",), ("loop",)) and checks(finding)["needs_shell"]


@pytest.mark.parametrize("places", [30])
def test_a_small_fault_in_many_places_is_located(simulate, places):
    script = [quirk("wrong", f"t{2 * i + 1}", factor=1.005) for i in range(places)]
    (finding,) = simulate(chain(2 * places), script).findings
    assert finding.kind == "value" and finding.proven and [*finding.nodes] in [item["to"] for item in script]


def test_a_small_bug_that_a_later_node_enlarges_is_no_precision_loss(simulate):
    model = """g (float[64] x) => (float[64] y) <float large = {900}> {
        [a] a = Abs (x)  [b] b = Mul (a, large)  [y] y = Sin (b) }"""
    (finding,) = simulate(model, [quirk("wrong", "a", factor=1.001)]).findings
    assert (finding.kind, finding.nodes) == ("value", ("a",))


def test_wrong_values_that_stop_the_model_further_on_are_the_fault(simulate):
    model = """g (float[4,6] x) => (float[4,6] y) <float[2] size = {4, 6}, float zero = {0}> {
        m = ReduceMax <keepdims = 0> (x)  z = Mul (m, zero)  [a] a = Add (size, z)  b = Abs (a)  c = Abs (b)
        s = Cast <to = 7> (c)  y = Reshape (x, s) }"""
    report = simulate(model, [quirk("wrong", "a", factor=2)])
    assert report.failure and blamed(report) == [{"a"}] and report.complete
