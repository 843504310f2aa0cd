"""Real faults of MNN, found through the API."""

import random

import numpy as np
import onnx
import pytest

import fixtures
from bisect_debug import assert_agrees, check, debug

from .conftest import blamed

pytestmark = pytest.mark.usefixtures("lasting_workers")


@pytest.mark.parametrize("name", fixtures.NAMES)
def test_every_fixture_gets_its_known_answer(name):
    case = fixtures.load(name)
    report = debug(case.model, all_faults=True)
    assert report.verdict == ("diverged" if case.faults else "match"), report
    assert [set(finding.nodes) for finding in report.findings] == case.faults
    assert all(finding.kind == case.kind and finding.proven for finding in report.findings)
    unfeedable = name in ("in_loop", "wide_constant")  # MNN cannot be given the right value to go on from
    assert report.complete is (True if case.faults and not unfeedable else None)
    assert bool(report.unchecked) == unfeedable


def test_without_all_there_is_one_finding_and_it_says_whether_more_is_wrong():
    report = debug(fixtures.load("two_in_series").model)
    assert (len(report.findings), report.complete) == (1, False)


def test_unnamed_twice_named_and_unsorted_nodes_get_labels_that_find_them():
    model = fixtures.load("matmul_column").model
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in reversed(model.graph.node)]
    for node in nodes:
        node.name = "" if node.op_type == "MatMul" else "same"
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    assert blamed(debug(model)) == [{"MatMul -> b", "same -> c"}]


@pytest.mark.parametrize("seed", range(6))
def test_a_real_fault_planted_in_a_random_masked_model_is_named_by_bisection(seed):
    rng, layers, lines = random.Random(seed), 60, ["t0 = Sin (x)", "m = Cos (x)"]
    place = rng.randrange(layers)
    for i in range(layers):
        op = f"[planted] b{i} = PRelu (a{i}, w_slope)" if i == place else f"b{i} = {rng.choice(['Sin', 'Atan'])} (a{i})"
        lines += [f"a{i} = Mul (t{i}, m)", op, f"c{i} = Mul (b{i}, small)", f"t{i + 1} = Sub (t{i}, c{i})"]
    text = f"g (float[1,5,5] x, float[5] w_slope) => (float[1,5,5] t{layers}) <float small = {{0.03}}>"
    report = debug(fixtures.parse(text + "{" + "\n".join(lines) + "}"), rtol=1e-3)
    assert blamed(report) == [{"planted"}]
    assert 0 < len(report.probes) <= 16


def test_a_crash_carries_its_stage_signal_and_the_engines_own_words():
    failures = {name: debug(fixtures.load(name).model).findings[0].failure for name in ("bare_lstm", "two_isnan")}
    assert failures["bare_lstm"].stage == "convert" and failures["bare_lstm"].signal in ("SIGSEGV", "SIGABRT", "SIGBUS")
    assert "These Op Not Support: ONNX::IsNaN" in failures["two_isnan"].message


def test_the_rest_is_checked_behind_an_unsupported_op():
    model = fixtures.parse("""g (float[1,5,5] x, float[5] w_slope) => (float[1,5,5] y) {
        [prelu] a = PRelu (x, w_slope)  [nan] b = IsNaN (a)  y = Where (b, x, a) }""")
    assert blamed(debug(model, all_faults=True)) == [{"prelu"}, {"nan"}]


def test_scope_names_the_branch_and_the_first_wrong_iteration():
    (branch,) = debug(fixtures.load("in_branch").model).findings
    assert (branch.scope, branch.route) == (("branch",), ("then_branch",))
    (loop,) = debug(fixtures.load("in_loop").model, inputs={"x": np.arange(1, 5)}).findings
    assert (loop.scope, loop.route) == (("loop",), ("iteration 2, counting from 0",))
    assert loop.pattern.startswith("32-bit overflow")


def test_a_converter_switch_that_cures_is_named():
    (finding,) = debug(fixtures.load("vector_matmul").model).findings
    assert finding.switch.endswith("--MNNModel model.mnn --convertMatmulToConv=0")


def test_named_tensors_are_compared_as_they_are_inside_the_model():
    model = fixtures.load("matmul_column").model
    report = check(model, tensors=["a", "b", "c"])
    assert {item.name: item.status for item in report.tensors} == {"a": "agrees", "b": "agrees", "c": "value"}
    assert check(fixtures.load("healthy_decoys").model, tensors=["a", "c", "d"]).verdict == "match"
    assert check(fixtures.load("two_isnan").model, tensors=["a"]).verdict == "match"


def test_a_misspelt_name_gets_suggestions():
    model = fixtures.load("conv_bias").model
    assert "Did you mean 'scores'" in check(model, tensors=["scroes"]).error
    assert "its output 'c'" in check(model, tensors=["conv"]).error


def test_a_small_memory_budget_gives_the_same_answer():
    steps = "\n".join(f"t{i + 1} = Sin (t{i})" for i in range(12))
    model = fixtures.parse(f"""g (float[1,256,256] t0, float[256] w_slope) => (float[1,256,256] y) {{
        {steps}  [planted] a = PRelu (t12, w_slope)  b = Sin (a)  c = Sub (b, t1)  y = Sin (c) }}""")
    assert blamed(debug(model, memory_mb=2, layers=True)) == [{"planted"}]


def test_the_assertion_fails_with_the_diagnosis():
    assert_agrees(fixtures.load("healthy_decoys").model)
    with pytest.raises(AssertionError, match=r"wrong values in MatMul \+ Add \(product, add\)"):
        assert_agrees(fixtures.load("matmul_column").model)
    with pytest.raises(AssertionError, match="Cannot tell"):
        assert_agrees("absent.onnx")
